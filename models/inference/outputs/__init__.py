"""The table of outputs: all that an answer can hold.

A new output is one subclass of `Output`, listed in `OUTPUTS`, beside its fields in `schemas`.
"""

from collections.abc import Collection

from modelkiln.models.inference.options import Route
from modelkiln.models.inference.outputs.base import Output, Result
from modelkiln.models.inference.outputs.forecasts import Forecasts
from modelkiln.models.inference.outputs.predictions import (
    Coverage,
    Explanations,
    FurtherOutputs,
    Prediction,
    Probabilities,
    RawScores,
)
from modelkiln.models.inference.outputs.rows import Projection, Reconstruction, RestoredOutput, Samples

__all__ = ["OUTPUTS", "Output", "RestoredOutput", "Result", "options_for"]

OUTPUTS = [
    Prediction(),
    Probabilities(),
    RawScores(),
    Coverage(),
    Explanations(),
    FurtherOutputs(),
    Projection(),
    Reconstruction(),
    Samples(),
    Forecasts(),
]
"""In the order in which an answer holds them."""


def options_for(route: Route, graph_outputs: Collection[str]) -> frozenset[str]:
    """The options that add these outputs of the graph to a route's answer."""
    outputs = [output for output in OUTPUTS if output.route == route and output.is_in(graph_outputs)]
    anyway = {output.tensor for output in outputs if not output.option}
    return frozenset(output.option for output in outputs if output.option and output.tensor not in anyway)

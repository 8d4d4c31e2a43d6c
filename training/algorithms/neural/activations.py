"""An MLP's activations, as torch trains them and as a stock scikit-learn pipeline applies them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn

from modelkiln.models.common.types import Array


class Arctan(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.atan()


class Activation(NamedTuple):
    layer: Callable[[], nn.Module]
    gain: float
    """The factor on the next layer's first weights that keeps the signal's size (He and others, 2015)."""
    terms: list[list[Callable[[Array], Array]]]
    """The activation is the sum of these, each a chain of functions. All are numpy's: the pickle names their
    module, and for one of scipy's it would name whichever module imported it."""


_ABOVE, _BELOW, _SOFTPLUS = partial(np.maximum, 0), partial(np.minimum, 0), partial(np.logaddexp, 0)
ACTIVATIONS = {
    "identity": Activation(nn.Identity, 1, [[np.asarray]]),
    "logistic": Activation(nn.Sigmoid, 2, [[np.negative, _SOFTPLUS, np.negative, np.exp]]),
    "tanh": Activation(nn.Tanh, 1, [[np.tanh]]),
    "arctan": Activation(Arctan, 1, [[np.arctan]]),
    "relu": Activation(nn.ReLU, math.sqrt(2), [[_ABOVE]]),
    "prelu": Activation(nn.PReLU, math.sqrt(2), [[_ABOVE], [_BELOW]]),
    "elu": Activation(nn.ELU, 1, [[_ABOVE], [_BELOW, np.expm1]]),
    "softplus": Activation(nn.Softplus, math.sqrt(2), [[_SOFTPLUS]]),
}


def hidden_steps(network: nn.Sequential, activation: str) -> tuple[list[Any], Array, Array]:
    """Return the hidden layers as transformers, and the last layer's weights (inputs, outputs) and biases.

    An activation's terms go side by side, and the next layer's weights add them up.
    """
    dense = [layer for layer in network if isinstance(layer, nn.Linear)]
    slopes = [layer.weight.item() for layer in network if isinstance(layer, nn.PReLU)] or [1] * len(dense)
    weights = [layer.weight.detach().double().numpy().T for layer in dense]
    biases = [layer.bias.detach().double().numpy() for layer in dense]
    steps = []
    for i in range(len(dense) - 1):
        terms = [make_pipeline(*map(FunctionTransformer, chain)) for chain in ACTIVATIONS[activation].terms]
        if len(terms) == 2:
            weights[i + 1] = np.vstack([weights[i + 1], slopes[i] * weights[i + 1]])
        multiply = FunctionTransformer(np.dot, kw_args={"b": weights[i]})
        steps.append(
            make_pipeline(multiply, FunctionTransformer(partial(np.add, biases[i])), make_union(*terms))
        )
    return steps, weights[-1], biases[-1]

"""First layers that suit a table's features: limits, a learned factor for each, and learned waves."""

import math
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn

from modelkiln.training.graph import Graph, Value

PACE = 4  # how many times as fast as the other weights a factor or a frequency moves
FIRST_FREQUENCY = 1.2  # their deviation at the start, in radians for each deviation of a number
TAIL, SAMPLE_ROWS = 0.001, 100_000


class Limits(nn.Module):
    """Holds some features within the range of all but the rarest rows.

    A network goes on in a straight line, so one mistyped number would otherwise give an absurd answer.
    """

    def __init__(self, x: Tensor, limited: list[int]) -> None:
        super().__init__()
        low, high = torch.full([x.shape[1]], -math.inf), torch.full([x.shape[1]], math.inf)
        sample = x[:: math.ceil(len(x) / SAMPLE_ROWS), limited].numpy()
        low[limited], high[limited] = torch.tensor(np.quantile(sample, [TAIL, 1 - TAIL], axis=0)).float()
        self.low, self.high = nn.Buffer(low), nn.Buffer(high)

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.low, self.high)

    def build(self, graph: Graph, x: Value) -> Value:
        low, high = (graph.constant(each.numpy(), np.float32) for each in (self.low, self.high))
        return graph.op.Min(graph.op.Max(x, low), high)

    def portable(self) -> Any:
        """The same as a stock transformer."""
        return FunctionTransformer(np.clip, kw_args={"min": self.low.numpy(), "max": self.high.numpy()})


class Waves(nn.Module):
    """Appends cosines of some features, with learned frequencies (Gorishniy, Rubachev and Babenko, 2022).

    With them a network learns a sharp or wavy effect of one number about as easily as trees do.
    """

    def __init__(self, sources: list[int]) -> None:
        """`sources` has the position of the feature that each wave is of."""
        super().__init__()
        self.sources = sources
        self.frequencies = nn.Parameter(torch.randn(len(sources)) * FIRST_FREQUENCY / PACE)
        self.phases = nn.Parameter(torch.rand(len(sources)) * 2 * math.pi)
        self._index = nn.Buffer(torch.tensor(sources))

    def forward(self, x: Tensor) -> Tensor:
        turns = torch.addcmul(self.phases, x.index_select(1, self._index), self.frequencies, value=PACE)
        return torch.cat([x, turns.cos()], dim=1)

    def build(self, graph: Graph, x: Value) -> Value:
        frequencies, phases = (graph.constant(each, np.float32) for each in self._arrays())
        turns = graph.op.Sum(graph.op.Mul(graph.columns(x, self.sources), frequencies), phases)
        return graph.side_by_side([x, graph.op.Cos(turns)])

    def portable(self) -> Any:
        """The same as a stock transformer."""
        frequencies, phases = self._arrays()
        chosen = partial(np.take, indices=self.sources, axis=1)
        steps = chosen, partial(np.multiply, frequencies), partial(np.add, phases), np.cos
        return make_union(FunctionTransformer(), make_pipeline(*map(FunctionTransformer, steps)))

    def _arrays(self) -> list[Any]:
        return [each.detach().numpy() for each in (PACE * self.frequencies, self.phases)]


class Gate(nn.Module):
    """A learned factor for each feature and its waves (Holzmüller, Grinsztajn and Steinwart, 2024)."""

    def __init__(self, features: int, wave_sources: list[int]) -> None:
        super().__init__()
        self.factors = nn.Parameter(torch.full([features], 1 / PACE))
        self._index = nn.Buffer(torch.tensor([*range(features), *wave_sources]))

    def forward(self, x: Tensor) -> Tensor:
        return x * (PACE * self.factors).index_select(0, self._index)


@torch.no_grad()
def without_gate(network: nn.Sequential) -> nn.Sequential:
    """The same function, with a gate's factors in the weights of the dense layer after it."""
    layers = list(network)
    for gate, dense in pairwise(layers):
        if isinstance(gate, Gate) and isinstance(dense, nn.Linear):
            dense.weight.copy_(gate(dense.weight))
    return nn.Sequential(*(layer for layer in layers if not isinstance(layer, Gate))).eval()

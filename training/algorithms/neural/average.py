"""A running average of a network's weights, which settles where the weights themselves keep moving."""

import copy
from typing import Generic, TypeVar

from torch import nn

REMEMBERED_SHARE = 0.05  # of the steps so far: about how many the average remembers

Network = TypeVar("Network", bound=nn.Module)


class Average(Generic[Network]):
    def __init__(self, followed: Network) -> None:
        self.network, self._steps = copy.deepcopy(followed).eval(), 0
        pairs = zip(self.network.parameters(), followed.parameters(), strict=True)
        self._pairs = [(averaged.data, current.data) for averaged, current in pairs]

    def update(self) -> None:
        for averaged, current in self._pairs:
            averaged.lerp_(current, 1 / (1 + REMEMBERED_SHARE * self._steps))
        self._steps += 1

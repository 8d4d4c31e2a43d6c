"""Adam with decoupled weight decay (Loshchilov and Hutter, 2019), by torch's fused kernel."""

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw


class Adam:
    """`torch.optim.AdamW` does the same, but first imports torch's compiler, which takes over a second."""

    def __init__(self, network: nn.Module, *, betas: tuple[float, float], weight_decay: float = 0) -> None:
        self._betas, self._weight_decay = betas, weight_decay
        self._weights: list[Tensor] = [weight for weight in network.parameters() if weight.requires_grad]
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._steps = [weight.new_zeros(()) for weight in self._weights]

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        # Another network's gradients are not computed. Unlike `autograd.grad`, this lays each gradient out
        # in memory as its weight is, which the fused kernel takes for granted.
        loss.backward(inputs=self._weights)
        with torch.no_grad():
            adamw(
                self._weights,
                [weight.grad for weight in self._weights],  # type: ignore[misc]
                self._means,
                self._squares,
                [],
                self._steps,
                fused=True,
                amsgrad=False,
                beta1=self._betas[0],
                beta2=self._betas[1],
                lr=learning_rate,
                weight_decay=self._weight_decay,
                eps=1e-8,
                maximize=False,
            )
        for weight in self._weights:
            weight.grad = None

"""The supervised training loop: AdamW over rows held in memory."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from modelkiln.training.algorithms.neural.objectives import Objective
from modelkiln.training.algorithms.neural.torch_utils import adamw, infer, moving_average, paced, take_step
from modelkiln.training.core.contract import TrainingSet, diverged
from modelkiln.training.core.monitor import Monitor

BETAS = 0.9, 0.99
WARM_UP_SHARE = 0.2
SAMPLE_ROWS, SAMPLE_BATCH = 2048, 128  # for the statistics and the check that follow training
MIN_DELTA, MIN_RELATIVE_DELTA = 1e-4, 0.005  # a smaller fall of the loss does not renew the patience
DIVERGED_LOSS = 10  # times the loss of a network that knows nothing

Transform = Callable[[Tensor], Tensor]
UNCHANGED: Transform = nn.Identity()


@dataclass
class Schedule:
    """A constant learning rate, so training can stop at any step."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float

    def rates(self, steps: int, monitor: Monitor) -> Iterator[float]:
        """Yield each step's learning rate, while there is time."""
        for step in range(steps):
            if step and monitor.out_of_time():
                return
            monitor.progress(step / steps)
            yield self.learning_rate


class OneCycle(Schedule):
    """A learning rate that rises to its peak and falls to zero, within the time limit."""

    def rates(self, steps: int, monitor: Monitor) -> Iterator[float]:
        for done in paced(steps, monitor):
            yield self.learning_rate * one_cycle(done)


def one_cycle(done: float) -> float:
    """Return the share of the peak learning rate, once this share of the training is done."""
    return min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))


class EarlyStopping:
    """Keeps a moving average of a network's weights, and its copy from the epoch of lowest loss.

    The loss is that of the `validation_rows`, or of all rows if there are none.
    """

    def __init__(self, network: nn.Sequential, validation_rows: Tensor | None, patience: int) -> None:
        self.validation_rows, self.patience = validation_rows, patience
        self.average = moving_average(network)
        self.best, self.best_loss, self.best_epoch = network, math.inf, 0
        self.epoch = self.last_improved = 0
        self._loss_to_beat = math.inf

    def end_epoch(self, loss: float) -> None:
        self.epoch += 1
        if loss < self.best_loss:
            self.best = copy.deepcopy(self.average.module)  # type: ignore[assignment]
            self.best_loss, self.best_epoch = loss, self.epoch
        if loss < self._loss_to_beat:
            self._loss_to_beat = loss * (1 - MIN_RELATIVE_DELTA) - MIN_DELTA
            self.last_improved = self.epoch


def fit_network(
    network: nn.Sequential,
    x: Tensor,
    rows: Tensor,
    objective: Objective,
    schedule: Schedule,
    data: TrainingSet,
    *,
    stopping: EarlyStopping | None = None,
    prepare: Transform = UNCHANGED,
    augment: Transform = UNCHANGED,
) -> nn.Sequential:
    """Train on `x[rows]`, and return the network on the CPU, in evaluation mode.

    Every batch passes through `prepare`, and those that are trained on through `augment` first.
    """
    device, monitor = data.device, data.monitor
    network.to(device).train()
    if stopping:
        stopping.average.to(device)
    optimizer = adamw(network, schedule.learning_rate, BETAS, schedule.weight_decay)
    batches_per_epoch = max(1, len(rows) // schedule.batch_size)  # the remainder is shared out among them
    rates = schedule.rates(schedule.epochs * batches_per_epoch, monitor)

    def finite(loss: Tensor) -> float:
        if not math.isfinite(loss.item()):
            raise diverged(schedule.learning_rate)
        return loss.item()

    for epoch in range(1, schedule.epochs + 1):
        losses = []
        batches = rows[torch.randperm(len(rows))].tensor_split(batches_per_epoch)
        for batch, rate in zip(batches, rates, strict=False):
            outputs = network(prepare(augment(x[batch])).to(device))
            loss = objective.loss(outputs, batch)
            losses.append(finite(loss))
            optimizer.param_groups[0]["lr"] = rate
            take_step(optimizer, loss)
            if stopping:
                stopping.average.update_parameters(network)
        if not losses:  # the time ran out
            break
        point = {"epoch": epoch, "loss": float(np.mean(losses))}
        if stopping:
            held_out = slice(None) if stopping.validation_rows is None else stopping.validation_rows
            outputs = infer(stopping.average, prepare(x[held_out]).to(device))
            validation_loss = finite(objective.loss(objective.clip(outputs), held_out))
            stopping.end_epoch(validation_loss)
            if stopping.validation_rows is not None:
                point["validation_loss"] = validation_loss
        monitor.record(**point)
        if stopping and epoch - stopping.last_improved >= stopping.patience:
            break

    network = stopping.best if stopping else network
    # Batch normalisation's running averages trail the weights, badly so after few steps: measure afresh.
    if any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in network.modules()):
        for layer in network.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
        sample = rows[torch.randperm(len(rows))[:SAMPLE_ROWS]]
        batches = sample.tensor_split(math.ceil(len(sample) / SAMPLE_BATCH))
        update_bn((prepare(x[batch]) for batch in batches), network, torch.device(device))
    network.cpu().eval()

    # Adam's steps are bounded, so far too high a rate can wreck the weights and leave them finite.
    sample = rows[:: math.ceil(len(rows) / SAMPLE_ROWS)]
    outputs = torch.cat([infer(network, prepare(x[batch])) for batch in sample.split(SAMPLE_BATCH)])
    baseline = objective.loss(0 * outputs, sample).clamp(min=1)
    if not objective.loss(outputs, sample) < DIVERGED_LOSS * baseline:
        raise diverged(schedule.learning_rate)
    return network

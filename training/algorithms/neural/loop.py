"""Supervised training: AdamW over rows held in memory, with one rise and fall of the learning rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from modelkiln.training.algorithms.neural.adam import Adam
from modelkiln.training.algorithms.neural.losses import Objective, check_learned
from modelkiln.training.algorithms.neural.torch_utils import as_tensor, paced, run
from modelkiln.training.core.contract import TrainingSet, diverged

WARM_UP = 0.2
BETAS = 0.9, 0.99
SETTLING_ROWS, SETTLING_BATCH = 2048, 128


@dataclass
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float


def backpropagate(
    network: nn.Module,
    data: TrainingSet,
    objective: Objective,
    schedule: Schedule,
    *,
    prepare: Callable[[Tensor], Tensor],
    augment: Callable[[Tensor], Tensor],
) -> None:
    """Train in place, and leave the network on the CPU, ready to answer.

    Every batch passes through `prepare`, and those that are learned from through `augment` as well.
    """
    x, device, monitor = as_tensor(data.x), data.device, data.monitor
    network.to(device).train()
    optimizer = Adam(network, betas=BETAS, weight_decay=schedule.weight_decay)
    batches_per_epoch = max(1, len(x) // schedule.batch_size)  # the remainder is shared out among them
    losses = []
    for step, done in enumerate(paced(schedule.epochs * batches_per_epoch, monitor)):
        epoch, place = divmod(step, batches_per_epoch)
        if place == 0:
            batches = torch.randperm(len(x)).tensor_split(batches_per_epoch)
        rows = batches[place]
        outputs = network(prepare(augment(x[rows])).to(device))
        loss = objective.loss(outputs, objective.targets[rows].to(device))
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise diverged(schedule.learning_rate)
        optimizer.descend(loss, schedule.learning_rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))
        if place == batches_per_epoch - 1:
            monitor.record(epoch=epoch + 1, loss=float(np.mean(losses)))
            losses.clear()
    if losses:  # the time limit came within an epoch
        monitor.record(epoch=epoch + 1, loss=float(np.mean(losses)))

    # Batch normalisation's running averages trail the weights, badly so after few steps: measure afresh.
    for layer in network.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    sample = torch.randperm(len(x))[:SETTLING_ROWS]
    pieces = sample.tensor_split(math.ceil(len(sample) / SETTLING_BATCH))
    update_bn((prepare(x[rows]) for rows in pieces), network, torch.device(device))
    network.cpu().eval()

    outputs = torch.from_numpy(run(network, prepare(x[pieces[0]])))
    check_learned(objective, outputs, objective.targets[pieces[0]], schedule.learning_rate)

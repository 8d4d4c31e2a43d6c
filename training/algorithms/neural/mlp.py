"""Dense layers trained by backpropagation (Rumelhart, Hinton and Williams, 1986), with early stopping."""

import copy
import math
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from torch import Tensor, nn

from modelkiln.models.catalog.networks import Mlp
from modelkiln.models.common.types import Array, row_chunks
from modelkiln.training.algorithms.neural.activations import ACTIVATIONS, hidden_steps
from modelkiln.training.algorithms.neural.adam import Adam
from modelkiln.training.algorithms.neural.average import Average
from modelkiln.training.algorithms.neural.export import translate
from modelkiln.training.algorithms.neural.loop import BETAS, Schedule
from modelkiln.training.algorithms.neural.losses import Objective, check_learned, objective_of
from modelkiln.training.algorithms.neural.torch_utils import count_parameters, run, seeded, threads_for
from modelkiln.training.algorithms.shared.linear import warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet, diverged
from modelkiln.training.features.scaling import Extent, Scaling
from modelkiln.training.graph import Graph, Value

MIN_VALIDATION_ROWS = 10  # the loss of fewer is mostly luck
CHECKED_ROWS = 2048
# A small table has few steps to an epoch, so the defaults count both.
EPOCHS, STEPS = 50, 10_000
PATIENT_EPOCHS, PATIENT_STEPS = 5, 300
LEAST_GAIN, LEAST_RELATIVE_GAIN = 1e-4, 0.005  # a smaller fall of the loss does not renew the patience


def train(params: Mlp, data: TrainingSet) -> Fit:
    objective, scaling = objective_of(data, params.class_weight), _scaling(data.x)
    learned, watched = _split(data, params.validation_size)
    schedule = _schedule(params, len(learned), data.x.shape[1])
    with seeded(data.seed, data.device):
        network = _network([data.x.shape[1], *params.hidden, objective.outputs], params)
        rows = _scaled(data.x, scaling)
        with threads_for(schedule.batch_size * count_parameters(network)):
            network, stop = _descend(network, rows, learned, watched, objective, params, schedule, data)
            if watched is not None and data.splitter.ordered and not data.monitor.out_of_time():
                network = _learn_newest_too(
                    network, rows, objective, params, schedule, data, stop["best_epoch"]
                )

    def build(graph: Graph, x: Value) -> dict[str, Value]:
        return objective.build(graph, translate(graph, network, scaling.apply(graph, x)))

    layers, weights, biases = hidden_steps(network, params.activation)
    steps = [("centre", scaling.scaler()), *((f"hidden_{i}", step) for i, step in enumerate(layers, start=1))]
    return Fit(
        reference=lambda x: objective.answer(run(network, _scaled(x, scaling))),
        builders=[build],
        portable=Pipeline([*steps, ("model", objective.estimator(weights, biases))]),
        details={"n_parameters": count_parameters(network), **asdict(schedule), **stop},
        tolerance=1e-3,  # float32 sums, in another order
    )


def _scaling(x: Array) -> Scaling:
    """Centred, and shrunk by one factor: unscaled columns keep their proportions, yet can be learned from."""
    extent = Extent.of(x)
    return Scaling(
        extent.mean, np.full(x.shape[1], max(1, np.exp2(np.log2(extent.deviation.max() or 1).round())))
    )


def _scaled(x: Array, scaling: Scaling) -> Tensor:
    rows = np.empty(x.shape, np.float32)
    for piece in row_chunks(*x.shape):
        rows[piece] = (x[piece] - scaling.shift) / scaling.scale
    return torch.from_numpy(rows)


def _split(data: TrainingSet, share: float) -> tuple[Tensor, Tensor | None]:
    strata = data.y if data.classes else np.zeros(len(data.y), int)
    kept, held = map(torch.from_numpy, data.splitter.hold_out(strata, share, data.seed))
    return (kept, held) if len(held) >= MIN_VALIDATION_ROWS else (torch.arange(len(strata)), None)


def _schedule(params: Mlp, rows: int, features: int) -> Schedule:
    batch_size = min(params.batch_size or (32 if rows < 512 else 64 if rows < 4096 else 256), rows)
    # Adam moves every weight by about the rate, so a unit moves in proportion to its inputs.
    rate = min(0.005, 0.05 / math.sqrt(max(features, *params.hidden)))
    return Schedule(
        epochs=params.epochs or max(EPOCHS, math.ceil(STEPS / (rows // batch_size))),
        batch_size=batch_size,
        learning_rate=params.learning_rate or float(f"{rate:.1g}"),
        weight_decay=params.weight_decay,
    )


def _network(widths: list[int], params: Mlp) -> nn.Sequential:
    activation, network = ACTIVATIONS[params.activation], nn.Sequential()
    for inputs, units in pairwise(widths[:-1]):
        dense = nn.Linear(inputs, units)
        nn.init.normal_(dense.weight, std=activation.gain / math.sqrt(inputs))
        network.extend([dense, activation.layer(), *[nn.Dropout(params.dropout)] * (params.dropout > 0)])
    return network.append(nn.Linear(widths[-2], widths[-1]))


def _learn_newest_too(
    network: nn.Sequential,
    x: Tensor,
    objective: Objective,
    params: Mlp,
    schedule: Schedule,
    data: TrainingSet,
    epochs: int,
) -> nn.Sequential:
    """Ordered rows are validated on the newest, which say most about what comes next. So the network goes on
    with all rows, for as many epochs as it took to be at its best."""
    aside = replace(data, monitor=data.monitor.aside())  # the job's history stays that of the validation
    everything, further = torch.arange(len(x)), replace(schedule, epochs=epochs)
    network, _ = _descend(network, x, everything, None, objective, params, further, aside)
    if aside.monitor.was_cut_short:
        data.monitor.warn_of_time()
    return network


def _descend(
    network: nn.Sequential,
    x: Tensor,
    learned: Tensor,
    watched: Tensor | None,
    objective: Objective,
    params: Mlp,
    schedule: Schedule,
    data: TrainingSet,
) -> tuple[nn.Sequential, dict[str, Any]]:
    """The averaged weights of the epoch whose loss on the watched rows, or else on all, was lowest."""
    device, monitor = data.device, data.monitor
    optimizer = Adam(network.to(device), betas=BETAS, weight_decay=schedule.weight_decay)
    average, batches = Average(network), len(learned) // schedule.batch_size
    patience = params.patience or max(PATIENT_EPOCHS, math.ceil(PATIENT_STEPS / batches))
    judged = slice(None) if watched is None else watched
    checks, answers = x[judged].to(device), objective.targets[judged]
    # A regression's answer to one freak row must not decide when to stop.
    low, high = objective.targets.aminmax()
    best, least, mark, marked = average.network, math.inf, math.inf, 0
    for epoch in range(1, schedule.epochs + 1):
        losses = []
        for rows in learned[torch.randperm(len(learned))].tensor_split(batches):
            loss = objective.loss(network(x[rows].to(device)), objective.targets[rows].to(device))
            optimizer.descend(loss, schedule.learning_rate)
            average.update()
            losses.append(loss.item())
            monitor.progress((epoch - 1 + len(losses) / batches) / schedule.epochs)
            if late := monitor.out_of_time():
                break
        outputs = torch.from_numpy(run(average.network, checks))
        found = objective.loss(outputs if data.classes else outputs.clamp(low, high), answers).item()
        if not math.isfinite(found + sum(losses)):
            raise diverged(schedule.learning_rate)
        monitor.record(
            epoch=epoch, loss=float(np.mean(losses)), **{} if watched is None else {"validation_loss": found}
        )
        if found < least:
            best, least, best_epoch = copy.deepcopy(average.network), found, epoch
        if found < mark * (1 - LEAST_RELATIVE_GAIN) - LEAST_GAIN:
            mark, marked = found, epoch
        if late or epoch - marked >= patience:
            break
    else:
        if marked == epoch:
            warn_not_converged(data, "Its loss was still falling: raise `params.epochs`.")
    schedule.epochs = epoch
    rows = learned[:: math.ceil(len(learned) / CHECKED_ROWS)]
    outputs = torch.from_numpy(run(best, x[rows].to(device)))
    check_learned(objective, outputs, objective.targets[rows], schedule.learning_rate)
    return best.cpu(), {"best_epoch": best_epoch, "validation_loss": None if watched is None else least}

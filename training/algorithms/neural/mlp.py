"""Dense layers trained by backpropagation (Rumelhart, Hinton and Williams, 1986), with early stopping."""

import math
from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from torch import Tensor, nn

from modelkiln.models.catalog.networks import Mlp
from modelkiln.models.common.types import Array, row_chunks
from modelkiln.training.algorithms.neural.activations import ACTIVATIONS, hidden_steps
from modelkiln.training.algorithms.neural.embeddings import Gate, Limits, Waves, without_gate
from modelkiln.training.algorithms.neural.export import translate
from modelkiln.training.algorithms.neural.loop import EarlyStopping, Schedule, fit_network
from modelkiln.training.algorithms.neural.objectives import objective_of
from modelkiln.training.algorithms.neural.torch_utils import count_parameters, infer, seeded, threads_for
from modelkiln.training.algorithms.shared.solving import warn_not_converged
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.features.scaling import ColumnStats, Scaling
from modelkiln.training.graph import Graph, Tensors, Value

MIN_VALIDATION_ROWS = 10  # the loss of fewer is mostly luck
# A small table has few steps to an epoch, so the defaults count both.
EPOCHS, STEPS = 50, 10_000
PATIENCE_EPOCHS, PATIENCE_STEPS = 5, 300


def train(params: Mlp, data: TrainingSet) -> Fit:
    scaling = _scaling(data.x)
    x, target = _scaled(data.x, scaling), data.target
    if data.validation:
        x, target = (
            torch.cat([x, _scaled(data.validation.x, scaling)]),
            target.followed_by(data.validation.target),
        )
    objective = objective_of(replace(data, target=target), params.class_weight)
    rows, validation_rows = _split(data, params.validation_size)
    schedule = _schedule(params, len(rows), x.shape[1])
    with seeded(data.seed, data.device):
        network = _network(params, data, x[: len(data.x)], objective.outputs)
        stopping = EarlyStopping(network, validation_rows, _patience(params, len(rows), schedule))
        with threads_for(schedule.batch_size * count_parameters(network)):
            network = fit_network(network, x, rows, objective, schedule, data, stopping=stopping)
            if stopping.last_improved == schedule.epochs:
                warn_not_converged(data, "Its loss was still falling: raise `params.epochs`.")
            holds_the_newest = data.splitter.ordered and validation_rows is not None and not data.validation
            if holds_the_newest and not data.monitor.out_of_time():
                # The validation rows are the newest, and say most about what comes next: learn them too.
                further, rows = replace(schedule, epochs=stopping.best_epoch), torch.arange(len(x))
                aside = replace(data, monitor=data.monitor.aside())  # the history stays that of validation
                on_all = EarlyStopping(network, None, _patience(params, len(rows), schedule))
                network = fit_network(network, x, rows, objective, further, aside, stopping=on_all)
                if aside.monitor.was_cut_short:
                    data.monitor.warn_of_time()
    network = without_gate(network)

    def build(graph: Graph, x: Value) -> Tensors:
        return objective.build(graph, translate(graph, network, scaling.apply(graph, x)))

    layers, weights, biases = hidden_steps(network, params.activation)
    first = [(type(e).__name__.lower(), e.portable()) for e in network if isinstance(e, Limits | Waves)]
    steps = [
        ("centre", scaling.scaler()),
        *first,
        *((f"hidden_{i}", step) for i, step in enumerate(layers, start=1)),
    ]
    return Fit(
        reference=lambda x: objective.predict(infer(network, _scaled(x, scaling))),
        builders=[build],
        portable=Pipeline([*steps, ("model", objective.estimator(weights, biases))]),
        details={
            "n_parameters": count_parameters(network),
            **asdict(replace(schedule, epochs=stopping.epoch)),
            "best_epoch": stopping.best_epoch,
            "validation_loss": None if validation_rows is None else stopping.best_loss,
        },
        tolerance=1e-3,  # float32 sums, in another order
    )


def _scaling(x: Array) -> Scaling:
    """Centre, and shrink by one factor: unscaled columns keep their proportions, yet can be learned."""
    stats = ColumnStats.of(x)
    power_of_two = np.exp2(np.log2(stats.deviation.max() or 1).round())
    return Scaling(stats.mean, np.full(x.shape[1], max(1, power_of_two)))


def _scaled(x: Array, scaling: Scaling) -> Tensor:
    rows = np.empty(x.shape, np.float32)
    for chunk in row_chunks(*x.shape):
        rows[chunk] = (x[chunk] - scaling.shift) / scaling.scale
    return torch.from_numpy(rows)


def _split(data: TrainingSet, share: float) -> tuple[Tensor, Tensor | None]:
    """Return the training rows, and the validation rows if there are enough."""
    if data.validation:  # they follow the training rows
        return torch.arange(len(data.x)), len(data.x) + torch.arange(len(data.validation.x))
    kept, held = map(torch.from_numpy, data.splitter.hold_out(data.target.strata, share, data.seed))
    return (kept, held) if len(held) >= MIN_VALIDATION_ROWS else (torch.arange(len(data.x)), None)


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


def _patience(params: Mlp, rows: int, schedule: Schedule) -> int:
    return params.patience or max(PATIENCE_EPOCHS, math.ceil(PATIENCE_STEPS / (rows // schedule.batch_size)))


def _network(params: Mlp, data: TrainingSet, x: Tensor, outputs: int) -> nn.Sequential:
    activation, network = ACTIVATIONS[params.activation], nn.Sequential()
    numbers = [i for i, feature in enumerate(data.features.layout) if feature.kind == "number"]
    features, sources = data.x.shape[1], numbers * params.waves
    if params.clipped and numbers:
        network.append(Limits(x, numbers))
    if sources:
        network.append(Waves(sources))
    if params.gated:
        network.append(Gate(features, sources))
    widths = [features + len(sources), *params.hidden, outputs]
    for inputs, units in pairwise(widths[:-1]):
        dense = nn.Linear(inputs, units)
        nn.init.normal_(dense.weight, std=activation.gain / math.sqrt(inputs))
        network.extend([dense, activation.layer()])
        if params.dropout:
            network.append(nn.Dropout(params.dropout))
    return network.append(nn.Linear(widths[-2], widths[-1]))

"""Trains a pretrained network further, under a new head.

The head is fitted first, with the network frozen. A random one would send large gradients back through
features that are already good (Kumar and others, 2022).
"""

from dataclasses import asdict
from functools import partial

import torch
from torch import Tensor, nn

from modelkiln.models.catalog.networks import FineTune
from modelkiln.models.common.types import Array, Batch
from modelkiln.models.pretrained.store import ENCODING
from modelkiln.training.algorithms.neural import torch_utils
from modelkiln.training.algorithms.neural.backbones import backbone_of
from modelkiln.training.algorithms.neural.export import translate
from modelkiln.training.algorithms.neural.loop import OneCycle, Transform, fit_network
from modelkiln.training.algorithms.neural.objectives import Objective, objective_of
from modelkiln.training.core.contract import Fit, TrainingSet
from modelkiln.training.graph import Graph, Tensors, Value
from modelkiln.training.pretrained.pictures import VisionTransformer

WEIGHT_DECAY = 0.05
HEAD_PENALTY, HEAD_ITERATIONS = 5, 100  # the penalty is for features of variance 1, against the summed loss
CHUNK_ROWS = 16


def train(params: FineTune, data: TrainingSet) -> Fit:
    assert data.base is not None
    objective = objective_of(data, params.class_weight)
    images, rows = torch_utils.as_tensor(data.x), len(data.x)
    with torch_utils.seeded(data.seed, data.device):
        backbone = backbone_of(data.base, data.signature)
        layers = min(params.layers or backbone.default_layers, len(backbone.blocks))
        frozen, tuned = nn.Sequential(*backbone.blocks[:-layers]), nn.Sequential(*backbone.blocks[-layers:])
        frozen.requires_grad_(False)
        schedule = OneCycle(
            epochs=params.epochs or backbone.default_epochs(rows),
            batch_size=min(params.batch_size or (16 if rows < 2048 else 64), rows),
            learning_rate=params.learning_rate or backbone.default_rate,
            weight_decay=WEIGHT_DECAY,
        )
        x = images
        prepare: Transform = backbone.scaled
        if params.augment or params.mirror:
            tuned = frozen + tuned
        elif len(frozen):  # it makes the same of an image in every epoch, so it is run once
            x, prepare = _outputs(frozen, images, prepare, data, torch.float16), Tensor.float
        head = _fit_head(_outputs(tuned, x, prepare, data, torch.float32), objective)
        augment = partial(torch_utils.augmented, shift=params.augment, mirror=params.mirror)
        tuned.append(head)
        fit_network(tuned, x, torch.arange(rows), objective, schedule, data, prepare=prepare, augment=augment)
    network = nn.Sequential(*backbone.blocks, head).eval()

    def predict(x: Array) -> Batch:
        return objective.predict(torch_utils.infer(network, backbone.scaled(torch_utils.as_tensor(x))))

    def build(graph: Graph, x: Value) -> Tensors:
        return objective.build(graph, translate(graph, nn.Sequential(head), backbone.build(graph, x)))

    return Fit(
        reference=predict,
        builders=[build],
        portable=backbone.portable(head) | objective.portable,
        details={
            "base": backbone.name,
            "layers": layers,
            "n_parameters": torch_utils.count_parameters(network),
            **asdict(schedule),
        },
        tolerance=1e-3,
        encoder=data.base.entry.used() if isinstance(data.base, VisionTransformer) else None,
    )


@torch.no_grad()
def _outputs(
    network: nn.Module, x: Tensor, prepare: Transform, data: TrainingSet, dtype: torch.dtype
) -> Tensor:
    """Run a network on the job's device, with progress, and return its outputs on the CPU.

    Nothing can be learned without them, so the clock stops meanwhile.
    """
    with data.monitor.clock_stopped():
        data.monitor.progress(0, ENCODING)
        network.to(data.device).eval()
        outputs = torch.empty(len(x), *network(prepare(x[:1]).to(data.device)).shape[1:], dtype=dtype)
        for start in range(0, len(x), CHUNK_ROWS):
            data.monitor.progress(start / len(x), ENCODING)
            chunk = slice(start, start + CHUNK_ROWS)
            outputs[chunk] = network(prepare(x[chunk]).to(data.device)).cpu()
        network.cpu()
    return outputs


def _fit_head(features: Tensor, objective: Objective) -> nn.Linear:
    """Return the last layer that is best for these features, under a ridge penalty."""
    mean, deviation = features.mean(dim=0), float(features.var(dim=0).mean().sqrt()) or 1
    standard, head = (features - mean) / deviation, nn.Linear(features.shape[1], objective.outputs)
    nn.init.zeros_(head.weight)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=HEAD_ITERATIONS, line_search_fn="strong_wolfe")

    def penalised_loss() -> Tensor:
        optimizer.zero_grad()
        penalty = HEAD_PENALTY * head.weight.square().sum() / len(features)
        loss = objective.loss(head(standard), slice(None)) + penalty
        loss.backward()
        return loss

    optimizer.step(penalised_loss)
    optimizer.zero_grad()
    with torch.no_grad():
        head.weight.div_(deviation)
        head.bias.sub_(head.weight @ mean)
    return head

"""Neural networks."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field

from modelkiln.models.catalog.base import (
    SUPERVISED,
    Algorithm,
    Classifier,
    ClassWeight,
    Count,
    FeatureSpec,
    Grid,
    Positive,
    Size,
)
from modelkiln.models.common.names import NAME, Reference

FLOAT_BYTES = 4
COPIES_OF_THE_ROWS = 4  # decoded, split, scaled, and a transient
COPIES_OF_A_WEIGHT = 8  # itself, its gradient, Adam's two moments, and the exported files
ENCODER_WEIGHTS, ENCODER_MAP = 22_000_000, 101 * 384  # the built-in one's; a map is tokens × features

BatchSize = Annotated[int, Field(ge=2, le=65_536)]  # batch normalisation needs two rows
Width = Annotated[int, Field(ge=1, le=4096)]


def _bytes(size: Size, *, weights: int, batch_size: int | None, activations: int) -> int:
    batch = min(size.rows, batch_size or 128) * activations
    return FLOAT_BYTES * (
        COPIES_OF_THE_ROWS * size.rows * size.features + COPIES_OF_A_WEIGHT * weights + batch
    )


class Mlp(Classifier):
    """Dense layers trained by backpropagation, until the loss on held-out rows stops falling."""

    name = "mlp"
    tasks = SUPERVISED
    trainer = "modelkiln.training.algorithms.neural.mlp:train"
    weighs_rows = True
    joint_targets = True
    default_features = FeatureSpec(origin="ignored")
    is_network = True

    hidden: list[Width] = Field([128, 64], min_length=1, max_length=8)
    """The widths of the hidden layers."""
    activation: Literal["identity", "logistic", "tanh", "arctan", "relu", "prelu", "elu", "softplus"] = "relu"
    """Of the hidden layers. `prelu` learns one slope for each."""
    clipped: bool = False
    """Hold each number of a table within the range of all but the outer 0.1% of the training rows."""
    gated: bool = False
    """Learn a factor for each feature first, which soon mutes those that say nothing."""
    waves: int = Field(0, ge=0, le=32)
    """Also feed it this many cosines of each number of a table, with learned frequencies."""
    epochs: Count | None = None
    """The most passes over the rows. Default: 50, or as many as make 10,000 steps."""
    batch_size: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """Default: from 32 for a few rows to 256 for many."""
    learning_rate: Positive | None = None
    """Adam's. Default: 0.005, and less for layers of more than 100 inputs."""
    weight_decay: float = Field(0.1, ge=0, le=100)
    """Each step shrinks the weights by this times the learning rate. Noisy tables do better with 1 or so."""
    dropout: float = Field(0, ge=0, le=0.9)
    """The share of the hidden units that each training step leaves out."""
    validation_size: float = Field(0.1, ge=0, le=0.5)
    """The share of the training rows held out to stop by. Under 10 rows, the training loss is used."""
    patience: Count | None = None
    """The epochs to wait for a lower loss. Default: 5, or as many as make 300 steps."""
    class_weight: ClassWeight = None

    def _weights(self, size: Size) -> int:
        inputs = size.features * (1 + self.waves)  # at most
        return sum(a * b for a, b in pairwise([inputs, *self.hidden, max(size.classes, size.targets)]))

    def memory(self, size: Size) -> int:
        activations = size.features + 4 * sum(self.hidden)
        return super().memory(size) + FLOAT_BYTES * (
            2 * COPIES_OF_A_WEIGHT * self._weights(size)
            + min(size.rows, self.batch_size or 256) * activations
        )

    def seconds(self, size: Size) -> float:
        rows_seen = max(30 * size.rows, 50_000)
        return 0.5 + rows_seen * (3e-6 + 1e-10 * self._weights(size))

    def search_space(self, size: Size) -> Grid:
        return {"weight_decay": [2, 0.5, 0.1]}


class LeNet(Classifier):
    """A convolutional network that classifies images or regresses numbers from them."""

    name = "lenet"
    tasks = SUPERVISED
    trainer = "modelkiln.training.algorithms.neural.lenet:train"
    weighs_rows = True
    joint_targets = True
    default_features = FeatureSpec(takes_tables=False, convolves=True)
    is_network = True

    variant: Literal["modern", "classic"] = "modern"
    """`modern` has ReLU, max pooling and batch normalisation; `classic` is the tanh LeNet-5."""
    epochs: Count | None = None
    """Passes over the images. Default: fewer for more images: 69 for 300, and 5 for 60,000."""
    batch_size: BatchSize | None = None
    """Default: from 16 for a few images to 128 for many."""
    learning_rate: Positive | None = None
    """The peak of a one-cycle schedule. Default: 0.01, or 0.003 for `classic`."""
    augment: bool = False
    """Shift each training image at random, by up to a fourteenth of its size. It pays with many epochs."""
    mirror: bool = False
    """Flip half of the training images from left to right: good for photographs, bad for writing."""
    class_weight: ClassWeight = None
    channels: list[Annotated[int, Field(ge=1, le=512)]] | None = Field(None, min_length=2, max_length=2)
    """The filters of the two convolutions. Default: [16, 32], or [6, 16] for `classic`."""
    hidden: list[Width] | None = Field(None, min_length=1, max_length=4)
    """The widths of the dense layers. Default: [128], or [120, 84] for `classic`."""
    dropout: float = Field(0, ge=0, le=0.9)
    """The share of the dense layers' inputs that each training step leaves out."""

    def memory(self, size: Size) -> int:
        first, second = self.channels or (16, 32)
        hidden = self.hidden or [128]
        # Larger images are strided down to 48 pixels a side, and pooled to 8.
        weights = 25 * first * second + (64 * second + sum(hidden[1:]) + size.classes) * max(hidden)
        activations = 4 * size.features + min(size.features, 48 * 48) * (4 * first + second)
        return _bytes(size, weights=weights, batch_size=self.batch_size, activations=activations)

    def search_space(self, size: Size) -> Grid:
        return {"dropout": [0.4, 0.2, 0]}


class FineTune(Classifier):
    """A pretrained picture encoder, or a `lenet` version of yours, trained further under a new head."""

    name = "fine_tune"
    tasks = SUPERVISED
    trainer = "modelkiln.training.algorithms.neural.fine_tune:train"
    weighs_rows = True
    joint_targets = True
    default_features = FeatureSpec(takes_tables=False, convolves=True, scalable=False)
    is_network = True

    base: str | None = Field(None, pattern=f"^{NAME}(:[0-9]{{1,9}}|@{NAME})?$")
    """An encoder's name, or a version as `name`, `name:3` or `name@staging`. Default: the picture encoder."""
    layers: Annotated[int, Field(ge=1, le=100)] | None = None
    """How many of the base's last layers learn. Default: 3 of an encoder's, and all of a `lenet`'s."""
    epochs: Count | None = None
    """Passes over the images. Default: fewer for more images: for 300, 3 of an encoder or 35 of a `lenet`."""
    batch_size: BatchSize | None = None
    """Default: 16, or 64 for many images."""
    learning_rate: Positive | None = None
    """The peak of a one-cycle schedule. Default: 0.0001 for an encoder, and 0.001 for a `lenet`."""
    augment: bool = False
    """Shift each training image at random. As with `mirror`, the frozen layers then run in every epoch."""
    mirror: bool = False
    """Flip half of the training images from left to right: good for photographs, bad for writing."""
    class_weight: ClassWeight = None

    @property
    def base_version(self) -> Reference | None:
        """The base, if it is a version. By the time a job is planned, one is named by its number."""
        return Reference.parse(self.base) if self.base and ":" in self.base else None

    def memory(self, size: Size) -> int:
        if self.base_version:
            return LeNet(batch_size=self.batch_size).memory(size)
        activations = 20 * ENCODER_MAP * (self.layers or 3)  # a layer that learns keeps about 20 maps
        frozen_outputs = 2 * ENCODER_MAP * size.rows  # in half precision
        return frozen_outputs + _bytes(
            size, weights=ENCODER_WEIGHTS, batch_size=self.batch_size or 64, activations=activations
        )

    def search_space(self, size: Size) -> Grid:
        return {"layers": [1, 3]}


class Gan(Algorithm):
    """A generative adversarial network for images or tables, conditional when there is a `target`."""

    name = "gan"
    tasks = ("generation",)
    operations = ("sample",)
    trainer = "modelkiln.training.algorithms.neural.adversarial.gan:train"
    default_features = FeatureSpec(convolves=True)
    is_network = True

    steps: Count | None = None
    """Updates of each network. Default: 4,000 for tables, 1,500 for images, up to 12,000 for photographs."""
    latent_dim: Annotated[int, Field(ge=1, le=1024)] = 32
    """How many random numbers the generator draws a sample from."""
    batch_size: BatchSize | None = None
    """Default: 256 for tables, 64 for small images, and 32 for others."""
    learning_rate: Positive = 1e-3
    """Adam's, for both networks."""
    width: Annotated[int, Field(ge=8, le=1024)] = 128
    """The units of a table's hidden layers, or the channels of an image's coarsest feature map."""

    def memory(self, size: Size) -> int:
        weights = self.width * (
            3 * size.features + 16 * (self.latent_dim + 2 * size.classes + 2 * self.width)
        )
        activations = size.features * (16 + self.width // 4) + 200 * self.width
        return _bytes(size, weights=weights, batch_size=self.batch_size, activations=activations)


class Inpainting(Algorithm):
    """A convolutional network that fills an image's `null` pixels, or a picture's transparent part."""

    name = "inpainting"
    tasks = ("projection",)
    operations = ("project", "reconstruct")
    trainer = "modelkiln.training.algorithms.neural.adversarial.inpainting:train"
    default_features = FeatureSpec(takes_tables=False, convolves=True, scalable=False, gaps="holes")
    is_network = True

    steps: Count = 1000
    """Updates of the network, each on new random holes."""
    batch_size: BatchSize = 16
    """The images of one step."""
    learning_rate: Positive = 5e-3
    """The peak of a one-cycle schedule."""
    width: Annotated[int, Field(ge=16, le=1024)] = 128
    """The channels of the coarsest feature map."""
    adversarial: float = Field(0.01, ge=0, le=10)
    """The weight of a discriminator's verdict beside the error. More is sharper, and less true."""
    mirror: bool = False
    """Flip half of the training images from left to right: good for photographs, bad for writing."""

    def memory(self, size: Size) -> int:
        activations = size.features * (48 + self.width // 4) + 200 * self.width
        weights = self.width * (2048 + 32 * self.width)
        return _bytes(size, weights=weights, batch_size=self.batch_size, activations=activations)

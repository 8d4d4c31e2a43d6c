"""The rules by which a generator and a discriminator compete: their losses, and what is done to the rows."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad, relu, softplus

from modelkiln.training.algorithms.neural.adversarial.networks import Verdict

INSTANCE_NOISE, NOISE_ENDS = 0.5, 0.7  # its first deviation, and the share of the steps by which it is gone
SHIFT_SHARE = 1 / 8  # of an image's side


def logistic_loss(on_real: Verdict, on_fake: Verdict) -> Tensor:
    """The discriminator's loss in the original game."""
    return softplus(-on_real.realness).mean() + softplus(on_fake.realness).mean()


def non_saturating_loss(on_fake: Verdict) -> Tensor:
    """The generator's, which still has a gradient while the discriminator is sure."""
    return softplus(-on_fake.realness).mean()


class NoisyGame:
    """For tables and small images, where the danger is that a mode is left out.

    Noise on real and generated rows makes them overlap, so a missed mode still pulls
    (Sønderby and others, 2017).
    """

    betas = 0.5, 0.999

    def __init__(self, min_noise: Tensor) -> None:
        self._min_noise = min_noise

    def rate_share(self, done: float) -> float:
        return 1

    def disturb(self, real: Tensor, fake: Tensor, done: float) -> tuple[Tensor, Tensor]:
        """Return both batches as the discriminator sees them, once this share of the training is done."""
        level = self._min_noise.clamp(min=INSTANCE_NOISE * (1 - done / NOISE_ENDS))
        return real + level * torch.randn_like(real), fake + level * torch.randn_like(fake)

    def discriminator_loss(self, on_real: Verdict, on_fake: Verdict, labels: Tensor) -> Tensor:
        return logistic_loss(on_real, on_fake)

    def generator_loss(self, on_fake: Verdict, labels: Tensor) -> Tensor:
        return non_saturating_loss(on_fake)


class HingeGame:
    """For photographs, whose detail noise would hide: the hinge loss (Lim and Ye, 2017).

    The discriminator also tells the classes apart, real from generated (Hou and others, 2022), and so learns
    early what each class looks like.
    """

    betas = 0.0, 0.99

    def __init__(self, classes: int) -> None:
        self._classes = classes

    def rate_share(self, done: float) -> float:
        return min(1, 2 * (1 - done))

    def disturb(self, real: Tensor, fake: Tensor, done: float) -> tuple[Tensor, Tensor]:
        """Shift both batches alike, so that the pictures are not learned by heart (Zhao and others, 2020)."""
        limits = (round(side * SHIFT_SHARE) for side in real.shape[1:3])
        down, across = (int(torch.randint(-limit, limit + 1, ())) for limit in limits)
        margins = 0, 0, across, -across, down, -down  # a negative one crops
        return pad(real, margins), pad(fake, margins)

    def discriminator_loss(self, on_real: Verdict, on_fake: Verdict, labels: Tensor) -> Tensor:
        hinge = relu(1 - on_real.realness).mean() + relu(1 + on_fake.realness).mean()
        return hinge + self._class_loss(on_real, labels) + self._class_loss(on_fake, self._classes + labels)

    def generator_loss(self, on_fake: Verdict, labels: Tensor) -> Tensor:
        return self._class_loss(on_fake, labels) - on_fake.realness.mean()

    def _class_loss(self, verdict: Verdict, classes: Tensor) -> Tensor | float:
        return cross_entropy(verdict.classes, classes) if self._classes else 0

"""What each task feeds a model, and how it scores the answers."""

import torch
from torch import Tensor
from torch.nn import functional

from ablation.data.dataset import Noise
from ablation.spec.settings import TrainSettings


class Classifying:
    def __init__(self, settings: TrainSettings) -> None:
        self._smoothing = settings.label_smoothing

    def example(
        self, images: Tensor, targets: Tensor, rows: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """The inputs and targets for these training images, which are `rows` of the split."""
        return images, targets.index_select(0, rows)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets, label_smoothing=self._smoothing)

    def totals(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss and the score, each summed over the images."""
        loss = functional.cross_entropy(outputs.double(), targets, reduction="sum")
        # argmax names a class even for NaN.
        correct = ((outputs.argmax(1) == targets) & outputs.isfinite().all(1)).sum()
        return torch.stack([loss, correct.double()])


class Denoising:
    """The model answers in pixels from 0 to 1. Neither its input nor its answer is clipped."""

    def __init__(self, noise: Noise) -> None:
        self._noise = noise

    def example(
        self, images: Tensor, targets: Tensor, rows: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        draws = torch.randn(images.shape, generator=generator, device=images.device)
        return draws.mul_(self._noise.std).add_(images), images

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        black, white = self._noise.black, self._noise.white
        clean = (targets.permute(0, 3, 1, 2).to(outputs.dtype) - black) / (white - black)
        return functional.mse_loss(outputs, clean)

    def totals(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (self.loss(outputs.double(), targets) * len(targets)).expand(2)

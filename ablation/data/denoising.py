"""The denoising task: the targets are the images themselves, and the inputs get Gaussian noise."""

from dataclasses import replace

import numpy as np

from ablation.data.dataset import Dataset, Noise, Split
from ablation.spec.config import digest


def for_denoising(dataset: Dataset, variance: float) -> Dataset:
    """Validation and test images get their noise here, once. Training draws fresh noise at each step."""
    noise = Noise(variance, *_pixel_range(dataset.train))

    def noisy(split: Split, seed: int) -> Split:
        # RandomState, unlike Generator, gives the same stream in every NumPy release.
        generator, images = np.random.RandomState(seed), split.images.astype(np.float32)
        for image in images:
            image += generator.normal(0, noise.std, image.shape)
        return Split(images, split.images)

    return replace(
        dataset,
        train=Split(dataset.train.images, dataset.train.images),
        validation=noisy(dataset.validation, 1),
        test=noisy(dataset.test, 2),
        noise=noise,
        digest=digest([dataset.digest, "denoise", variance]),
    )


def _pixel_range(train: Split) -> tuple[float, float]:
    """What black and white are in these images."""
    low, high = float(train.images.min()), float(train.images.max())
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    return (0.0, 255.0) if low >= 0 and high <= 255 else (low, max(high, low + 1))

"""Images split for training, validation and test."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablation.data.duplicates import count_overlap, find_first_copies, hash_images
from ablation.errors import BadInput
from ablation.spec.shape import DataShape

TEST_SHARE = 0.2
_CHUNK_VALUES = 1 << 20


class Split(NamedTuple):
    images: NDArray[Any]  # (N, H, W, C), uint8 or float32
    targets: NDArray[Any]  # classes from 0, or for denoising the clean images

    def take(self, rows: NDArray[np.intp]) -> Split:
        return Split(self.images[rows], self.targets[rows])


class Source(NamedTuple):
    """Images as their source divides them."""

    train: Split
    validation: Split | None
    test: Split | None
    classes: tuple[Any, ...]  # the labels that 0, 1 and so on stand for; none if labels are not read

    @property
    def shape(self) -> DataShape:
        _, height, width, channels = self.train.images.shape
        return DataShape(channels, height, width, len(self.classes))


class Noise(NamedTuple):
    variance: float  # for pixels from 0 to 1
    black: float  # as the images are held
    white: float

    @property
    def std(self) -> float:
        """As the images are held."""
        return math.sqrt(self.variance) * (self.white - self.black)


@dataclass(frozen=True)
class Dataset:
    train: Split
    validation: Split
    test: Split
    shape: DataShape
    # Of each channel of the training images, as they are held.
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    digest: str
    classes: tuple[Any, ...]
    unit: float  # a held pixel times this is the source's, which is what a trained model takes
    noise: Noise | None = None
    overlap: dict[str, int] = field(default_factory=dict)  # of supplied splits; see `count_overlap`

    @property
    def image_counts(self) -> dict[str, int]:
        return {name: len(getattr(self, name).targets) for name in ("train", "validation", "test")}

    @property
    def pixel_range(self) -> list[float]:
        """A denoiser's black and white, in the source's units."""
        return [self.noise.black * self.unit, self.noise.white * self.unit] if self.noise else [0, 1]


def split_source(
    source: Source, validation_share: float, limit: int | None, group_copies: bool = True
) -> Dataset:
    """Holds out what the source does not. The held-out images are the same under every limit.

    With `group_copies`, identical images stay in one split. Stored studies may have been split without it.
    """
    labels, hashes = source.train.targets, hash_images(source.train.images)
    first_copies = find_first_copies(hashes) if group_copies else np.arange(len(labels))
    group_sizes = np.bincount(first_copies, minlength=len(labels))
    groups = np.flatnonzero(group_sizes)
    groups = groups[stratified_order(labels[groups])]
    group_count = len(groups)

    def hold_out(supplied: Split | None, share: float) -> tuple[Split, list[bytes]]:
        nonlocal groups
        if supplied is not None:
            return supplied, hash_images(supplied.images)
        image_count = round(share * len(labels))
        # An image with very many copies, such as a blank one, would fill the split alone.
        eligible = groups[group_sizes[groups] <= max(image_count / 2, np.median(group_sizes[groups]))]
        held_groups = eligible[np.cumsum(group_sizes[eligible]) - group_sizes[eligible] < image_count]
        if not 0 < len(held_groups) < len(groups):
            distinct = " distinct" * (group_count < len(labels))
            raise BadInput(f"has {group_count}{distinct} images, too few to keep {share:.0%} of them apart")
        groups = groups[~np.isin(groups, held_groups)]
        rows = np.flatnonzero(np.isin(first_copies, held_groups))
        return source.train.take(rows), [hashes[row] for row in rows]

    test, test_hashes = hold_out(source.test, TEST_SHARE)
    validation, validation_hashes = hold_out(source.validation, validation_share)
    ranks = np.full(len(labels), -1)
    ranks[groups] = np.arange(len(groups))
    rows = np.argsort(ranks[first_copies], kind="stable")[-group_sizes[groups].sum() :]
    rows = np.sort(rows[stratified_order(labels[rows])][:limit])
    train = source.train.take(rows)
    overlap = count_overlap([hashes[row] for row in rows], validation_hashes, test_hashes)
    # Of the source's own values: its runs' weights are of no use to a source in other units.
    digest, unit = _digest(train, validation, test), 1.0
    if packed := _as_bytes(train, validation, test):
        (train, validation, test), unit = packed, 1 / 255
    mean, std = _channel_statistics(train.images)
    return Dataset(
        train, validation, test, source.shape, mean, std, digest, source.classes, unit, overlap=overlap
    )


def stratified_order(labels: NDArray[np.int64]) -> NDArray[np.intp]:
    """A fixed shuffle in which every prefix holds the classes in their overall proportions."""
    # RandomState, unlike Generator, gives the same stream in every NumPy release.
    shuffled = np.random.RandomState(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return np.asarray(by_class[np.argsort((rank + 0.5) / np.repeat(sizes, sizes), kind="stable")])


def _as_bytes(*splits: Split) -> list[Split] | None:
    """If they are bytes divided by 255. They then train to the same bits, in a quarter of the memory."""
    if any(split.images.dtype == np.uint8 for split in splits):
        return None
    packed = [Split(np.empty(split.images.shape, np.uint8), split.targets) for split in splits]
    for given, made in zip(splits, packed, strict=True):
        for chunk, target in zip(_chunks(given.images), _chunks(made.images), strict=True):
            target[:] = nearest = np.rint(chunk.clip(0, 1) * 255)
            if not np.allclose(chunk, nearest / 255, rtol=1e-6, atol=0):
                return None
    return packed


def _chunks(array: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(array, 1 + array.size // _CHUNK_VALUES)


def _channel_statistics(images: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    pixels = images.reshape(-1, images.shape[-1])
    # Distances from one pixel, so that a large offset does not swallow the variance.
    origin = pixels[0].astype(np.float64)
    total, squares = np.zeros((2, len(origin)))
    for chunk in _chunks(pixels):
        distances = np.subtract(chunk.T, origin[:, None], order="C")
        total += distances.sum(axis=1)
        squares += np.einsum("cp,cp->c", distances, distances)
    mean = total / len(pixels)
    std = np.sqrt(np.maximum(squares / len(pixels) - mean**2, 0))
    return origin + mean, np.where(std > 0, std, 1.0)


def _digest(*splits: Split) -> str:
    content = hashlib.sha256()
    for array in (array for split in splits for array in split):
        content.update(f"{array.dtype.str}{array.shape}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()[:32]

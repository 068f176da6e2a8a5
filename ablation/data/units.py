"""Brings pixels to one type and one unit. Errors complete a sentence about data.source."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablation.errors import BadInput

_SAMPLE_VALUE_COUNT = 1 << 20
_MIN_SCALE_RATIO = 1.8  # [-1, 1] against [0, 1] is the smallest common mismatch
# The statistics of a few images differ by chance, so only a gross mismatch counts there.
_MIN_IMAGE_COUNT, _MIN_SCALE_RATIO_OF_FEW_IMAGES = 8, 20


class _PixelStatistics(NamedTuple):
    low: float
    high: float
    mean: float
    deviation: float  # the mean absolute one, which a few outliers barely move


def to_float32(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Convert `pixels`. Raises ValueError if float32 would lose their detail to a large offset."""
    with np.errstate(over="ignore"):
        converted = pixels.astype(np.float32, copy=False)
    if pixels.dtype != np.float32 and pixels.itemsize >= 4:
        low, high = float(pixels.min()), float(pixels.max())
        if 0 < high - low < 1e-5 * abs(low) and not np.array_equal(converted, pixels):
            raise ValueError(f"float32 cannot resolve values from {low!r} to {high!r}; subtract their offset")
    return converted


def convert_to_train_units(images: NDArray[Any], train: NDArray[Any], name: str) -> NDArray[Any]:
    """Return the split `images`, which messages call `name`, in the units of `train`.

    Raises:
        BadInput: If the units differ by anything but the factor 255 between bytes and fractions.
    """
    statistics, train_statistics = _compute_statistics(images), _compute_statistics(train)
    are_bytes = images.dtype == train.dtype == np.uint8 and min(statistics.high, train_statistics.high) > 1
    image_count = min(len(images), len(train))
    if are_bytes or not _differ_in_units(statistics, train_statistics, image_count):
        return images
    for byte_images, fractions, factor in ((images, train_statistics, 1 / 255), (train, statistics, 255)):
        scaled = _PixelStatistics(*(value * factor for value in statistics))
        is_fraction = fractions.low >= 0 and fractions.high <= 1
        if byte_images.dtype == np.uint8 and is_fraction and not _differ_in_units(scaled, train_statistics):
            # Rounding removes the float32 error of a byte that was divided by 255.
            return np.asarray(images / np.float32(255) if factor < 1 else (images * np.float32(255)).round(3))
    raise BadInput(
        f"has pixels from {statistics.low:.4g} to {statistics.high:.4g} in {name}, and from "
        f"{train_statistics.low:.4g} to {train_statistics.high:.4g} in its training images; "
        "save all splits in the same units"
    )


def _compute_statistics(images: NDArray[Any]) -> _PixelStatistics:
    sample = images[:: 1 + images.size // _SAMPLE_VALUE_COUNT]
    mean = float(sample.mean(dtype=np.float64))
    deviation = float(np.abs(sample - np.float32(mean)).mean(dtype=np.float64))
    return _PixelStatistics(float(sample.min()), float(sample.max()), mean, deviation)


def _differ_in_units(
    first: _PixelStatistics, second: _PixelStatistics, image_count: int = _MIN_IMAGE_COUNT
) -> bool:
    """A change of units moves the range and the moments together; other content moves only one of them."""
    if not (first.deviation and second.deviation):
        return False
    spans = first.high - first.low, second.high - second.low
    ratios = spans[0] / spans[1], first.deviation / second.deviation
    has_few_images = image_count < _MIN_IMAGE_COUNT
    min_ratio = _MIN_SCALE_RATIO_OF_FEW_IMAGES if has_few_images else _MIN_SCALE_RATIO
    if min(ratios) > min_ratio or max(ratios) < 1 / min_ratio:
        return True
    shifts = np.subtract(first[:3], second[:3])
    min_shift = max(spans) * (1 if has_few_images else 0.25)
    return bool((shifts > min_shift).all() or (shifts < -min_shift).all())

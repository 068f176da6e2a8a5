"""Reads a directory of image files into arrays. Errors complete a sentence about data.source."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ablation.data.arrays import CLASSES, Arrays
from ablation.data.directory_layout import list_images
from ablation.data.image_files import BACKGROUNDS, Size, decode_image, read_size
from ablation.data.memory import check_memory
from ablation.errors import BadInput

_MAX_NATIVE_SIDE, _DEFAULT_SIDE = 256, 64
_SIZE_SAMPLE_COUNT = 2000
_MIN_BYTES_FOR_THREADS = 20_000  # below this, Python's overhead outweighs decoding


def read_directory(directory: Path, side: int | None, labelled: bool) -> Arrays:
    """Return the arrays of an .npz file with the same images. `side` is `data.size`."""
    try:
        splits = list_images(directory, labelled)
    except OSError as error:
        raise BadInput(f"cannot be read from {error.filename}: {error.strerror}") from None
    size = (side, side) if side else _choose_size(list(splits["train"]))
    images = _decode_images([file for files in splits.values() for file in files], size)
    boundaries = np.cumsum([len(files) for files in splits.values()])[:-1]
    arrays = {f"x_{split}": part for split, part in zip(splits, np.split(images, boundaries), strict=True)}
    if labelled:
        names = {name for files in splits.values() for name in files.values()}
        are_numbers = all(name.isdecimal() and len(name) < 19 and name == str(int(name)) for name in names)
        for split, files in splits.items():
            arrays[f"y_{split}"] = np.array([int(name) if are_numbers else name for name in files.values()])
        arrays[CLASSES] = np.unique(arrays["y_train"])
    return arrays


def _choose_size(files: list[str]) -> Size:
    """Return the size of most images, unless it is large."""
    sizes = Counter(map(read_size, files[:: 1 + len(files) // _SIZE_SAMPLE_COUNT]))
    [(size, count)] = sizes.most_common(1)
    if max(size) <= _MAX_NATIVE_SIDE and 2 * count > sizes.total():
        return size
    side = min(int(np.median([min(size) for size in sizes.elements()])), _DEFAULT_SIDE)
    return side, side


def _decode_images(files: list[str], size: Size) -> NDArray[Any]:
    """Return (N, H, W, C). All images share one background, one bit depth and one channel count."""
    check_memory(len(files) * decode_image(files[0], size, BACKGROUNDS[0]).pixels.nbytes, "lower data.size")
    byte_images = np.zeros((len(files), size[1], size[0], 3), np.uint8)
    float_images: dict[int, NDArray[Any]] = {}
    invisible_on: dict[int, NDArray[np.bool_]] = {}

    def decode_rows(rows: list[int], background: int) -> None:
        for row in rows:
            pixels, is_invisible = decode_image(files[row], size, background)
            (byte_images if pixels.dtype == np.uint8 else float_images)[row] = pixels
            if is_invisible is not None:
                invisible_on[row] = is_invisible

    def decode_in_threads(rows: list[int], background: int) -> None:
        is_large = Path(files[0]).stat().st_size > _MIN_BYTES_FOR_THREADS
        thread_count = os.cpu_count() or 1 if is_large else 1
        with ThreadPoolExecutor(thread_count) as threads:
            # In batches, so that Ctrl-C does not wait for all files.
            for first in range(0, len(rows), batch_size := 256 * thread_count):
                shards = (
                    rows[first + index : first + batch_size : thread_count] for index in range(thread_count)
                )
                list(threads.map(lambda shard: decode_rows(shard, background), shards))

    decode_in_threads(list(range(len(files))), BACKGROUNDS[0])
    if invisible_on and (best_index := int(np.sum(list(invisible_on.values()), axis=0).argmin())):
        decode_in_threads(list(invisible_on), BACKGROUNDS[best_index])
    images = _merge_bit_depths(byte_images, float_images, files) if float_images else byte_images
    is_grey = all((image == image[..., :1]).all() for image in images)
    return images[..., :1] if is_grey else images


def _merge_bit_depths(
    byte_images: NDArray[Any], float_images: dict[int, NDArray[Any]], files: list[str]
) -> NDArray[Any]:
    """`float_images` has the rows of more than 8 bits. They keep their values unless other rows are bytes."""
    if len(float_images) == len(files):
        shape = max(pixels.shape for pixels in float_images.values())
        return np.stack([np.broadcast_to(float_images.pop(row), shape) for row in range(len(files))])
    low = min(pixels.min() for pixels in float_images.values())
    high = max(pixels.max() for pixels in float_images.values())
    # Scaling overshoots a little, so the bounds have a margin.
    divisors = [value for value in (1 / 255, 1, 257) if low / value > -64 and 64 < high / value < 320]
    if not divisors:
        byte_file = next(file for row, file in enumerate(files) if row not in float_images)
        raise BadInput(
            f"mixes 8-bit images, such as {byte_file}, with images of values from {low:.6g} to {high:.6g}, "
            f"such as {files[min(float_images)]}; save all images in the same units"
        )
    check_memory(4 * byte_images.size, "lower data.size")
    images = byte_images.astype(np.float32)
    for row, pixels in float_images.items():
        images[row] = pixels / np.float32(divisors[0])
    return images

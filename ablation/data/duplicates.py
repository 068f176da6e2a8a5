"""Finds images whose pixels are identical."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def hash_images(images: NDArray[Any]) -> list[bytes]:
    return [hashlib.sha256(image.data).digest() for image in np.ascontiguousarray(images)]


def find_first_copies(hashes: list[bytes]) -> NDArray[np.intp]:
    """Return, for each image, the index of the first image with the same hash."""
    first_indices: dict[bytes, int] = {}
    return np.array([first_indices.setdefault(key, index) for index, key in enumerate(hashes)], np.intp)


def count_overlap(train: list[bytes], validation: list[bytes], test: list[bytes]) -> dict[str, int]:
    """Return the number of validation and test images that a split before theirs also contains."""
    seen, counts = set(train), {}
    for split, hashes in (("validation", validation), ("test", test)):
        counts[split] = sum(key in seen for key in hashes)
        seen.update(hashes)
    return {split: count for split, count in counts.items() if count}


def describe_overlap(overlap: dict[str, int], image_counts: dict[str, int]) -> list[str]:
    """Return a sentence for each split of `overlap`, which `count_overlap` computed."""
    other_splits = {"validation": "training", "test": "training or validation"}
    return [
        f"{count:,} of the {image_counts[split]:,} {split} images are copies of {other_splits[split]} "
        f"images in the supplied splits, so {split} scores are optimistically biased."
        for split, count in overlap.items()
    ]

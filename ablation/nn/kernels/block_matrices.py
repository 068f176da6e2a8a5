"""Stages' weights as the GPU's kernels multiply by them: for 2 x 2 pixels at once, and padded with zeros.

Every entry is a copy of one weight, so one table lays them all out and another adds up their gradients.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

DEPTH = 64  # a convolution's matrix has a multiple of this many rows
_COPIES = 4  # of one weight, at most

Table = NDArray[np.int32]


class StageShape(NamedTuple):
    side: int
    inputs: int
    channels: int
    powers: int

    @property
    def stored(self) -> int:
        return stored_channels(self.channels)

    @property
    def strip(self) -> int:
        """Channels that the activation takes at once. A tensor core needs 16, which may be two pixels'."""
        return max(self.stored, 16)


class Matrices(NamedTuple):
    w: Tensor  # (a patch's entries, a block's pixels * channels)
    site: Tensor  # every V_k, then b and every b_k
    turned: Tensor  # the w that takes du to dx


def stored_channels(channels: int, least: int = 8) -> int:
    return max(1 << (channels - 1).bit_length(), least)


class BlockLayout:
    """For the vector of a zero and then each stage's W, b, V and b_k, in the forms that `Stage` gives."""

    def __init__(self, shapes: list[StageShape], stored_inputs: int, device: torch.device) -> None:
        self.shapes, tables, count = shapes, [], 1
        for shape in shapes:
            side, inputs, channels, powers = shape
            places = []
            for size in (
                (channels, side, side, inputs),
                (1, channels),
                (powers, channels, channels),
                (powers, channels),
            ):
                places.append(
                    np.arange(count, count := count + math.prod(size), dtype=np.int32).reshape(size)
                )
            w, b, v, v_biases = places
            w = _padded(w, shape.stored, side, side, stored_inputs)
            turned = w[:, ::-1, ::-1].swapaxes(0, 3)
            tables += [
                _for_blocks(w),
                _for_strips(v, np.concatenate([b, v_biases]), shape),
                _for_blocks(turned),
            ]
            stored_inputs = shape.stored
        self._sizes = list(map(len, tables))
        self._sources = torch.from_numpy(np.concatenate(tables)).to(device)
        for turned in tables[2::3]:
            turned[:] = 0
        self._copies = torch.from_numpy(_inverse(np.concatenate(tables), count)).to(device)

    def spread(self, weights: Tensor) -> Tensor:
        return weights.index_select(0, self._sources)

    def by_stage(self, spread: Tensor) -> list[Matrices]:
        parts = spread.split_with_sizes(self._sizes)
        return [Matrices(*parts[first : first + 3]) for first in range(0, len(parts), 3)]

    def collect(self, gradient: Tensor) -> Tensor:
        """Its `turned` must be zero. `index_add_` would add in an order that varies."""
        return gradient.index_select(0, self._copies).view(_COPIES, -1).sum(0)


def _padded(table: Table, *shape: int) -> Table:
    return np.pad(table, [(0, wanted - size) for wanted, size in zip(shape, table.shape, strict=True)])


def _for_blocks(w: Table) -> Table:
    """From (channels, y, x, inputs). The patch is a pixel larger than one pixel's."""
    by_pixel = [np.pad(w, [(0, 0), (y, 1 - y), (x, 1 - x), (0, 0)]) for y in (0, 1) for x in (0, 1)]
    matrix = np.concatenate(by_pixel).reshape(4 * len(w), -1).T
    return np.pad(matrix, [(0, -len(matrix) % DEPTH), (0, 0)]).flatten()


def _for_strips(v: Table, biases: Table, shape: StageShape) -> Table:
    stored, pixels = shape.stored, shape.strip // shape.stored
    diagonal = np.kron(np.eye(pixels, dtype=np.int32), _padded(v, len(v), stored, stored))
    return np.concatenate([diagonal, np.tile(_padded(biases, len(biases), stored), pixels)], axis=None)


def _inverse(sources: Table, count: int) -> Table:
    """Where each weight's first copy is, then its second, and so on. The last place stands for none."""
    places = np.flatnonzero(sources)
    places = places[np.argsort(sources[places], kind="stable")]
    weights = sources[places]
    copies = np.full((_COPIES, count), len(sources) - 1, np.int32)
    copies[np.arange(len(places)) - np.searchsorted(weights, weights), weights] = places
    return copies.flatten()

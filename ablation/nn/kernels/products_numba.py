"""The two matrix products of which a stage is made on a CPU.

Each vector holds one value of LANES images, so no width is too narrow or too odd to fill it.
Both keep a tile of 3 x 4 sums in registers, which with their factors makes sixteen.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablation.nn.kernels.simd import Vector, Vectors, helper, spread, subroutine

Triple = tuple[Vector, Vector, Vector]


class Matrix(NamedTuple):
    """Its entry for a pixel and a column is `start[pixels[pixel] + columns[column]]`."""

    start: Vectors
    pixels: NDArray[np.intp]
    columns: NDArray[np.intp]


@helper
def _plus_product(sums: Triple, factors: Triple, x: Vector) -> Triple:
    return sums[0] + factors[0] * x, sums[1] + factors[1] * x, sums[2] + factors[2] * x


@helper
def _put(place: Vectors, offsets: tuple[int, int, int], count: int, sums: Triple, add: bool) -> None:
    """Writes the first `count` of three sums."""
    place[offsets[0]] = place[offsets[0]] + sums[0] if add else sums[0]
    if count > 1:
        place[offsets[1]] = place[offsets[1]] + sums[1] if add else sums[1]
    if count > 2:
        place[offsets[2]] = place[offsets[2]] + sums[2] if add else sums[2]


@subroutine
def multiply(source: Matrix, weights: NDArray[np.float32], target: Matrix, add: bool) -> None:
    """target[p, i] = sum over k of source[p, k] * weights[i, k], added to what is there if `add`."""
    last_pixel, last_column = len(source.pixels) - 1, len(target.columns) - 1
    zeros = spread(0), spread(0), spread(0)
    for i in range(0, last_column + 1, 3):
        # A tile that hangs over the edge repeats the last row or pixel, and does not write it.
        i1, i2 = min(i + 1, last_column), min(i + 2, last_column)
        w0, w1, w2 = weights[i], weights[i1], weights[i2]
        offsets, count = (target.columns[i], target.columns[i1], target.columns[i2]), last_column + 1 - i
        for p in range(0, last_pixel + 1, 4):
            x0 = source.start + source.pixels[p]
            x1 = source.start + source.pixels[min(p + 1, last_pixel)]
            x2 = source.start + source.pixels[min(p + 2, last_pixel)]
            x3 = source.start + source.pixels[min(p + 3, last_pixel)]
            s0 = s1 = s2 = s3 = zeros
            for k in range(len(source.columns)):
                column, w = source.columns[k], (spread(w0[k]), spread(w1[k]), spread(w2[k]))
                s0, s1 = _plus_product(s0, w, x0[column]), _plus_product(s1, w, x1[column])
                s2, s3 = _plus_product(s2, w, x2[column]), _plus_product(s3, w, x3[column])
            _put(target.start + target.pixels[p], offsets, count, s0, add)
            if p + 1 <= last_pixel:
                _put(target.start + target.pixels[p + 1], offsets, count, s1, add)
            if p + 2 <= last_pixel:
                _put(target.start + target.pixels[p + 2], offsets, count, s2, add)
            if p + 3 <= last_pixel:
                _put(target.start + target.pixels[p + 3], offsets, count, s3, add)


@subroutine
def correlate(gradient: Matrix, source: Matrix, sums: Vectors) -> None:
    """sums[i, k] += sum over p of gradient[p, i] * source[p, k], lane by lane: the weights' gradient.

    The biases' gradient follows it, as sums[i] += sum over p of gradient[p, i].
    """
    rows, columns = len(gradient.columns), len(source.columns)
    zeros = spread(0), spread(0), spread(0)
    for i in range(0, rows, 3):
        g0 = gradient.start + gradient.columns[i]
        g1 = gradient.start + gradient.columns[min(i + 1, rows - 1)]
        g2 = gradient.start + gradient.columns[min(i + 2, rows - 1)]
        offsets = i * columns, (i + 1) * columns, (i + 2) * columns
        for k in range(0, columns, 4):
            x0 = source.start + source.columns[k]
            x1 = source.start + source.columns[min(k + 1, columns - 1)]
            x2 = source.start + source.columns[min(k + 2, columns - 1)]
            x3 = source.start + source.columns[min(k + 3, columns - 1)]
            s0 = s1 = s2 = s3 = zeros
            for p in range(len(source.pixels)):
                here, there = gradient.pixels[p], source.pixels[p]
                g = g0[here], g1[here], g2[here]
                s0, s1 = _plus_product(s0, g, x0[there]), _plus_product(s1, g, x1[there])
                s2, s3 = _plus_product(s2, g, x2[there]), _plus_product(s3, g, x3[there])
            _put(sums + k, offsets, rows - i, s0, True)
            if k + 1 < columns:
                _put(sums + (k + 1), offsets, rows - i, s1, True)
            if k + 2 < columns:
                _put(sums + (k + 2), offsets, rows - i, s2, True)
            if k + 3 < columns:
                _put(sums + (k + 3), offsets, rows - i, s3, True)
        totals = zeros
        for p in range(len(source.pixels)):
            here = gradient.pixels[p]
            totals = totals[0] + g0[here], totals[1] + g1[here], totals[2] + g2[here]
        _put(sums + rows * columns, (i, i + 1, i + 2), rows - i, totals, True)

"""A stage on a CPU: convolution, activation and pooling, a few pixels at a time so that they stay in cache.

    u = W * x + b        a_k = V_k u + b_k        y = max over the window of sum_k a_k * bound(u)^k

Arrays are (blocks of images, pixels, channels, LANES). Without coefficients the activation is ReLU or none.
Without taps, W is one scale for each channel, as after batch norm.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ablation.nn.kernels.products_numba import Matrix, correlate, multiply
from ablation.nn.kernels.simd import (
    LANES,
    Vector,
    Vectors,
    helper,
    kernel,
    spread,
    subroutine,
    vectors,
    where,
)

CHUNK = 32  # pixels, in whole windows
TANH, CLAMP, NONE, RELU, IDENTITY = range(5)
Floats = NDArray[np.float32]
Offsets = NDArray[np.intp]


class Geometry(NamedTuple):
    """Offsets, counted in vectors."""

    corners: Offsets  # in x, of each output pixel's patch; a window's pixels follow each other
    outputs: Offsets  # in y, of each window
    taps: Offsets  # within a patch, in the order of a row of W
    channels: Offsets  # within a pixel of u
    u_pixels: Offsets  # of a chunk's pixels in u
    terms: Offsets  # within a pixel's coefficients: a_0 of every channel, then a_1, and so on
    a_pixels: Offsets  # of a chunk's pixels among the coefficients
    window: int  # 4 with pooling, else 1
    bound: int


@helper
def _bounded(u: Vector, bound: int) -> Vector:
    if bound == TANH:
        # Lambert's continued fraction for tanh(u / 2), cut at seven terms, then the double angle.
        z = where(u > 9, 9, where(u < -9, -9, u)) * 0.5
        square = z * z
        above = z * (((square + 378) * square + 17325) * square + 135135)
        below = ((28 * square + 3150) * square + 62370) * square + 135135
        return 2 * above * below / (above * above + below * below)
    return where(u > 1, 1, where(u < -1, -1, u)) if bound == CLAMP else u


@helper
def _horner(
    coefficients: Vectors, biases: Floats, c: int, t: Vector, shape: Geometry
) -> tuple[Vector, Vector]:
    """Channel c's polynomial, and its derivative by t."""
    channels = len(shape.channels)
    k = len(shape.terms) - channels + c
    value, derivative = coefficients[k] + biases[np.uintp(k)], spread(0)
    while k >= channels:
        k -= channels
        derivative = derivative * t + value
        value = value * t + (coefficients[k] + biases[np.uintp(k)])
    return value, derivative


@subroutine
def _linear(x: Matrix, w: Floats, biases: Floats, u: Matrix) -> None:
    channels = len(u.columns)
    for p in range(len(x.pixels)):
        source, target = x.start + x.pixels[p], u.start + p * channels
        if len(x.columns):
            for c in range(channels):
                target[c] = biases[c]
        else:
            for c in range(channels):
                target[c] = source[c] * w[c, 0] + biases[c]
    if len(x.columns):
        multiply(x, w, u, np.bool_(True))


@subroutine
def _scale_gradient(du: Matrix, x: Matrix, scales: Floats, dx: Vectors, dw: Vectors) -> None:
    channels = len(du.columns)
    for c in range(channels):
        by_scale = by_bias = spread(0)
        for p in range(len(x.pixels)):
            share, place = du.start[p * channels + c], x.pixels[p] + c
            by_scale, by_bias = by_scale + share * x.start[place], by_bias + share
            dx[place] = share * scales[c]
        dw[c], dw[channels + c] = dw[c] + by_scale, dw[channels + c] + by_bias


@subroutine
def _activate(
    u: Vectors, a: Vectors, biases: Floats, y: Vectors, slopes: Vectors, pixels: int, shape: Geometry
) -> None:
    """Writes each pixel's activation, and its slope by u with `a` held fixed."""
    channels = len(shape.channels)
    if not len(shape.terms):
        for i in range(pixels * channels):
            y[i], slopes[i] = where(u[i] < 0, 0, u[i]), where(u[i] > 0, 1, 0)
        return
    # A loop of its own, in which one pixel's long chain of steps overlaps with the next's.
    for i in range(pixels * channels):
        y[i] = _bounded(u[i], shape.bound)
    for p in range(pixels):
        for c in range(channels):
            i = p * channels + c
            t = y[i]
            y[i], derivative = _horner(a + shape.a_pixels[p], biases, c, t, shape)
            slopes[i] = derivative * (1 - t * t if shape.bound == TANH else where(t == u[i], 1, 0))


@subroutine
def _pool(
    values: Vectors, slopes: Vectors, y: Vectors, outputs: Offsets, kept: Vectors, shape: Geometry
) -> None:
    """Writes each window's largest value, and keeps its slope and, if there was a choice, its place."""
    channels = len(shape.channels)
    for output in outputs:
        if shape.window == 1:
            for c in range(channels):
                y[output + c], kept[c] = values[c], slopes[c]
            kept = kept + channels
        else:
            for c in range(channels):
                best, slope, place = values[c], slopes[c], spread(0)
                for j in range(1, 4):
                    value = values[j * channels + c]
                    wins = (value > best) | (value != value)  # the first of equals, or NaN, as in PyTorch
                    best, place = where(wins, value, best), where(wins, j, place)
                    slope = where(wins, slopes[j * channels + c], slope)
                y[output + c], kept[2 * c], kept[2 * c + 1] = best, slope, place
            kept = kept + 2 * channels
        values, slopes = values + shape.window * channels, slopes + shape.window * channels


@subroutine
def _route(
    g: Vectors, outputs: Offsets, kept: Vectors, u: Vectors, du: Vectors, da: Vectors, shape: Geometry
) -> None:
    """Sends each window's gradient to its winner: da_k = g * t^k, and du = g * slope for a start."""
    channels, terms, stride = len(shape.channels), len(shape.terms), shape.a_pixels[1]
    for output in outputs:
        for c in range(channels):
            share, k = g[output + c], c
            if shape.window == 1:
                du[c] = share * kept[c]
                t = _bounded(u[c], shape.bound) if terms else share
                while k < terms:
                    da[k], share, k = share, share * t, k + channels
            else:
                slope, place, winner = share * kept[2 * c], kept[2 * c + 1], share
                for j in range(4):
                    du[j * channels + c] = where(place == j, slope, 0)
                if terms:
                    for j in range(4):
                        winner = where(place == j, u[j * channels + c], winner)
                    t = _bounded(winner, shape.bound)
                    while k < terms:
                        for j in range(4):
                            da[j * stride + k] = where(place == j, share, 0)
                        share, k = share * t, k + channels
        kept = kept + min(shape.window, 2) * channels
        u, du, da = u + shape.window * channels, du + shape.window * channels, da + shape.window * stride


@kernel
def forward(
    x: Floats, w: Floats, w_biases: Floats, v: Floats, v_biases: Floats, u: Floats, y: Floats, kept: Floats,
    values: Floats, slopes: Floats, a: Floats, shape: Geometry,
) -> None:  # fmt: skip
    """Writes y, and for the backward pass u and `kept`, which may hold one block. The rest is scratch."""
    add = np.bool_(True)
    for block in range(len(x)):
        for first in range(0, len(shape.corners), CHUNK):
            corners, windows = shape.corners[first : first + CHUNK], first // shape.window
            pixels, outputs = len(corners), shape.outputs[windows : windows + CHUNK // shape.window]
            # Without an activation, u is the output.
            home = (
                vectors(y[block]) + outputs[0]
                if shape.bound == IDENTITY
                else vectors(u[block % len(u), first])
            )
            us = Matrix(home, shape.u_pixels[:pixels], shape.channels)
            _linear(Matrix(vectors(x[block]), corners, shape.taps), w, w_biases, us)
            if shape.bound == IDENTITY:
                continue
            multiply(us, v, Matrix(vectors(a), shape.a_pixels[:pixels], shape.terms), not add)
            _activate(us.start, vectors(a), v_biases, vectors(values), vectors(slopes), pixels, shape)
            keeping = vectors(kept[block % len(kept), windows])
            _pool(vectors(values), vectors(slopes), vectors(y[block]), outputs, keeping, shape)


@kernel
def backward(
    g: Floats, x: Floats, w_transposed: Floats, v_transposed: Floats, u: Floats, kept: Floats,
    dx: Floats, dw: Floats, dv: Floats, du: Floats, da: Floats, shape: Geometry,
) -> None:  # fmt: skip
    """Writes dx, unless it is empty, and adds by lane to dw and dv, biases included. The rest is scratch."""
    add = np.bool_(True)
    for block in range(len(x)):
        if len(dx):
            gradient = vectors(dx[block])
            for i in range(dx[block].size // LANES):
                gradient[i] = 0
        for first in range(0, len(shape.corners), CHUNK):
            corners, windows = shape.corners[first : first + CHUNK], first // shape.window
            pixels, outputs = len(corners), shape.outputs[windows : windows + CHUNK // shape.window]
            us = Matrix(vectors(u[block % len(u), first]), shape.u_pixels[:pixels], shape.channels)
            home = vectors(g[block]) + outputs[0] if shape.bound == IDENTITY else vectors(du)
            dus = Matrix(home, us.pixels, us.columns)
            das = Matrix(vectors(da), shape.a_pixels[:pixels], shape.terms)
            if shape.bound != IDENTITY:
                keeping = vectors(kept[block, windows])
                _route(vectors(g[block]), outputs, keeping, us.start, dus.start, das.start, shape)
            if len(shape.terms):
                multiply(das, v_transposed, dus, add)
                correlate(das, us, vectors(dv))
            xs = Matrix(vectors(x[block]), corners, shape.taps)
            if not len(shape.taps):
                _scale_gradient(dus, xs, w_transposed[0], vectors(dx[block]), vectors(dw))
                continue
            correlate(dus, xs, vectors(dw))
            if len(dx):
                multiply(dus, w_transposed, Matrix(vectors(dx[block]), corners, shape.taps), add)


@kernel
def moments(x: Floats, sums: Floats) -> None:
    """For each block, writes each channel's sum and then its sum of squares, by lane."""
    blocks, height, width, channels, _ = x.shape
    for block in range(blocks):
        totals = vectors(sums[block])
        for c in range(2 * channels):
            totals[c] = 0
        for y in range(height):  # a line at a time, which keeps float32 sums short
            line = vectors(x[block, y])
            for c in range(channels):
                total = squares = spread(0)
                for place in range(c, width * channels, channels):
                    total, squares = total + line[place], squares + line[place] * line[place]
                totals[c], totals[channels + c] = totals[c] + total, totals[channels + c] + squares


@kernel
def add_moments_gradient(x: Floats, factors: Floats, dx: Floats) -> None:
    """dx += a + b * x, where each block's factors hold a for each channel and then b, by lane."""
    blocks, height, width, channels, _ = x.shape
    for block in range(blocks):
        source, target, factor = vectors(x[block]), vectors(dx[block]), vectors(factors[block])
        for pixel in range(0, height * width * channels, channels):
            for c in range(channels):
                target[pixel + c] = target[pixel + c] + (factor[c] + factor[channels + c] * source[pixel + c])

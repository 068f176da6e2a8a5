"""The paper's pictures of one trained model. Images are (N, C, H, W), from 0 to 1."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ablation.report.style import COLOURS, INK, WIDTH, legend_below, shortened

if TYPE_CHECKING:
    from ablation.nn.probing import SiteView

Images = NDArray[Any]
Views = Mapping[str, "SiteView"]

_SITES_IN_A_ROW = 3
_CHANNELS = 6
_MAX_NAMED_CLASSES = 20


def draw_activations(views: Views, images: Images) -> Figure:
    """A panel for each site and image, with a curve for each of some pixels or nodes."""
    names, across = list(views), min(len(views), _SITES_IN_A_ROW)
    bands = [names[first : first + across] for first in range(0, len(names), across)]
    figure = Figure(figsize=(WIDTH, 0.3 + 1.4 * len(images) * len(bands)), layout="constrained")
    grid = figure.subplots(
        len(images) * len(bands), 1 + across, width_ratios=[0.5, *[1] * across], squeeze=False
    )
    for band, rows in zip(bands, np.split(grid, len(bands)), strict=True):
        for index, (first, *panels) in enumerate(rows):
            _picture(first, images[index])
            for axes, name in zip(panels, band, strict=False):
                view = views[name]
                axes.plot(view.grid, view.curves[index].T, color=COLOURS[0], linewidth=0.6, alpha=0.5)
                axes.plot(*view.reached[index].T, ".", color=COLOURS[1], markersize=3)
                axes.tick_params(labelsize=7)
                if index == 0:
                    axes.set_title(
                        f"{name}, channel {view.channel}" if view.before.ndim == 4 else name, size=8
                    )
            for axes in panels[len(band) :]:
                axes.remove()
    figure.supxlabel(
        "Output against input u. A curve for each pixel or node, and a dot where its u lies.", size=7.5
    )
    return figure


def draw_coefficients(views: Views, image: Images) -> Figure:
    """For the first image: a row for each site, with u and each power's coefficient in one channel."""
    powers = sorted({power for view in views.values() for power in view.coefficients})
    figure, grid = _tiles(len(views), 2 + len(powers), spare=0.3)
    for row, (name, view) in zip(grid, views.items(), strict=True):
        _picture(row[0], image)
        row[0].set_ylabel(f"{name}\nchannel {view.channel}", size=7)
        _signed(row[1], view.before[0, view.channel], with_range=True)
        for axes, power in zip(row[2:], powers, strict=True):
            if power in view.coefficients:
                _signed(axes, view.coefficients[power][0, view.channel], with_range=True)
    for axes, title in zip(grid[0], ["input", "u", *(f"a{power}" for power in powers)], strict=True):
        axes.set_title(title, size=8)
    figure.supxlabel("Red is positive and blue negative; below each map, its range.", size=7.5)
    return figure


def draw_features(models: Mapping[str, Views], sites: Sequence[str], image: Images) -> Figure:
    """For the first image: the first channels of these sites, before and after each model's activation."""
    rows = [
        (f"{name}\n{site} {when}", getattr(views[site], when)[0])
        for site in sites
        for name, views in models.items()
        if site in views
        for when in ("before", "after")
    ]
    figure, grid = _tiles(len(rows), 1 + min(_CHANNELS, max(len(maps) for _, maps in rows)), margin=0.9)
    for (first, *panels), (name, maps) in zip(grid, rows, strict=True):
        _picture(first, image)
        first.set_ylabel(name, size=7, rotation=0, ha="right", va="center")
        for axes, one in zip(panels, maps, strict=False):
            _signed(axes, one)
    figure.supxlabel(
        "A channel in each column. Red is positive and blue negative, each map to its own scale.", size=7.5
    )
    return figure


def draw_samples(rows: Mapping[str, Images]) -> Figure:
    """The first row holds the clean images, and each other is captioned with its error."""
    clean = next(iter(rows.values()))
    figure, grid = _tiles(len(rows), len(clean), spare=0.16, margin=0.7)
    for panels, (name, images) in zip(grid, rows.items(), strict=True):
        panels[0].set_ylabel(name, size=7, rotation=0, ha="right", va="center")
        for axes, image, truth in zip(panels, images, clean, strict=True):
            _picture(axes, image)
            if images is not clean:
                axes.set_xlabel(f"{np.square(image - truth).mean():.4f}", size=6.5, labelpad=1)
    figure.supxlabel("Test images, each with its MSE.", size=7.5)
    return figure


def draw_embeddings(
    places: Mapping[str, Images], targets: NDArray[np.int64], classes: Sequence[Any]
) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.3), layout="constrained")
    palette = matplotlib.colormaps["tab10" if len(classes) <= 10 else "tab20"]
    for axes, (name, points) in zip(
        figure.subplots(1, len(places), squeeze=False)[0], places.items(), strict=True
    ):
        dots = [
            axes.plot(*points[targets == index].T, ".", color=palette(index % palette.N), markersize=2.5)[0]
            for index in range(len(classes))
        ]
        axes.set(xticks=[], yticks=[], box_aspect=1)
        axes.set_title(name, size=8)
        axes.spines[:].set_visible(True)
    if len(classes) <= _MAX_NAMED_CLASSES:
        legend_below(figure, dots, [shortened(str(each), 10) for each in classes], columns=5, markerscale=3)
    figure.suptitle(
        f"t-SNE of what the last layer reads, for {len(targets):,} test images", size=8, color=INK
    )
    return figure


def _tiles(rows: int, columns: int, spare: float = 0.0, margin: float = 0.4) -> tuple[Figure, Any]:
    """Square panels without axes. `spare` inches go between their rows, and `margin` to their left."""
    side = min((WIDTH - margin) / columns, 1.1)
    figure = Figure(figsize=(WIDTH, 0.4 + rows * (side + spare)), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        _bare(axes)
    return figure, grid


def _bare(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _picture(axes: Axes, image: Images) -> None:
    pixels = image[:3].transpose(1, 2, 0) if len(image) >= 3 else image[0]
    axes.imshow(pixels.clip(0, 1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    _bare(axes)


def _signed(axes: Axes, values: Images, with_range: bool = False) -> None:
    limit = np.abs(values).max() or 1
    axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    if with_range:
        axes.set_xlabel(f"{values.min():.2g} to {values.max():.2g}", size=6, labelpad=2)

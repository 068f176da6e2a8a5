"""The front of parameters against the score, as a figure for a paper."""

import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from ablation.analysis.labels import kind_name
from ablation.analysis.pareto import costs, front, scored
from ablation.analysis.published import shown_beside
from ablation.report.style import (
    COLOURS,
    GREY,
    INK,
    KINDS,
    MAX_VECTOR_POINTS,
    kind_styles,
    legend_below,
    new_axes,
    shortened,
    tame_errors,
)
from ablation.spec.metrics import metric_of

_TITLE_LINE_LENGTH = 56
COST_NAMES = {"parameters": "Parameters", "flops": "FLOPs", "latency": "Milliseconds"}
_MAX_NUMBERED = 16
_NUMBERS_STACKED = 3
_MARKERS = "os^Dv<>"


def draw_front(trials: pd.DataFrame, title: str) -> Figure:
    best, metric = front(trials), metric_of(trials)
    complete = trials[trials["state"] == "complete"]
    dominated = complete[~complete["trial"].isin(best["trial"])]
    figure, axes = new_axes(3.8)
    axes.step(costs(best), _heights(best), where="post", color=INK, linewidth=0.9)
    for kind, (marker, colour) in kind_styles(trials["activation.kind"]).items():
        _points(
            axes, best[best["activation.kind"] == kind], f"{kind_name(kind)}, on the front", marker, colour
        )
    for kind, (marker, _) in kind_styles(trials["activation.kind"]).items():
        if len(rows := dominated[dominated["activation.kind"] == kind]):
            axes.plot(
                costs(rows), _heights(rows), marker, color=GREY, markersize=3.5,
                markeredgewidth=0, zorder=1, label=f"{kind_name(kind)}, dominated",
                rasterized=len(rows) > MAX_VECTOR_POINTS,
            )  # fmt: skip
    if len(stopped := scored(trials).query("state == 'stopped'")):
        axes.plot(
            costs(stopped), _heights(stopped), "x", color=GREY, markersize=3, markeredgewidth=0.6, zorder=1,
            label="stopped, fewer seeds", rasterized=len(stopped) > MAX_VECTOR_POINTS,
        )  # fmt: skip
    if "confirmed_state" in best and len(again := best[best["confirmed_state"] == "complete"]):
        for line in _points(axes, again, "confirmed on fresh seeds", "D", INK, f"confirmed_{metric.val}"):
            line.set(markerfacecolor="none", markersize=4, markeredgewidth=0.8)
    tame_errors(axes, complete[metric.val])
    _label_axes(axes, costs(scored(trials)), metric.axis(metric.val))
    if len(best) <= _MAX_NUMBERED:
        _number(axes, best)
    # Matplotlib's own wrapping parses dollar signs as mathematics, whatever the style says.
    axes.set_title(textwrap.fill(title, _TITLE_LINE_LENGTH), loc="left", fontweight="bold", size=10, pad=16)
    axes.annotate(
        _method(trials, best), (0, 1), (0, 5), "axes fraction", "offset points", size=7.5, color="#555555"
    )
    figure.legend(
        loc="outside lower center",
        ncols=4 if sum(map(len, axes.get_legend_handles_labels()[1])) < 70 else 3,
        handletextpad=0.2,
        columnspacing=1,
    )
    return figure


def draw_fronts(groups: Mapping[str, pd.DataFrame]) -> Figure:
    """The front of each group of trials, in one plot."""
    figure, axes = new_axes(3.4)
    fronts = {name: best for name, trials in groups.items() if len(best := front(trials))}
    lines = []
    for index, (name, best) in enumerate(fronts.items()):
        marker, colour = KINDS.get(
            name.lower(), (_MARKERS[index % len(_MARKERS)], COLOURS[index % len(COLOURS)])
        )
        axes.step(costs(best), _heights(best), where="post", color=colour, linewidth=0.9)
        lines += _points(axes, best, name, marker, colour)
    sizes = pd.concat([costs(best) for best in fronts.values()])
    metric = metric_of(next(iter(fronts.values())))
    tame_errors(axes, pd.concat([best[metric.val] for best in fronts.values()]))
    _label_axes(axes, sizes, metric.axis(metric.val))
    names = [shortened(name, 30) for name in fronts]
    if labels := [groups[name].attrs["data"] for name in fronts if "data" in groups[name].attrs]:
        axes.set_title("These fronts are on different data", loc="left", size=8, color=INK)
        names = [f"{name}, on {shortened(label, 30)}" for name, label in zip(names, labels, strict=True)]
    legend_below(figure, lines, names, columns=1 if labels else 2)
    return figure


def draw_published(trials: pd.DataFrame, published: pd.DataFrame) -> Figure:
    """Test scores, since those are what papers give: of an ablation's arms, or of a search's front."""
    metric, (figure, axes) = metric_of(trials), new_axes(3.8)
    ours = shown_beside(trials).query("state == 'complete'")
    if "arm" not in trials:
        axes.set_title(
            f"Our scores: {' and '.join(sorted({*ours['scores']}))}", loc="left", size=7.5, color=INK
        )
    for kind, (marker, colour) in kind_styles(trials["activation.kind"]).items():
        _points(axes, ours[ours["activation.kind"] == kind], kind_name(kind), marker, colour, metric.test)
    sizes, theirs = published["published_parameters"], metric.scale * published[f"published_{metric.name}"]
    if "arm" in trials:
        reached = published[metric.test].where(published["state"] == "complete")
        answers = published["parameters"].astype(float), metric.scale * reached
        axes.plot([sizes, answers[0]], [theirs, answers[1]], ":", color=GREY, linewidth=0.9)
    else:
        axes.step(ours["parameters"], _heights(ours, metric.test), where="post", color=INK, linewidth=0.9)
    axes.plot(sizes, theirs, "*", color=INK, markerfacecolor="white", markersize=8, label="published")
    _label_axes(axes, pd.concat([sizes, ours["parameters"]]).rename("parameters"), metric.axis(metric.test))
    left, right = axes.get_xlim()
    axes.set_xlim(left / (room := (right / left) ** 0.12), right * room)  # for the names
    tame_errors(axes, ours[metric.test])
    _name(
        axes,
        [shortened(name, 24) for name in published["published"]],
        np.column_stack([sizes, theirs]),
        np.column_stack([ours["parameters"], _heights(ours, metric.test)]),
    )
    figure.legend(loc="outside lower center", ncols=6, handletextpad=0.2, columnspacing=1)
    return figure


def _heights(rows: pd.DataFrame, column: str | None = None) -> pd.Series[float]:
    metric = metric_of(rows)
    return metric.scale * rows[column or metric.val]


def _name(axes: Axes, names: list[str], places: NDArray[np.float64], ours: NDArray[np.float64]) -> None:
    """Each name right of its point, or left if one of `ours` is there, and raised over any other name."""
    axes.autoscale_view(scalex=False)
    in_points, others = (axes.transData.transform(each) * 72 / axes.figure.dpi for each in (places, ours))
    taken: list[tuple[float, float, float]] = []
    leader = {
        "arrowstyle": "-",
        "color": GREY,
        "linewidth": 0.5,
        "relpos": (0, 0.5),
        "shrinkA": 0,
        "shrinkB": 4,
    }
    for index in np.argsort(in_points[:, 1], kind="stable"):
        x, y = in_points[index]
        length = 10 + 4.2 * len(names[index])
        side = -1 if any(x + 4 < there < x + length and abs(level - y) < 9 for there, level in others) else 1
        start, end = sorted([x, x + side * length])
        height = max([y, *(top + 8 for left, right, top in taken if left < end and start < right)])
        axes.annotate(
            names[index], tuple(places[index]), (8 * side, height - y), textcoords="offset points", size=7,
            va="center", ha="left" if side > 0 else "right", arrowprops=leader if height > y else None,
        )  # fmt: skip
        taken.append((start, end, height))


def _points(
    axes: Axes, rows: pd.DataFrame, name: str, marker: str, colour: str, column: str | None = None
) -> list[Line2D]:
    if rows.empty:
        return []
    column = column or metric_of(rows).val
    sizes, heights, spreads = costs(rows), _heights(rows, column), _heights(rows, f"{column}_std")
    lines = axes.plot(sizes, heights, marker, color=colour, markersize=5, zorder=3, label=name)
    if spreads.notna().any():
        axes.errorbar(sizes, heights, spreads, fmt="none", ecolor=colour, elinewidth=0.9, capsize=2)
    return lines


def _number(axes: Axes, best: pd.DataFrame) -> None:
    """Each trial's number above it on the left, raised where it would cover its neighbour's."""
    axes.autoscale_view()
    places = np.column_stack([costs(best), _heights(best)])
    in_points = axes.transData.transform(places) * 72 / axes.figure.dpi
    last_x = last_y = -np.inf
    for number, place, (x, y) in zip(best["trial"], places, in_points, strict=True):
        is_near = x - last_x < 5 * len(str(number)) + 2 and y > last_y - _NUMBERS_STACKED * 8
        raised = max(last_y + 8 - y, 0) if is_near else 0
        axes.annotate(
            str(number), tuple(place), (-4, 4 + raised), textcoords="offset points", ha="right", size=7
        )
        last_x, last_y = x, y + raised


def _label_axes(axes: Axes, sizes: pd.Series[int], height: str) -> None:
    smallest, largest = sizes.min(), sizes.max()
    axes.set_xscale("log")
    axes.set(xlabel=f"{COST_NAMES[str(sizes.name)]} (log scale)", ylabel=height)
    margin = max((largest / smallest) ** 0.07, 1.03)
    axes.set_xlim(smallest / margin, largest * margin)
    # A narrow range would hold no power of ten, and so no label.
    if largest < 5 * smallest:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if largest < 200 * smallest else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda count, _: f"{count:,.12g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _method(trials: pd.DataFrame, best: pd.DataFrame) -> str:
    seeds = best["seeds"].max()
    states = trials["state"].value_counts()
    method = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed"
    method += "" if "arm" in trials else ", as searched"
    return f"{method}. Trials: {', '.join(f'{count:,} {state}' for state, count in states.items())}."

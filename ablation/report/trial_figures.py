"""Figures that set trials side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ablation.report.cells import score
from ablation.report.style import (
    COLOURS,
    GREY,
    INK,
    KINDS,
    MAX_VECTOR_POINTS,
    kind_styles,
    legend_below,
    named_rows,
    new_axes,
    shortened,
    tame_errors,
)
from ablation.spec.keys import KIND, ORDER, SITES
from ablation.spec.metrics import ACCURACY, Metric, metric_of

_BLUE = KINDS["an"][1]
_MAX_NAMED_SITES = 32


def draw_order(trials: pd.DataFrame, best: pd.DataFrame, column: str) -> Figure:
    """The best trial of each order with its spread over seeds, and the others in grey."""
    figure, axes = new_axes(2.8)
    metric = metric_of(trials)
    others = trials.drop(best.index)
    beside = others[ORDER].to_numpy(float) + np.random.default_rng(0).uniform(-0.2, 0.2, len(others))
    axes.plot(
        beside, metric.scale * others[column], ".", color=GREY, rasterized=len(others) > MAX_VECTOR_POINTS
    )
    spread = metric.scale * best[f"{column}_std"].fillna(0)
    axes.errorbar(
        best[ORDER].to_numpy(int),
        metric.scale * best[column],
        spread,
        fmt="o-",
        color=_BLUE,
        capsize=2,
        linewidth=1,
    )
    tame_errors(axes, trials[column])
    axes.set(xlabel="Order K", ylabel=metric.axis(column), xticks=best[ORDER].to_numpy(int))
    return figure


def draw_sites(trials: pd.DataFrame, names: list[str], sites: Sequence[str], column: str) -> Figure:
    """A line for each trial and a column for each site, filled where its activation was replaced."""
    figure, axes = named_rows(names)
    labels = [shortened(site, 30) if len(sites) <= _MAX_NAMED_SITES else "" for site in sites]
    figure.set_figheight(figure.get_figheight() + 0.065 * max(max(map(len, labels)) - 7, 0))
    area = min(60, (200 / len(sites)) ** 2)
    for line, row in enumerate(trials.to_dict("records")):
        used = [] if pd.isna(row[SITES]) else row[SITES].split("+")
        colours = [kind_styles(trials[KIND])[row[KIND]][1] if site in used else "white" for site in sites]
        axes.scatter(range(len(sites)), [line] * len(sites), area, colours, edgecolors=INK, linewidths=0.6)
    metric = metric_of(trials)
    results = [score(metric, *pair) for pair in zip(trials[column], trials[f"{column}_std"], strict=True)]
    right = axes.secondary_yaxis("right")
    right.set_yticks(
        range(len(names)), [result or state for result, state in zip(results, trials["state"], strict=True)]
    )
    right.tick_params(length=0)
    axes.annotate(
        metric.axis(column).replace(" accuracy", ""),
        (1, 1),
        (4, 3),
        "axes fraction",
        "offset points",
        size=8,
    )
    is_crowded = len(sites) > 8 or max(map(len, labels)) > 8
    axes.set_xticks(range(len(sites)), labels, rotation=90 if is_crowded else 45 if len(sites) > 3 else 0)
    axes.set_xlim(-0.6, len(sites) - 0.4)
    return figure


def draw_curves(curves: Mapping[str, pd.DataFrame], metric: Metric) -> Figure:
    """Each frame has an epoch's means in a row."""
    panels = {
        "train_loss": "Training loss",
        "val_loss": "Validation loss",
        metric.val: metric.axis(metric.val),
    }
    if metric.sign < 0:
        del panels["val_loss"]  # which is the same
    figure, axes = new_axes(2.6 + 0.09 * len(curves))
    axes.remove()
    for axes, (column, title) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        lines, scale = [], metric.scale if column == metric.val else 1
        for index, curve in enumerate(curves.values()):
            dashes = ("-", "--", ":")[index // len(COLOURS) % 3]
            look = {"color": COLOURS[index % len(COLOURS)], "linestyle": dashes, "linewidth": 1.1}
            lines += axes.plot(
                curve["epoch"], scale * curve[column], marker="o" if len(curve) == 1 else "", **look
            )
        # A run may come back from a loss of 1e15, which would flatten all the others.
        values = pd.concat(curves.values())[column]
        usual = values[values <= 5 * values.median()]
        if column != ACCURACY.val and values.max() > 20 * values.median() > 0:
            axes.set_ylim(0.95 * usual.min(), 1.05 * usual.max())
            axes.set_title(f"cut off; reaches {values.max():.2g}", size=7, color=INK)
        axes.set(xlabel="Epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    legend_below(figure, lines, [shortened(name, 36) for name in curves], columns=2)
    return figure


def draw_hypervolume(progress: pd.DataFrame, metric: Metric) -> Figure:
    figure, axes = new_axes(2.6)
    changes = progress[progress["hypervolume"].diff().ne(0) | (progress.index == progress.index[-1])]
    axes.step(changes["seconds"] / 60, metric.scale * changes["hypervolume"], ".-", where="post", color=_BLUE)
    axes.set(
        xlabel="Training time, summed over runs (minutes)",
        ylabel=f"Hypervolume ({metric.unit or 'dB'})",
        xlim=0,
    )
    return figure


def draw_importance(shares: pd.DataFrame) -> Figure:
    figure, axes = named_rows(list(shares["setting"]))
    axes.barh(range(len(shares)), 100 * shares["importance"], 0.6, color=_BLUE)
    axes.set_xlabel("Observational importance (%)")
    return figure

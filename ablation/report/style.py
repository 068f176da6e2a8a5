"""The look that all figures share."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import cycle
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

WIDTH = 5.5  # inches: a paper's text block
# Shapes differ too, for grey print and for readers who cannot tell the colours apart.
KINDS = {
    "relu": ("s", "#D55E00"), "an": ("o", "#0072B2"), "polynomial": ("^", "#E69F00"),
    "inhibition": ("v", "#009E73"), "attention": ("D", "#CC79A7"), "ensemble": ("p", "#56B4E9"),
    "noisy": ("X", "#882255"), "tanh": ("<", "#332288"), "sigmoid": (">", "#999933"),
    "gelu": ("P", "#117733"), "silu": ("h", "#AA4499"), "original": ("d", "#661100"),
}  # fmt: skip
_OF_OWN_KINDS = (("*", "#000000"), ("8", "#44AA99"), ("H", "#6699CC"))
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
GREY, INK = "#B4B4B4", "#444444"
MAX_VECTOR_POINTS = 1000  # more would make a PDF slow to open

_PAPER: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 240,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "text.usetex": False,
    "text.parse_math": False,  # a name may hold a dollar sign
}


def paper_style() -> AbstractContextManager[None]:
    """Both drawing and saving belong inside it."""
    return matplotlib.rc_context(_PAPER)


def new_axes(height: float = 3.2) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.subplots()


def named_rows(names: list[str]) -> tuple[Figure, Axes]:
    """A figure with a line for each name, the first on top."""
    figure, axes = new_axes(0.9 + 0.24 * len(names))
    axes.set_yticks(range(len(names)), map(shortened, names))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    return figure, axes


def tame_errors(axes: Axes, scores: pd.Series[float]) -> None:
    """An error has no ceiling, and one run that went wrong would flatten all the others."""
    if str(scores.name).endswith("mse") and scores.max() > 20 * scores.min() > 0:
        axes.set_yscale("log")
        # The usual labels are mathematics, which this style prints as typed.
        axes.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())


def shortened(name: str, limit: int = 44) -> str:
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}"


def legend_below(figure: Figure, handles: list[Any], names: list[str], columns: int, **look: Any) -> None:
    """Names are passed, since Matplotlib hides a label that starts with an underscore."""
    legend = figure.legend(handles, [" "] * len(names), loc="outside lower center", ncols=columns, **look)
    for entry, name in zip(legend.get_texts(), names, strict=True):
        entry.set_text(name)


def kind_styles(kinds: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The marker and colour of every built-in kind, and of users' own among these."""
    return KINDS | dict(zip(sorted({*kinds} - KINDS.keys()), cycle(_OF_OWN_KINDS), strict=False))

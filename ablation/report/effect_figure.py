"""Effects with their intervals, one to a line."""

import pandas as pd
from matplotlib.figure import Figure

from ablation.report.cells import effect_unit, measure_of
from ablation.report.style import GREY, INK, KINDS, named_rows

MAX_ROWS = 40
_COLOURS = {"better": KINDS["an"][1], "worse": KINDS["relu"][1]}


def draw_effects(effects: pd.DataFrame) -> Figure:
    """The first column names the rows. Of very many, the largest effects are drawn, and whatever diverged."""
    metric = measure_of(effects)
    weight = effects["effect"].abs().fillna(effects["diverged_seeds"])
    shown = effects.loc[weight.nlargest(MAX_ROWS).index.sort_values()]
    figure, axes = named_rows(list(shown.iloc[:, 0]))
    axes.axvline(0, color=INK, linewidth=0.8)
    for line, row in enumerate(shown.to_dict("records")):
        if pd.isna(row["effect"]):
            why = (
                f"{row['diverged_seeds']} of {row['seeds']} seeds diverged"
                if row["diverged_seeds"]
                else "no runs"
            )
            axes.annotate(
                why, (0, line), (5, 0), textcoords="offset points", va="center", size=8, style="italic"
            )
            continue
        colour = _COLOURS.get(row["verdict"])
        axes.plot(
            [metric.scale * row["ci_low"], metric.scale * row["ci_high"]],
            [line, line],
            color=colour or GREY,
            linewidth=1.6,
        )
        axes.plot(
            metric.scale * row["effect"],
            line,
            "o",
            color=colour or INK,
            markerfacecolor=colour or "white",
            markersize=5,
        )
    axes.set_xlabel(f"Change, in {effect_unit(metric)}")
    axes.locator_params("x", nbins=7)
    method = "Bars: 95% intervals. Filled: significant after Holm's correction."
    if len(shown) < len(effects):
        method += f" The largest {len(shown)} of {len(effects):,}."
    figure.suptitle(method, size=7.5, color=INK)
    return figure

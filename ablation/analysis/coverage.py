"""How much of the trade-off between size and score a search has found, and with which activation."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ablation.analysis.pareto import costs, front, merits, undominated
from ablation.spec.keys import KIND
from ablation.spec.metrics import metric_of

_MARGIN = 1.1  # past the largest trial, so that it too encloses an area


def area_under(sizes: ArrayLike, scores: ArrayLike, smallest: float, largest: float) -> float:
    """The mean of the best score at each size. Sizes are logarithms, in rising order."""
    end = largest + np.log(_MARGIN)
    return float(np.diff(sizes, append=end) @ np.maximum.accumulate(scores) / (end - smallest))


def hypervolume(trials: pd.DataFrame) -> pd.DataFrame:
    """After each trial: the training seconds so far, and the area under the front over log cost."""
    sizes = np.log(costs(trials).to_numpy(float))
    ends = sizes.min(), sizes.max()
    scores = merits(trials).where(trials["state"] == "complete", 0).to_numpy()
    best, areas, area = np.empty((0, 2)), [], 0.0
    for size, score in zip(sizes, scores, strict=True):
        if score > best[best[:, 0] <= size, 1].max(initial=0):
            best = np.vstack([best, [size, score]])
            best = np.sort(best[undominated(*best.T)], axis=0)
            area = area_under(best[:, 0], best[:, 1], *ends)
        areas.append(area)
    return pd.DataFrame(
        {"trial": trials["trial"], "seconds": trials["seconds"].cumsum(), "hypervolume": areas}
    )


def kinds_ran_apart(trials: pd.DataFrame) -> bool:
    """False once a trial was stopped behind another kind, since its own kind's front may have needed it."""
    kinds, stopped = trials.set_index("trial")[KIND], trials.dropna(subset="stopped_by")
    return bool((kinds[stopped["stopped_by"]].to_numpy() == stopped[KIND].to_numpy()).all())


def fronts_by_kind(trials: pd.DataFrame) -> dict[str, pd.DataFrame]:
    fronts = {str(kind): front(rows) for kind, rows in trials.groupby(KIND)}
    return {kind: rows for kind, rows in fronts.items() if len(rows)}


def cost_needed(trials: pd.DataFrame, scores: list[float]) -> pd.DataFrame:
    """For each validation score, the smallest trial of each kind that reaches it; empty if none does."""
    metric = metric_of(trials)
    table = pd.DataFrame({metric.val: scores})
    for kind, rows in fronts_by_kind(trials).items():
        sizes = [costs(rows)[merits(rows) >= metric.merit(score)].min() for score in scores]
        table[kind] = pd.Series(sizes, dtype=float).convert_dtypes()
    return table

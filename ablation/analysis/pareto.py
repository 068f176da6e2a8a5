"""The Pareto front of cost against the validation score."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ablation.spec.metrics import metric_of


def undominated(costs: ArrayLike, scores: ArrayLike) -> NDArray[np.bool_]:
    """Marks the points that no other beats in one respect and matches in the other. Exact ties all stay."""
    score = np.asarray(scores, dtype=float)
    distinct_costs, rank = np.unique(costs, return_inverse=True)
    best_at_cost = np.full(len(distinct_costs), -np.inf)
    np.maximum.at(best_at_cost, rank, score)
    best_for_less = np.concatenate([[-np.inf], np.maximum.accumulate(best_at_cost)])
    return np.asarray((score == best_at_cost[rank]) & (score > best_for_less[rank]))


def keep_undominated[T](items: Iterable[T], cost_and_score: Callable[[T], Sequence[float]]) -> list[T]:
    points = np.array(list(map(cost_and_score, items := list(items))), float).reshape(-1, 2)
    return list(compress(items, undominated(*points.T)))


def merits(trials: Any) -> Any:
    """The validation scores of a table or a row, such that higher is better."""
    metric = metric_of(trials)
    return metric.merit(trials[metric.val])


def cost_column(trials: pd.DataFrame) -> str:
    """`parameters`, `flops` or `latency`."""
    return str(trials.attrs.get("cost", "parameters"))


def costs(trials: pd.DataFrame) -> pd.Series[Any]:
    return trials[cost_column(trials)]


def scored(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials with a score: complete ones, and stopped ones that finished a seed."""
    return trials[trials["state"].isin(["complete", "stopped"]) & trials[metric_of(trials).val].notna()]


def has_ended(trials: pd.DataFrame) -> pd.Series[bool]:
    """A trial that was merely interrupted has not."""
    return trials["state"].isin(["complete", "diverged", "failed"]) | trials["stopped_by"].notna()


def front(trials: pd.DataFrame) -> pd.DataFrame:
    """The complete trials that are undominated, smallest first. Test data plays no part."""
    complete = trials[(trials["state"] == "complete") & costs(trials).notna()]
    kept = complete[undominated(costs(complete), merits(complete))]
    return kept.sort_values([cost_column(trials), "trial"], ignore_index=True)


def fronts_of(studies: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each study's own front, under a first column `study`, and `data` if the studies' data differ."""
    table = pd.concat({name: front(trials) for name, trials in studies.items()}, names=["study"])
    table = table.reset_index("study").reset_index(drop=True).astype({"study": "string"})
    if labels := {name: trials.attrs["data"] for name, trials in studies.items() if "data" in trials.attrs}:
        table.insert(1, "data", table["study"].map(labels).astype("string"))
    table.attrs = {
        "cost": cost_column(next(iter(studies.values()))),
        "searched": [*dict.fromkeys(key for each in studies.values() for key in each.attrs["searched"])],
    }
    return table

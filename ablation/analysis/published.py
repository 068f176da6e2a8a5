"""A study's test scores beside figures from elsewhere."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ablation.analysis.pareto import front
from ablation.spec.metrics import metric_of


def shown_beside(trials: pd.DataFrame) -> pd.DataFrame:
    """An ablation's arms, or a search's front over parameters. Confirmed scores replace searched ones."""
    if "arm" in trials:
        return trials.assign(scores="ablation")
    trials, test = trials.copy(), metric_of(trials).test
    trials.attrs["cost"] = "parameters"
    best = front(trials).assign(scores="searched")
    if "confirmed_state" in best:
        confirmed = best["confirmed_state"].isin(["complete", "diverged"])
        for name in ("state", "seeds", test, f"{test}_std"):
            best[name] = best[name].mask(confirmed, best[f"confirmed_{name}"])
        best.loc[confirmed, "scores"] = "confirmed"
    return best


def beside_published(
    trials: pd.DataFrame, published: Mapping[str, Mapping[str, Any]], arms: Mapping[str, int | None]
) -> pd.DataFrame:
    """A row for each figure, with the trial that answers it. `arms` gives each arm's trial, where it has one.

    In an ablation that is the arm which reruns the figure. In a search it is the best trial on the front that
    is no larger, chosen on validation data.
    """
    metric, best = metric_of(trials), shown_beside(trials)

    def answer(name: str, figure: Mapping[str, Any]) -> int | None:
        if "arm" in trials:
            return arms.get(figure["arm"] or name)
        return next(iter(best["trial"][best["parameters"] <= figure["parameters"]].tolist()[::-1]), None)

    theirs = pd.DataFrame(
        {
            "published": pd.array(list(published), "string"),
            "published_parameters": [figure["parameters"] for figure in published.values()],
            f"published_{metric.name}": [figure[metric.name] for figure in published.values()],
            "trial": pd.array([answer(*item) for item in published.items()], "Int64"),
        }
    )
    ours = best[["trial", "state", "parameters", "seeds", metric.test, f"{metric.test}_std", "scores"]]
    return theirs.merge(
        ours.astype(dict.fromkeys(["trial", "parameters", "seeds"], "Int64")), "left", "trial"
    )

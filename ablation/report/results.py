"""All that a report is made from."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from matplotlib.ticker import MaxNLocator

from ablation.analysis.coverage import cost_needed, kinds_ran_apart
from ablation.analysis.importance import Importance, importance
from ablation.analysis.pareto import front
from ablation.spec.metrics import Metric
from ablation.store.entries import Row, StudyEntry, Trial


def near(metric: Metric, best: float) -> float:
    """A point of accuracy below it, or an error 5% above it."""
    return best - 0.01 if metric.sign > 0 else best * 1.05


@dataclass(frozen=True)
class Results:
    study: StudyEntry
    table: pd.DataFrame
    featured: list[Trial]  # with their curves: an ablation's first arms, or trials along a search's front
    environments: list[dict[str, str]]  # each distinct one
    effects: dict[
        str, pd.DataFrame
    ]  # of an ablation: `arms` and `speed`, and `factors` and `sites` where it has them
    beside: dict[str, pd.DataFrame]  # the trials of this study and of those beside it, if there are any
    published: pd.DataFrame | None

    @cached_property
    def front(self) -> pd.DataFrame:
        return front(self.table)

    @cached_property
    def complete(self) -> pd.DataFrame:
        return self.table[self.table["state"] == "complete"]

    @cached_property
    def importance(self) -> Importance | None:
        return importance(self.table, self.study.searched)

    @cached_property
    def needed(self) -> pd.DataFrame | None:
        """Each kind's cost at a few round scores along the front, the hardest last, if they raced apart."""
        if not kinds_ran_apart(self.table):
            return None
        metric, scores = self.study.metric, self.front[self.study.metric.val]
        best, worst = scores.iloc[-1], scores.iloc[0]
        ticks = MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(
            *sorted([best, worst, near(metric, best)])[::2]
        )
        levels = (float(f"{tick:.6g}") for tick in ticks[:: metric.sign])
        return cost_needed(self.table, [each for each in levels if metric.sign * (best - each) >= 0])

    @staticmethod
    def name_of(row: Row) -> str:
        return str(row["arm"]) if "arm" in row else f"#{row['trial']}, {row['parameters']:,} parameters"

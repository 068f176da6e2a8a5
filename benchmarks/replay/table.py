"""A recorded space, as one repeat of the benchmark sees it."""

import itertools
import math
from functools import cache

import numpy as np

from ablation.analysis.coverage import area_under
from ablation.analysis.pareto import undominated
from ablation.search.enumeration import every_config
from ablation.spec.space import Space
from ablation.spec.study import read_study
from benchmarks.replay.recording import FOLDER, SEEDS

SEEN = 3
# Each repeat searches on other seeds, and is scored on the rest.
SPLITS = list(itertools.combinations(range(SEEDS), SEEN))
GOAL = 0.99


@cache
def _recorded(name):
    space, stored = Space(read_study(FOLDER / f"{name}.yaml").given), dict(np.load(FOLDER / f"{name}.npz"))
    rows = {identity: row for row, identity in enumerate(stored["configs"])}
    sizes = {
        config.network: int(stored["parameters"][rows[config.identity]])
        for config in every_config(space, lambda network: True)
    }
    return space, rows, sizes, stored["parameters"], stored["curves"].astype(float)


class Table:
    """Counts the epochs that a search spends, and scores the front of the trials that it completes."""

    def __init__(self, name: str, repeat: int) -> None:
        self.space, self._rows, self.parameters, counts, curves = _recorded(name)
        seen = np.random.default_rng(repeat).permutation(SPLITS[repeat % len(SPLITS)])
        self._curves, self._sizes = curves[:, seen], np.log(counts)
        best = curves.max(axis=2)  # NaN for a run that diverged
        self._seen = best[:, seen].mean(axis=1)
        self._unseen = np.nan_to_num(np.delete(best, seen, axis=1).mean(axis=1))
        self.configs = len(counts)
        self._true_front = self._front_of(range(len(counts)))
        self._true_area = self._area(self._true_front)
        self._front: list[int] = []
        self.spent, self.share, self.cost = 0, 0.0, math.inf

    def curves(self, config) -> np.ndarray:
        """By seed and epoch."""
        return self._curves[self._rows[config.identity]]

    def is_on_true_front(self, config) -> bool:
        return self._rows[config.identity] in self._true_front

    def is_out_of_reach(self, stopped) -> bool:
        """Whether no choice among the other configs could meet the goal."""
        rows = np.delete(np.arange(self.configs), [self._rows[each.identity] for each in stopped])
        return self._area(rows[np.argsort(self._sizes[rows])]) < GOAL * self._true_area

    def complete(self, config) -> None:
        self._front = self._front_of([*self._front, self._rows[config.identity]])
        self.share = self._area(self._front) / self._true_area
        if self.share >= GOAL:
            self.cost = min(self.cost, self.spent)

    def _front_of(self, rows) -> list[int]:
        rows = np.array([row for row in rows if not np.isnan(self._seen[row])], int)
        return sorted(rows[undominated(self._sizes[rows], self._seen[rows])], key=self._sizes.__getitem__)

    def _area(self, front) -> float:
        return area_under(self._sizes[front], self._unseen[front], self._sizes.min(), self._sizes.max())

"""What a running sweep tells whoever is watching."""

from collections import Counter
from dataclasses import dataclass, field

from ablation.analysis.pareto import keep_undominated, merits
from ablation.store.entries import Row, StudyEntry


@dataclass
class Progress:
    """One object for the whole sweep, changed in place."""

    entry: StudyEntry
    budget: int  # under `search.hours`, as many as the pace so far leaves time for
    ended: Counter[str] = field(default_factory=Counter)  # trials by state
    front: list[Row] = field(default_factory=list)
    latest: Row | None = None  # the trial that ended last in this start
    running: dict[int, float] = field(default_factory=dict)  # the share that each has trained
    devices: set[str] = field(default_factory=set)

    @property
    def study(self) -> str:
        return self.entry.name

    @property
    def searched(self) -> list[str]:
        return self.entry.searched

    @property
    def done(self) -> float:
        """In trials, with running ones counted in part."""
        return self.ended.total() + sum(self.running.values())

    def add(self, row: Row) -> None:
        self.ended[row["state"]] += 1
        if row["state"] == "complete":
            rows = sorted([*self.front, row], key=lambda each: (each[self.entry.cost], each["trial"]))
            self.front = keep_undominated(rows, lambda each: (each[self.entry.cost], merits(each)))

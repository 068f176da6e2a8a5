"""How many trials a sweep may propose, by count and by the clock."""

import time
from dataclasses import replace

from ablation.api.progress import Progress
from ablation.store.entries import StudyEntry
from ablation.store.record import Record


class Budget:
    """Keeps the record and the progress told of how many trials to expect."""

    def __init__(self, record: Record, study: StudyEntry, progress: Progress) -> None:
        self._record, self._study, self._progress = record, study, progress
        self.limit = study.budget
        self._hours = study.description["search"].get("hours") if study.purpose == "search" else None
        self._clock_start = time.monotonic() - 3600 * study.description["hours_spent"]

    def end_at(self, proposed: int) -> None:
        self.limit = proposed
        self._expect(proposed)

    def keep_time(self, proposed: int) -> None:
        """Ends the proposals once the hours are spent. Until then it expects what the pace allows."""
        if not self._hours:
            return
        spent = (time.monotonic() - self._clock_start) / 3600
        self._study = replace(self._study, description=self._study.description | {"hours_spent": spent})
        if spent >= self._hours and proposed:
            self.limit = proposed
        at_this_pace = int(self._progress.done * self._hours / max(spent, 1e-9))
        self._expect(min(max(proposed + 1, at_this_pace), self.limit))

    def _expect(self, trials: int) -> None:
        self._study, self._progress.budget = replace(self._study, budget=trials), trials
        self._record.save_study(self._study)

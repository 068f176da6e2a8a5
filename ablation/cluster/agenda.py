"""What the cluster asks of whoever has work for it."""

from typing import Protocol

from ablation.train.job import Baggage, Job, Report


class Agenda(Protocol):
    def next_job(self, device: str) -> tuple[int, Job] | None:
        """A trial's number and job, or None if there is nothing to hand out now."""

    def baggage(self, number: int) -> Baggage:
        """It must not raise."""

    def goes_on(self, number: int, reports: list[Report]) -> bool:
        """Whether the job should train on. It must not write or wait."""

    def report(self, number: int, reports: list[Report]) -> None: ...

    def end(self, number: int, error: str | None) -> None:
        """The job is over. It may be handed out again."""

"""The meeting point of the engine's thread and the one that collects a job's reports."""

import threading

from ablation.train.job import Checkpoint, EpochReport, Job, Report


class Ticket:
    """Whoever collects has acted on the last reports by the time it asks for more."""

    def __init__(self, job: Job, key: str = "") -> None:
        self.job, self.key = job, key
        self.cancelled = False
        self._unread: list[Report] = []
        self._awaits_verdict = False
        self._arrived = threading.Condition()

    def post(self, report: Report) -> None:
        with self._arrived:
            if isinstance(report, Checkpoint):  # which outdates an unread one
                self._unread = [
                    each
                    for each in self._unread
                    if not isinstance(each, Checkpoint) or each.seed != report.seed
                ]
            self._unread.append(report)
            self._awaits_verdict |= self._is_rung(report)
            if self._is_urgent(report):
                self._arrived.notify_all()

    def is_ahead(self, seed: int) -> bool:
        """A run rests while it is being judged, so that stopping it wastes at most an epoch."""
        return self._awaits_verdict and any(
            isinstance(report, EpochReport) and report.seed == seed for report in self._unread
        )

    def collect(self, timeout: float) -> list[Report]:
        """Each answer costs the driver time, so epochs that decide nothing gather until the timeout."""
        with self._arrived:
            self._awaits_verdict = any(map(self._is_rung, self._unread))
            self._arrived.wait_for(lambda: self.cancelled or any(map(self._is_urgent, self._unread)), timeout)
            reports, self._unread = self._unread, []
        return reports

    def cancel(self) -> None:
        with self._arrived:
            self.cancelled = True
            self._arrived.notify_all()

    def _is_rung(self, report: Report) -> bool:
        return isinstance(report, EpochReport) and report.number in self.job.rungs

    def _is_urgent(self, report: Report) -> bool:
        return not isinstance(report, EpochReport) or self._is_rung(report)

"""How often a trial is tried, and when it must have a GPU to itself."""

from dataclasses import dataclass

from ablation.train.job import RunFailure

ATTEMPTS = 3


@dataclass
class Attempts:
    """Only failures in a row count, so a long run outlasts any number of lost machines."""

    error: str | None = None
    _failures: int = 0
    _is_suspect: bool = False
    _heard: RunFailure | None = None

    @property
    def are_spent(self) -> bool:
        return self._failures >= ATTEMPTS

    @property
    def must_be_alone(self) -> bool:
        """No trial fails for what a neighbour may have done."""
        return self._is_suspect and self._failures == ATTEMPTS - 1

    def advance(self) -> None:
        """A checkpoint or a result has been stored."""
        self._failures = 0

    def hear(self, failure: RunFailure) -> None:
        if failure.blame != "none" or not self._heard:
            self._heard = failure

    def fail(self, error: str | None) -> None:
        """The job has ended without all its runs. `error` is that of its own process."""
        failure, self._heard = self._heard or RunFailure(0, error or "the trial ended early"), None
        if failure.blame != "none":
            self._failures += 1
            self.error, self._is_suspect = failure.error, failure.blame == "suspect"

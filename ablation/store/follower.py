"""Keeps the mirror up to date from a thread of its own, so that training never waits for MLflow."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from ablation.errors import Note
from ablation.store.mirror import Mirror
from ablation.store.tracking import FOLLOWER_THREAD
from ablation.train.job import EpochReport, describe

_PAUSE_SECONDS = 10  # each write has a fixed cost, for every trial in flight
_PICTURE_SECONDS = 60


class Follower:
    def __init__(self, open_mirror: Callable[[], Mirror]) -> None:
        self._open_mirror = open_mirror
        self._lock = threading.Lock()
        self._changed: set[int] = set()
        self._epochs: dict[int, list[EpochReport]] = defaultdict(list)
        self._closing = threading.Event()
        self.error: str | None = None  # while MLflow cannot be written
        self._thread = threading.Thread(target=self._follow, name=FOLLOWER_THREAD, daemon=True)
        self._thread.start()

    def trial_changed(self, number: int) -> None:
        with self._lock:
            self._changed.add(number)
            self._epochs.pop(number, None)  # or they would pile up behind a slow server

    def epoch_ended(self, number: int, report: EpochReport) -> None:
        with self._lock:
            self._epochs[number].append(report)

    def close(self) -> None:
        """It then catches up once more. Whatever it misses, the next start writes."""
        self._closing.set()

    def has_ended(self, timeout: float | None) -> bool:
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _follow(self) -> None:
        """After an error, such as a run deleted in the UI, it starts again from the record."""
        while True:
            last_attempt = self._closing.is_set()
            try:
                return self._mirror_until_closed()
            except Exception as error:
                was_fine, self.error = not self.error, describe(error).partition("\n")[0]
                if last_attempt:
                    return
                if was_fine:
                    Note.give(f"MLflow cannot be updated now, and will catch up: {self.error}")
                self._take()
                self._closing.wait(_PAUSE_SECONDS)

    def _mirror_until_closed(self) -> None:
        mirror = self._open_mirror()
        mirror.align(driven=True)
        self.error, painted = None, time.monotonic()
        while not self._closing.wait(_PAUSE_SECONDS):
            changed, epochs = self._take()
            mirror.update(changed | set(epochs), driven=True)
            for number, reports in epochs.items():
                mirror.add_epochs(number, reports)
            if time.monotonic() - painted > _PICTURE_SECONDS:
                mirror.update_artifacts()
                painted = time.monotonic()
        mirror.update(self._take()[0] | mirror.running, driven=False)
        mirror.update_artifacts()

    def _take(self) -> tuple[set[int], dict[int, list[EpochReport]]]:
        with self._lock:
            taken = self._changed, self._epochs
            self._changed, self._epochs = set(), defaultdict(list)
        return taken


def await_followers(followers: Sequence[Follower]) -> None:
    """Once they are closed. The results are in the record, so MLflow's failure is no failure of the sweep."""
    if not all(follower.has_ended(3 * _PAUSE_SECONDS) for follower in followers):
        Note.give("training has ended, and MLflow is catching up; Ctrl-C loses nothing")
    if errors := [each.error for each in followers if each.has_ended(None) and each.error]:
        Note.give(
            f"the results are recorded, but MLflow could not be updated: {errors[0]}\n"
            "Once that is mended, the same command brings it up to date."
        )

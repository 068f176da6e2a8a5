"""Where studies are trained: the Ray session, and the threads that keep MLflow up to date."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Protocol, get_args

from ablation.api import Device
from ablation.api.browsing import open_mirror
from ablation.api.costs import Costs
from ablation.api.progress import Progress
from ablation.api.resuming import Earlier
from ablation.api.sweep import Sweep
from ablation.cluster import session
from ablation.cluster.tuning import run_trials
from ablation.data.dataset import Dataset
from ablation.errors import BadInput, Note
from ablation.search.listed import Listed
from ablation.search.search import Search
from ablation.store.entries import StudyEntry
from ablation.store.follower import Follower, await_followers
from ablation.store.record import Record
from ablation.store.servers import tracking_server
from ablation.train.devices import count_usable_gpus

_SECONDS_FOR_MLFLOW_ON_INTERRUPT = 3


@dataclass(frozen=True)
class Venue:
    """Making one checks it, before anything is written."""

    address: str | None
    device: Device | None

    def __post_init__(self) -> None:
        if self.device not in (None, *get_args(Device)):
            raise BadInput(f"device must be cuda or cpu; got {self.device}")
        if self.address:
            session.check_address(self.address)
        tracking_server()


class Work(Protocol):
    def __call__(
        self, study: StudyEntry, earlier: Earlier, search: Search | Listed, costs: Costs | None = None
    ) -> None: ...


@contextmanager
def workshop(
    record: Record, dataset: Dataset, venue: Venue, on_progress: Callable[[Progress], None]
) -> Iterator[Work]:
    """Yields a function that trains what a study lacks. Ray starts when it is first needed, and is shared."""
    followers: list[Follower] = []

    @cache
    def start_ray() -> bool:
        if venue.address:
            return stack.enter_context(session.joined(venue.address))
        needs_gpu_count = venue.device != "cpu" and not session.is_started()
        return stack.enter_context(session.embedded(count_usable_gpus() if needs_gpu_count else 0))

    def work(
        study: StudyEntry, earlier: Earlier, search: Search | Listed, costs: Costs | None = None
    ) -> None:
        costs = costs or Costs(study)
        costs.catch_up(record, earlier)
        followers.append(follower := Follower(lambda: open_mirror(record, study)))
        try:
            sweep = Sweep(costs, record, study, earlier, search, follower, on_progress)
            if sweep.trials_left:
                may_grow = start_ray()
                run_trials(sweep, dataset, sweep.seeds_at_a_time, sweep.trials_left, venue.device, may_grow)
            if (recovery := sweep.plan_weight_recovery()).run_count:
                Note.give(
                    f"training runs again to restore weights that {study.name} keeps: {recovery.run_count:,}"
                )
                run_trials(recovery, dataset, 1, recovery.run_count, venue.device, start_ray())
        finally:
            follower.close()

    try:
        with ExitStack() as stack:
            yield work
    except BaseException:
        deadline = time.monotonic() + _SECONDS_FOR_MLFLOW_ON_INTERRUPT
        for follower in followers:
            follower.has_ended(max(deadline - time.monotonic(), 0))
        raise
    await_followers(followers)

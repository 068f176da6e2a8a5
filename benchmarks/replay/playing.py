"""Plays one search on one repeat of a recorded space."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from benchmarks.replay.ours import Ours
from benchmarks.replay.rivals import SAMPLERS, Rival
from benchmarks.replay.table import Table

CONTENDERS: dict[str, Callable[..., Ours | Rival]] = {
    "ablation": Ours,
    "ablation, stopping: false": partial(Ours, stopping=False),
    "ablation, sampler: tpe": partial(Ours, sampler="tpe"),
    "ablation, sampler: random": partial(Ours, sampler="random"),
    **{
        name + " + ASHA" * asha: partial(Rival, sampler=name, asha=asha)
        for name in SAMPLERS
        for asha in (False, True)
    },
}
# Wrong stops grow as the front tightens, so ours are counted over this many trials even past the goal.
_LEAST_TRIALS = 100


class Outcome(NamedTuple):
    cost: float  # epochs to the goal; infinite if the search stopped what it needed
    gave_up: bool  # the cost is then what it had spent
    front_proposed: int  # configs of the true front
    front_stopped: int


def play(space: str, contender: str, repeat: int, at_once: int, most_epochs: int) -> Outcome:
    """`at_once` jobs are in flight, and take turns at an epoch each."""
    torch.set_num_threads(1)
    table, jobs = Table(space, repeat), deque()
    search = CONTENDERS[contender](table, seed=repeat)
    least_trials = _LEAST_TRIALS if contender == "ablation" else 0

    def is_settled() -> bool:
        return math.isfinite(table.cost) or table.is_out_of_reach(search.stopped)

    while len(search.configs) < least_trials or not (is_settled() or table.spent >= most_epochs):
        while len(jobs) < at_once and (job := search.next_job()):
            jobs.append(job)
        if not jobs:
            break
        while next(jobs[0], StopIteration) is None:
            table.spent += 1
            jobs.rotate(-1)
        jobs.popleft()
    counts = (sum(map(table.is_on_true_front, each)) for each in (search.configs, search.stopped))
    return Outcome(table.cost if is_settled() else table.spent, not is_settled(), *counts)

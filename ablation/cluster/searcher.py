"""Turns an agenda's jobs into Tune's suggestions."""

import math
import time
from typing import Any

import ray
from ray import tune

from ablation.cluster.agenda import Agenda
from ablation.cluster.placement import WHOLE_GPU, Nodes, Placement
from ablation.errors import Note

_NODE_CHECK_SECONDS = 2


class Searcher(tune.search.Searcher):
    """Hands out jobs for as many trials as the nodes that are there now can use."""

    def __init__(self, agenda: Agenda, placement: Placement) -> None:
        super().__init__()
        self._agenda, self._placement = agenda, placement
        self._nodes: Nodes = []
        self._nodes_checked = -math.inf
        self._suggested = self._in_flight = 0
        self._wanting_whole_gpu: set[str] = set()

    def suggest(self, trial_id: str) -> Any:
        # No GPU would ever come free if other trials kept taking shares of it.
        if self._in_flight >= self._placement.in_flight(self._nodes) or self._wanting_whole_gpu:
            return None
        if not (assignment := self._agenda.next_job(self._placement.device)):
            return None if self._in_flight else self.FINISHED
        number, job = assignment
        reservation = self._placement.reservation(self._nodes, self._suggested, job.wants_whole_gpu)
        if job.wants_whole_gpu and reservation == WHOLE_GPU:
            self._wanting_whole_gpu.add(trial_id)
        self._suggested += 1
        self._in_flight += 1
        return {"trial": number, "job": job, "reservation": reservation}

    def on_trial_start(self, trial_id: str) -> None:
        self._wanting_whole_gpu.discard(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._wanting_whole_gpu.discard(trial_id)
        self._in_flight -= 1

    def check_nodes(self) -> None:
        if time.monotonic() - self._nodes_checked < _NODE_CHECK_SECONDS:
            return
        is_first, before = not self._nodes, self._placement.devices(self._nodes)
        self._nodes, self._nodes_checked = live_nodes(), time.monotonic()
        now, unit = self._placement.devices(self._nodes), self._placement.unit
        if not now and (before or is_first):
            Note.give(f"no node of the cluster has a {unit}; the trials wait until one joins")
        elif now != before and not is_first:
            Note.give(f"the cluster now has {now} {unit}{'s' * (now > 1)}, and had {before}")


def live_nodes() -> Nodes:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]

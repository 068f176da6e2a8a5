"""How much of the cluster a trial reserves, and so how many run at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ablation.errors import AblationError
from ablation.train.job import LANES_PER_GPU

Nodes = Sequence[Mapping[str, float]]

WHOLE_GPU = {"GPU": 1.0}
_RESOURCES = {"cuda": "GPU", "cpu": "CPU"}
_ACTOR_BYTES = 200 << 20
_WAITING_SHARE = 0.25  # of the running trials, which is how fast an autoscaler is asked to grow


@dataclass(frozen=True)
class Placement:
    device: str
    seeds: int
    trials: int
    may_grow: bool = False

    @classmethod
    def choose(
        cls, nodes: Nodes, seeds: int, trials: int, device: str | None = None, may_grow: bool = False
    ) -> Placement:
        """By default on GPUs if there are any. A device that is asked for by name may be waited for."""
        for candidate in [device] if device else _RESOURCES:
            placement = cls(candidate, seeds, trials, may_grow)
            if placement.devices(nodes) or (device and may_grow):
                return placement
        if device:
            raise AblationError(f"--device {device} needs a {placement.unit}, and Ray has none here")
        raise AblationError(
            "the Ray cluster has no node with a GPU or a whole core; "
            "to wait for one to join, pass --device cuda or --device cpu"
        )

    @property
    def unit(self) -> str:
        return "GPU" if self.device == "cuda" else "core"

    def devices(self, nodes: Nodes) -> int:
        return sum(int(node.get(_RESOURCES[self.device], 0)) for node in nodes)

    def reservation(self, nodes: Nodes, index: int, whole_gpu: bool = False) -> dict[str, float]:
        """What the sweep's `index`-th trial holds for as long as it runs."""
        if self.device == "cpu":
            # Its runs each take a core of their own, so that none idles while some trial has seeds left.
            return {"memory": _ACTOR_BYTES}
        share = math.floor(10_000 / self._per_gpu(nodes, index)) / 10_000  # Ray's precision
        return WHOLE_GPU if whole_gpu else {"GPU": share}

    def in_flight(self, nodes: Nodes) -> int:
        """How many trials to keep going: more than the nodes hold, so that no device waits for a proposal."""
        devices = self.devices(nodes) or 1
        if self.device == "cpu":
            return math.ceil(1.5 * math.ceil(devices / self.seeds))
        held = devices * self._per_gpu(nodes, 0)
        return held + (math.ceil(_WAITING_SHARE * held) if self.may_grow else 1)

    def _per_gpu(self, nodes: Nodes, index: int) -> int:
        # Ray fills one GPU before the next, so a small sweep spreads by asking for larger shares.
        each, crowded = divmod(self.trials, self.devices(nodes) or 1)
        neighbours = each + 1 if index < crowded * (each + 1) else each
        return max(1, min(neighbours, math.ceil(LANES_PER_GPU / self.seeds)))

"""Untried configs to choose among, each with its size and its place in the space as numbers."""

import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ablation.search.enumeration import random_value
from ablation.spec.config import Config, Network
from ablation.spec.domains import Choices, Domain
from ablation.spec.space import Point, Space

_AT_FIRST = 200
_DRAWN_EACH_TIME = 8
_BRED_EACH_TIME = 16
_AWAITED_PER_REST = 32
_KEPT = 1500
_STEP = 0.15  # of a range


class Candidate(NamedTuple):
    point: Point
    config: Config
    size: float  # the logarithm of its parameter count
    features: list[float]


class Candidates:
    """A pool that grows a little for each proposal, since counting parameters takes milliseconds."""

    def __init__(
        self,
        space: Space,
        count_parameters: Callable[[Network], int],
        is_wanted: Callable[[Config], bool],
        generator: random.Random,
    ) -> None:
        self._space, self._count_parameters, self._is_wanted = space, count_parameters, is_wanted
        self._random = generator
        self.dimensions = {
            key: each for key, each in space.dimensions.items() if each.ends[0] != each.ends[1]
        }
        self._pool: dict[str, Candidate] = {}
        self._to_draw, self._rests = _AT_FIRST, 0

    def _describe(self, given: Point) -> Candidate:
        """Dimensions that the config needs and `given` lacks are drawn."""
        point: Point = {}

        def pick(key: str) -> Any:
            if key not in self.dimensions:
                return self._space.dimensions[key].values[0]
            point[key] = given[key] if key in given else random_value(self.dimensions[key], self._random)
            return point[key]

        config = self._space.draw(pick)
        features = [
            number for key, each in self.dimensions.items() for number in _encoded(each, point.get(key))
        ]
        return Candidate(point, config, math.log(self._count_parameters(config.network)), features)

    def around(self, parents: Sequence[Point], awaited: int = 0) -> list[Candidate]:
        """The pool, with more random configs and more neighbours of these points.

        With many results `awaited`, proposals come fast and the points barely change between them.
        """
        self._rests -= 1
        if self._rests >= 0 and self._pool:
            return list(self._pool.values())
        self._rests = awaited // _AWAITED_PER_REST
        drawn: list[Point] = [{}] * self._to_draw
        self._to_draw = _DRAWN_EACH_TIME
        bred = [self._changed(self._random.choice(parents)) for _ in range(_BRED_EACH_TIME if parents else 0)]
        for candidate in map(self._describe, (*drawn, *bred)):
            if self._is_wanted(candidate.config):
                self._pool.setdefault(candidate.config.identity, candidate)
        for identity in list(itertools.islice(self._pool, max(len(self._pool) - _KEPT, 0))):
            del self._pool[identity]
        return list(self._pool.values())

    def take(self, point: Point) -> Candidate:
        """Describes a point that has become a trial, and so is no longer on offer."""
        taken = self._describe(point)
        self._pool.pop(taken.config.identity, None)
        return taken

    def _changed(self, point: Point) -> Point:
        keys = self._random.sample(list(point), min(self._random.choice((1, 1, 2, 3)), len(point)))
        return point | {key: self._near(self.dimensions[key], point[key]) for key in keys}

    def _near(self, domain: Domain, value: Any) -> Any:
        if isinstance(domain, Choices):
            return self._random.choice([each for each in domain.values if each != value])
        place = _place(domain, value) + self._random.gauss(0, _STEP)
        low, high = domain.low, domain.high
        moved = low * (high / low) ** place if domain.log else low + (high - low) * place
        if domain.step and domain.snap(moved) == value:  # or a short range would seldom move
            moved = value + math.copysign(domain.step, moved - value)
        return domain.snap(min(max(moved, low), high))


def _encoded(domain: Domain, value: Any) -> list[float]:
    """`value` is None where the config does not use the dimension."""
    if isinstance(domain, Choices) and len(domain.values) > 2 and isinstance(domain.values[0], str):
        return [(value == each) / math.sqrt(2) for each in domain.values]
    return [0.5 if value is None else _place(domain, value)]


def _place(domain: Domain, value: Any) -> float:
    """From 0 to 1."""
    if isinstance(domain, Choices):
        return sorted(domain.values).index(value) / (len(domain.values) - 1)
    if domain.log:
        return math.log(value / domain.low) / math.log(domain.high / domain.low)
    return float((value - domain.low) / (domain.high - domain.low))

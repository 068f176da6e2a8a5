"""Walks a space without a sampler: for a grid, and for when a sampler only repeats itself."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

from ablation.spec import census
from ablation.spec.config import Config
from ablation.spec.domains import Choices, Domain
from ablation.spec.keys import FAMILY
from ablation.spec.space import Space

_NETWORKS_AT_A_TIME = 1000  # a space may hold more than could be listed


def random_value(domain: Domain, generator: random.Random) -> Any:
    if isinstance(domain, Choices) or not (domain.continuous or domain.log):
        return generator.choice(domain.values)
    if domain.log:
        return domain.snap(math.exp(generator.uniform(math.log(domain.low), math.log(domain.high))))
    return domain.snap(generator.uniform(domain.low, domain.high))


def every_config(space: Space, fits: census.Fits, shuffler: random.Random | None = None) -> Iterator[Config]:
    """Each distinct config whose network fits, once."""

    def arrange(values: Sequence[Any]) -> Sequence[Any]:
        return shuffler.sample(values, len(values)) if shuffler else values

    for family in arrange(space.domains[FAMILY].values):
        networks = census.networks(space, family, fits, arrange)
        while some := arrange(list(itertools.islice(networks, _NETWORKS_AT_A_TIME))):
            for train in census.trainings(space, family, arrange):
                yield from (Config(network, train, model) for model, network in some)

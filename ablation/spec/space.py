"""The configs that a study allows."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from ablation.spec import keys
from ablation.spec.config import ALL_RELU, Activation, Config, Network, Settings
from ablation.spec.domains import Choices, Domain, Range
from ablation.spec.families import ForeignLayout, Layout, is_foreign, layout_of
from ablation.spec.keys import FAMILY, KIND, OPTIMIZER, ORDER, ORDERS, POLYNOMIAL_KINDS, SITES, as_fields
from ablation.spec.settings import DEFAULTS, ActivationSettings, ModelSettings, TrainSettings
from ablation.spec.sites import orders_at, select_sites, site_words

# A point names a value for each dimension. It differs from settings under `sites: any` and `orders: any`,
# where each site has a dimension of its own.
Point = dict[str, Any]
FindSites = Callable[[ForeignLayout], Iterable[str]]

BASELINES = ("relu", "original")  # the kinds that take no sites
_MAX_CORNERS = 16


class OutsideSpace(Exception):
    """Holds the key whose value the space does not allow."""


class Space:
    def __init__(self, given: Mapping[str, Domain], find_sites: FindSites | None = None) -> None:
        """Without `find_sites`, a foreign model has the sites that `given` names, as stored settings do."""
        self._find_sites = find_sites
        # A key that is missing here follows the config's family and optimiser.
        self.domains: dict[str, Domain] = {
            key: given.get(key, Choices((default,)))
            for key, default in DEFAULTS.items()
            if key in given or key not in keys.OPEN_KEYS
        }
        self.domains |= {key: domain for key, domain in given.items() if keys.is_argument(key)}
        self.any_sites = "any" in self.domains[SITES]
        self.any_orders = "any" in self.domains.get(ORDERS, ())

    def domain(self, key: str, family: str, optimizer: str = "adamw") -> Domain:
        return self.domains.get(key) or Choices((keys.default_of(key, family, optimizer),))

    def model_keys(self, family: str) -> tuple[str, ...]:
        """Besides the family."""
        return (
            tuple(filter(keys.is_argument, self.domains)) if is_foreign(family) else keys.model_keys(family)
        )

    def layout(self, model: ModelSettings) -> Layout | ForeignLayout:
        if not is_foreign(model.family):
            return layout_of(model)
        layout = ForeignLayout(model.family, model.args)
        named = (word for word in site_words(self.domains[SITES].values[0]) if ":" in word)
        return replace(layout, sites=tuple(self._find_sites(layout) if self._find_sites else named))

    def corners(self, family: str) -> list[Layout | ForeignLayout]:
        """Layouts at the ends of the family's settings, the highest first."""
        domains = {key: self.domain(key, family) for key in self.model_keys(family)}
        chosen = [[domain.ends[end] for domain in domains.values()] for end in (1, 0)]
        if is_foreign(family):  # whose arguments may do anything
            values = (each.values if isinstance(each, Choices) else each.ends for each in domains.values())
            chosen += map(list, itertools.islice(itertools.product(*values), _MAX_CORNERS))
        fields = (as_fields(dict(zip(domains, each, strict=True))) for each in chosen)
        return list(dict.fromkeys(self.layout(ModelSettings(family=family, **each)) for each in fields))

    @cached_property
    def sites(self) -> tuple[str, ...]:
        """Every site that some config has."""
        layouts = (layout for family in self.domains[FAMILY].values for layout in self.corners(family))
        return tuple(dict.fromkeys(site for layout in layouts for site in layout.sites))

    @cached_property
    def dimensions(self) -> dict[str, Domain]:
        """Every dimension that some config uses, fixed ones too."""
        used, kinds = {FAMILY, KIND, OPTIMIZER}, {*self.domains[KIND].values} - {*BASELINES}
        for family, optimizer in itertools.product(
            self.domains[FAMILY].values, self.domains[OPTIMIZER].values
        ):
            used.update(self.model_keys(family), keys.train_keys(family, optimizer))
        used.update(*(keys.activation_keys(kind, self.sites) for kind in kinds))
        by_site: dict[str, Domain] = {}
        if kinds and self.any_sites:
            by_site |= {f"{SITES}.{site}": Choices((False, True)) for site in self.sites}
        elif kinds:
            used.add(SITES)
        if kinds & {*POLYNOMIAL_KINDS} and self.any_orders:
            by_site |= {f"{ORDER}.{site}": self.domains[ORDER] for site in self.sites}
        elif kinds & {*POLYNOMIAL_KINDS}:
            used |= {ORDER, ORDERS}
        return {key: domain for key, domain in self.domains.items() if key in used} | by_site

    @property
    def searched(self) -> list[str]:
        """The settings that the file lets differ between configs."""
        return [
            key for key, each in self.domains.items() if each.ends[0] != each.ends[1] or "any" in each.ends
        ]

    def draw(self, pick: Callable[[str], Any]) -> Config:
        """Builds a config, asking `pick` only for the dimensions that do something in it."""
        family = pick(FAMILY)

        def values(wanted: Iterable[str], optimizer: str = "adamw") -> dict[str, Any]:
            return as_fields({key: self._value(key, pick, family, optimizer) for key in wanted})

        model = ModelSettings(family=family, **values(self.model_keys(family)))
        layout, kind = self.layout(model), pick(KIND)
        activation = ALL_RELU if kind == "relu" and is_foreign(family) else None
        if kind not in BASELINES and (sites := self._draw_sites(layout, pick)):
            orders: tuple[int, ...] = ()
            if kind in POLYNOMIAL_KINDS and self.any_orders:
                orders = tuple(pick(f"{ORDER}.{site}") for site in sites)
            elif kind in POLYNOMIAL_KINDS:
                orders = orders_at(sites, *values([ORDER, ORDERS]).values())
            options = ActivationSettings(kind=kind, **values(keys.activation_keys(kind, sites)))
            activation = Activation(sites, orders, options)
        optimizer = pick(OPTIMIZER)
        train = TrainSettings(optimizer=optimizer, **values(keys.train_keys(family, optimizer), optimizer))
        return Config(Network(layout, activation), train, model)

    def _value(self, key: str, pick: Callable[[str], Any], family: str, optimizer: str) -> Any:
        if (domain := self.domains.get(key)) is None:
            return keys.default_of(key, family, optimizer)
        return domain.snap(pick(key)) if isinstance(domain, Range) else pick(key)

    def _draw_sites(self, layout: Layout | ForeignLayout, pick: Callable[[str], Any]) -> tuple[str, ...]:
        if self.any_sites:
            return tuple(site for site in layout.sites if site in self.sites and pick(f"{SITES}.{site}"))
        return select_sites(pick(SITES), layout.sites)

    def changed(self, changes: Settings) -> Space:
        return Space(
            self.domains | {key: Choices((value,)) for key, value in changes.items()}, self._find_sites
        )

    def config_with(self, changes: Settings) -> Config:
        """The first config of the space with these changes, whether or not the space allows them."""
        space = self.changed(changes)
        return space.draw(lambda key: space.dimensions[key].values[0])

    def locate(self, settings: Settings) -> Point:
        """The point from which `draw` rebuilds the config of these settings. Raises OutsideSpace."""
        wanted, point = config_of(settings), {}
        stated = wanted.spelled_out

        @cache
        def answers() -> Point:
            """Not before the model is known to be in the space, since this builds a foreign one."""
            return stated | self._placement(Network(self.layout(wanted.model), wanted.network.activation))

        def pick(key: str) -> Any:
            point[key] = (stated if key.startswith("model.") else answers()).get(key)
            if point[key] not in self.dimensions[key]:
                raise OutsideSpace(key)
            return point[key]

        if (found := self.draw(pick)).identity != wanted.identity:
            raise OutsideSpace(
                next(key for key, value in stated.items() if value != found.spelled_out.get(key))
            )
        return point

    def _placement(self, network: Network) -> Point:
        """The dimensions that settings do not state as the file does."""
        activation, kinds = network.activation, self.domains[KIND].values
        untouched = ("original",) if is_foreign(network.layout.family) else BASELINES
        if activation == ALL_RELU:
            return {}
        if activation is None and (same_kinds := [kind for kind in untouched if kind in kinds]):
            return {KIND: same_kinds[0]}
        sites, orders = (activation.sites, activation.orders) if activation else ((), ())
        point: Point = {} if activation else {KIND: max(kinds, key="relu".__ne__)}  # with no site selected
        point |= {f"{SITES}.{site}": site in sites for site in network.layout.sites}
        if not self.any_sites:
            same = [e for e in self.domains[SITES].values if select_sites(e, network.layout.sites) == sites]
            if not same:
                raise OutsideSpace(SITES if sites else KIND)
            point[SITES] = same[0]
        if orders and self.any_orders:
            if not all(order in self.domains[ORDER] for order in orders):
                raise OutsideSpace(ORDER)
            point |= {f"{ORDER}.{site}": order for site, order in zip(sites, orders, strict=True)}
        elif orders:
            if not (way := self.order_choices(sites).get(orders)):
                raise OutsideSpace(ORDERS if len({*orders}) > 1 else ORDER)
            point[ORDER], point[ORDERS] = way
        return point

    def order_choices(self, sites: tuple[str, ...]) -> dict[tuple[int, ...], tuple[int, str | None]]:
        """Each distinct set of orders at these sites, with an `order` and `orders` that give it."""
        exceptions = self.domains[ORDERS].values if ORDERS in self.domains else (None,)
        found: dict[tuple[int, ...], tuple[int, str | None]] = {}
        for way in itertools.product(self.domains[ORDER].values, exceptions):
            found.setdefault(orders_at(sites, *way), way)
        return found


def fixed(settings: Settings) -> dict[str, Domain]:
    """Domains that allow these settings alone."""
    return {key: Choices((value,)) for key, value in settings.items() if value is not None}


def config_of(settings: Settings) -> Config:
    return Space(fixed(settings)).config_with({})

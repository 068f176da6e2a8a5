"""All the configs of a space: how many there are, the extremes, and each one that fits a limit."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ablation.spec import keys
from ablation.spec.config import ALL_RELU, Activation, Network
from ablation.spec.families import ForeignLayout, Layout, is_foreign, layout_of
from ablation.spec.keys import DENSE, FAMILY, KIND, OPTIMIZER, ORDER, POLYNOMIAL_KINDS, SITES, as_fields
from ablation.spec.settings import ActivationSettings, ModelSettings, TrainSettings
from ablation.spec.sites import select_sites
from ablation.spec.space import BASELINES, Space

MAX_COUNTED_MODELS = 200_000
MAX_COUNTED_FOREIGN_MODELS = 100  # each is built and traced
_MAX_SITE_CLASSES = 12

Fits = Callable[[Network], bool]
Arrange = Callable[[Sequence[Any]], Sequence[Any]]  # puts a setting's values in the order to try them
Sites = tuple[str, ...]
AnyLayout = Layout | ForeignLayout


def count_configs(space: Space, enough: float = math.inf) -> int | None:
    """None if a continuous range is searched, or if there are too many to count quickly.

    It may also give up once they are more than `enough`.
    """
    if any(domain.continuous for domain in space.dimensions.values()):
        return None
    total = 0
    for family in space.domains[FAMILY].values:
        limit = MAX_COUNTED_FOREIGN_MODELS if is_foreign(family) else MAX_COUNTED_MODELS
        if _product_size(space, space.model_keys(family), family) > limit:
            return None
        trainings = sum(
            _product_size(space, keys.train_keys(family, optimizer), family)
            for optimizer in space.domains[OPTIMIZER].values
        )
        layouts = set()
        for _, layout in _models(space, family, None, list):
            layouts.add(layout)
            if len(layouts) * trainings > enough:
                return None
        for sites, count in Counter(layout.sites for layout in layouts).items():
            activations = [_count_activations(space, kind, sites) for kind in _kinds(space)]
            if None in activations:
                return None
            total += (
                count * trainings * (len(_baselines(space, family, sites)) + sum(filter(None, activations)))
            )
    return total


def extreme_networks(space: Space) -> Iterator[Network]:
    """A few networks, among which are the smallest and the largest."""
    for family in space.domains[FAMILY].values:
        for layout in space.corners(family) if is_foreign(family) else _extreme_layouts(space, family):
            yield from (Network(layout, each) for each in _baselines(space, family, layout.sites))
            for kind in _kinds(space):
                for sites in (
                    filter(None, [layout.sites]) if space.any_sites else _listed(space, layout.sites)
                ):
                    for orders in _extreme_orders(space, kind, sites):
                        yield from _at_ends(space, layout, kind, sites, orders)


def _extreme_layouts(space: Space, family: str) -> Iterator[Layout]:
    for end in (0, 1):
        sizes = {key: space.domain(key, family).ends[end] for key in keys.model_keys(family)}
        # A narrow dense layer can be smaller than none.
        denses = sorted(space.domain(DENSE, family).values) if DENSE in sizes else [None]
        for dense in {*denses[:2], denses[-1]}:
            yield layout_of(ModelSettings(family=family, **as_fields(sizes | {DENSE: dense})))


def networks(
    space: Space, family: str, fits: Fits, arrange: Arrange
) -> Iterator[tuple[ModelSettings, Network]]:
    """Each distinct network that fits. More width, depth, sites or order never make a network fit."""
    seen: set[AnyLayout] = set()
    for model, layout in _models(space, family, fits, arrange):
        if layout in seen:
            continue
        seen.add(layout)
        yield from ((model, Network(layout, each)) for each in _baselines(space, family, layout.sites))
        for kind in _kinds(space):
            for sites, orders in _placements(space, layout, kind, fits):
                for chosen in _product(space, keys.activation_keys(kind, sites), arrange, family):
                    options = ActivationSettings(kind=kind, **chosen)
                    if fits(network := Network(layout, Activation(sites, orders, options))):
                        yield model, network


def trainings(space: Space, family: str, arrange: Arrange) -> Iterator[TrainSettings]:
    for optimizer in arrange(space.domains[OPTIMIZER].values):
        for chosen in _product(space, keys.train_keys(family, optimizer), arrange, family, optimizer):
            yield TrainSettings(optimizer=optimizer, **chosen)


def _product(
    space: Space, wanted: Sequence[str], arrange: Arrange, *context: str
) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*(arrange(space.domain(key, *context).values) for key in wanted)):
        yield as_fields(dict(zip(wanted, values, strict=True)))


def _product_size(space: Space, wanted: Sequence[str], family: str) -> int:
    return math.prod(len(space.domain(key, family).values) for key in wanted)


def _pruned(
    choices: Sequence[Sequence[Any]], fits: Callable[[tuple[Any, ...]], bool]
) -> Iterator[tuple[Any, ...]]:
    """The product, without the branches that do not fit even with the least of each later choice."""
    least = [min(each) for each in choices]

    def below(chosen: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
        if len(chosen) == len(choices):
            yield chosen
            return
        too_large = math.inf
        for value in choices[len(chosen)]:
            if value < too_large and fits((*chosen, value, *least[len(chosen) + 1 :])):
                yield from below((*chosen, value))
            elif value:  # 0 takes a layer away, which may make a network larger
                too_large = min(too_large, value)

    return below(())


def _models(
    space: Space, family: str, fits: Fits | None, arrange: Arrange
) -> Iterator[tuple[ModelSettings, AnyLayout]]:
    if is_foreign(family):  # nothing can be pruned, since a larger argument may make it smaller
        every = _product(space, space.model_keys(family), arrange, family)
        models = (ModelSettings(family=family, **fields) for fields in every)
        laid_out = ((each, space.layout(each)) for each in models)
        return (each for each in laid_out if not fits or fits(Network(each[1], None)))
    values = {key: space.domain(key, family).values for key in keys.model_keys(family)}
    # `dense` goes first, since its least value need not give the smallest network.
    varied = sorted((key for key in values if len(values[key]) > 1), key=lambda key: key != DENSE)
    usual, names = as_fields({key: each[0] for key, each in values.items()}), list(map(keys.field_of, varied))

    def model(chosen: tuple[Any, ...]) -> tuple[ModelSettings, Layout]:
        settings = ModelSettings(family=family, **usual | dict(zip(names, chosen, strict=True)))
        return settings, layout_of(settings)

    choices = [arrange(values[key]) for key in varied]
    if not fits:
        return map(model, itertools.product(*choices))
    found = map(model, _pruned(choices, lambda chosen: fits(Network(model(chosen)[1], None))))
    return found if varied else (each for each in found if fits(Network(each[1], None)))


def _placements(
    space: Space, layout: AnyLayout, kind: str, fits: Fits
) -> Iterator[tuple[Sites, tuple[int, ...]]]:
    """The sites and orders at which this kind may fit."""

    def may_fit(sites: Sites, *orders: tuple[int, ...]) -> bool:
        return any(fits(each) for one in orders for each in _at_ends(space, layout, kind, sites, one))

    def selected(flags: tuple[bool, ...]) -> Sites:
        return tuple(itertools.compress(layout.sites, flags))

    def subset_fits(flags: tuple[bool, ...]) -> bool:
        return not any(flags) or may_fit(selected(flags), *_extreme_orders(space, kind, selected(flags)))

    subsets = filter(None, map(selected, _pruned([(False, True)] * len(layout.sites), subset_fits)))
    for sites in subsets if space.any_sites else _listed(space, layout.sites):
        if _draws_each_order(space, kind):
            choices = [space.domains[ORDER].values] * len(sites)
            every = _pruned(choices, lambda orders, sites=sites: may_fit(sites, orders))  # type: ignore[misc]
        else:
            every = iter(_extreme_orders(space, kind, sites))
        yield from ((sites, orders) for orders in every)


def _extreme_orders(space: Space, kind: str, sites: Sites) -> list[tuple[int, ...]]:
    """All of them, unless each site draws its own."""
    if _draws_each_order(space, kind):
        return [(order,) * len(sites) for order in space.domains[ORDER].ends]
    return list(space.order_choices(sites)) if kind in POLYNOMIAL_KINDS else [()]


def _at_ends(
    space: Space, layout: AnyLayout, kind: Any, sites: Sites, orders: tuple[int, ...]
) -> Iterator[Network]:
    """At both ends of each option that changes the size."""
    sizing = ("activation.constant_term", "activation.kernel", "activation.dense_form")
    wanted = [key for key in keys.activation_keys(kind, sites) if key in sizing]
    for chosen in _product(space, wanted, lambda values: sorted({min(values), max(values)}), layout.family):
        yield Network(layout, Activation(sites, orders, ActivationSettings(kind=kind, **chosen)))


def _count_activations(space: Space, kind: str, sites: Sites) -> int | None:
    each_site = len(space.domains[ORDER].values) if _draws_each_order(space, kind) else 1

    def orders(at: Sites) -> list[tuple[int, ...]]:
        return [()] if _draws_each_order(space, kind) else _extreme_orders(space, kind, at)

    def variants(at: Sites) -> int:
        options = (len(space.domains[key].values) for key in keys.activation_keys(kind, at))
        return math.prod(options) * len(orders(at))

    if not space.any_sites:
        return sum(each_site ** len(at) * variants(at) for at in _listed(space, sites))
    # Sites that every setting treats alike are counted together, since their subsets are too many to list.
    alike: dict[Any, list[str]] = defaultdict(list)
    for index, site in enumerate(sites):
        alike[keys.site_group(site), *(each[index : index + 1] for each in orders(sites))].append(site)
    if len(alike) > _MAX_SITE_CLASSES:
        return None
    return sum(
        math.prod((1 + each_site) ** len(group) - 1 for group in groups)
        * variants(tuple(group[0] for group in groups))
        for size in range(1, len(alike) + 1)
        for groups in itertools.combinations(alike.values(), size)
    )


def _draws_each_order(space: Space, kind: str) -> bool:
    return space.any_orders and kind in POLYNOMIAL_KINDS


def _kinds(space: Space) -> list[Any]:
    return [kind for kind in space.domains[KIND].values if kind not in BASELINES]


def _listed(space: Space, sites: Sites) -> list[Sites]:
    """The distinct, non-empty selections that the file lists."""
    return list(
        dict.fromkeys(filter(None, (select_sites(each, sites) for each in space.domains[SITES].values)))
    )


def _baselines(space: Space, family: str, sites: Sites) -> list[Activation | None]:
    """The model as it is written, and a foreign one with ReLU throughout, where the space allows them."""
    kinds, has_relu = space.domains[KIND], "relu" in space.domains[KIND]
    selects_nothing = _kinds(space) and any(
        not select_sites(each, sites) for each in space.domains[SITES].values
    )
    as_written = "original" in kinds or selects_nothing or (has_relu and not is_foreign(family))
    return [*[None] * bool(as_written), *[ALL_RELU] * (has_relu and is_foreign(family))]

"""Whether settings that are each valid also suit one another and the data."""

from collections.abc import Collection, Iterator

from ablation.errors import suggest
from ablation.spec import keys, own_code
from ablation.spec.families import family_of, is_foreign
from ablation.spec.keys import FAMILY, KIND, ORDERS, SITES
from ablation.spec.shape import DataShape
from ablation.spec.sites import GROUPS, names_site, select_sites, site_words
from ablation.spec.space import BASELINES, Space

Misfit = tuple[str, str]  # a key, and what is wrong with it


def misfits(space: Space, shape: DataShape, written: Collection[str]) -> Iterator[Misfit]:
    """Only the `written` keys must apply, since an arm may leave behind what its reference needs."""
    families = space.domains[FAMILY].values
    for family in families:
        yield from _of_family(space, shape, family)
    for key in written:
        if not any(keys.has_setting(family, key) for family in families):
            hint = "; its own arguments go under model.args" if any(map(is_foreign, families)) else ""
            yield key, f"is no setting of {' or '.join(map(own_code.short_name, families))}{hint}"
    if not space.sites and {*space.domains[KIND].values} - {"original"}:
        yield FAMILY, "has no activation that could be replaced; only activation.kind: original can train it"
    for key in (SITES, ORDERS):
        if key in written and space.domains[key].values != ("any",):
            yield from ((key, problem) for problem in unknown_sites(space.domains[key].values, space.sites))
    if SITES in written and not space.any_sites and {*space.domains[KIND].values} - {*BASELINES}:
        yield from (
            (SITES, problem) for problem in find_empty_selections(space.domains[SITES].values, space.sites)
        )
    if (crop := space.domains["train.crop"].ends[1]) >= min(shape.height, shape.width):
        yield "train.crop", f"is {crop}, which could shift a {shape.height}x{shape.width} image out of sight"


def _of_family(space: Space, shape: DataShape, family: str) -> Iterator[Misfit]:
    task, side = family_of(family).task, family_of(family).min_side
    if task and (task == "classify") != bool(shape.classes):
        yield FAMILY, f"is {family}, which needs task: {task}"
    if min(shape.height, shape.width) < side:
        yield (
            "data.source",
            f"holds {shape.height}x{shape.width} images, and {family} needs at least {side}x{side}",
        )
    if True in space.domain("model.batch_norm", family) and 1 in space.domains["train.batch_size"]:
        yield "train.batch_size", "must be above 1 with model.batch_norm, which compares a batch's images"


def unknown_sites(expressions: Collection[str], sites: Collection[str]) -> Iterator[str]:
    known = (*sites, *GROUPS)
    for word in (word for expression in expressions for word in site_words(expression)):
        if word == "any":
            yield "is any, which searches every site, so it must stand alone"
        elif word not in known and not any(names_site(word, site) for site in sites):
            yield f"names {word!r}, which is no site of this model; {suggest(word, known)}"


def find_empty_selections(expressions: Collection[str], sites: Collection[str]) -> Iterator[str]:
    """A group such as `conv` is a valid name even in a model that has no such site."""
    for expression in expressions:
        if sites and expression != "none" and not select_sites(expression, sites):
            yield f"is {expression!r}, which selects no site of this model; its sites are {', '.join(sites)}"

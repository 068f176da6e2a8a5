"""The questions that an ablation's arms can answer, each as weights on their configs."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ablation.analysis.labels import changes_label
from ablation.spec.config import ArmEntry, Settings
from ablation.spec.keys import SITES
from ablation.spec.space import Space, config_of, fixed

Contrasts = dict[str, dict[str, float]]


def _summed(terms: Iterable[tuple[str, float]]) -> dict[str, float]:
    weights: dict[str, float] = defaultdict(float)
    for config, weight in terms:
        weights[config] += weight
    return dict(weights)


def against_reference(arms: Sequence[ArmEntry]) -> Contrasts:
    return {arm["name"]: _summed([(arm["config"], 1), (arms[0]["config"], -1)]) for arm in arms[1:]}


def factorial(arms: Sequence[ArmEntry]) -> Contrasts:
    """Main effects and interactions of two settings, each averaged over the levels of the other settings.

    A main effect is a level less the reference's. An interaction is what two changes add beyond their sum.
    """
    cells = [(arm["config"], arm["levels"]) for arm in arms if arm["levels"]]
    usual = arms[0]["levels"] or {}
    others = {key: list(dict.fromkeys(levels[key] for _, levels in cells))[1:] for key in usual}
    found = {}
    for keys in (*itertools.combinations(usual, 1), *itertools.combinations(usual, 2)):
        for values in itertools.product(*(others[key] for key in keys)):
            changes = dict(zip(keys, values, strict=True))
            signs = [
                (
                    config,
                    math.prod((levels[key] == changes[key]) - (levels[key] == usual[key]) for key in keys),
                )
                for config, levels in cells
            ]
            used = [(config, sign) for config, sign in signs if sign]
            name = changes_label(changes, " x ")
            found[name] = _summed((config, sign * 2 ** len(keys) / len(used)) for config, sign in used)
    return found


def _extends(settings: Settings, smaller: Settings) -> bool:
    """Whether it is the same config with further sites."""
    sites = smaller[SITES] or "none"
    narrowed = Space(fixed(settings)).config_with({SITES: sites})
    return (
        len(settings[SITES] or "") > len(smaller[SITES] or "")
        and narrowed.identity == config_of(smaller).identity
    )


def shapley(arms: Sequence[ArmEntry]) -> Contrasts:
    """Each site's gain, averaged over every order of adding the sites. Empty unless all subsets were run."""
    # The reference may be ReLU, or lack the sites that some settings need.
    model = arms[0]["settings"]
    for arm in arms[1:]:
        if _extends(arm["settings"], model):
            model = arm["settings"]

    space = Space(fixed(model))

    def differs_only_in_sites(arm: ArmEntry) -> bool:
        subset = space.config_with({SITES: arm["settings"][SITES] or "none"})
        return subset.identity == config_of(arm["settings"]).identity

    def sites_of(arm: ArmEntry) -> tuple[str, ...]:
        return tuple(filter(None, (arm["settings"][SITES] or "").split("+")))

    alike = list(filter(differs_only_in_sites, arms))
    configs = {frozenset(sites_of(arm)): arm["config"] for arm in alike}
    for sites in sorted(map(sites_of, alike), key=len, reverse=True):
        subsets = [subset for subset in configs if subset <= set(sites)]
        if len(sites) > 1 and len(subsets) == 2 ** len(sites):
            return {
                site: _summed(
                    (configs[subset], sign / (len(sites) * math.comb(len(sites) - 1, len(subset - {site}))))
                    for subset in subsets
                    for sign in [1 if site in subset else -1]
                )
                for site in sites
            }
    return {}

"""What `conv1+dense`, `layer1.*` and `conv1=2+dense=6` say about a model's sites.

In a model from elsewhere, a site is called by its group and its path: `conv:layer1.0.relu`.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ablation.spec.keys import site_group

GROUPS = ("all", "conv", "dense", "none")


def site_words(expression: str) -> list[str]:
    return [word.partition("=")[0].strip() for word in expression.split("+")]


def names_site(word: str, site: str) -> bool:
    if word in GROUPS:
        return word in ("all", site_group(site))
    path = site.rpartition(":")[2]
    return fnmatchcase(site, word) or fnmatchcase(path, word) or path.startswith(f"{word}.")


def select_sites(expression: str, sites: Iterable[str]) -> tuple[str, ...]:
    """In the model's order."""
    words = {*site_words(expression)}
    wider = [word for word in words if ":" not in word or {*"*?["} & {*word}]
    return tuple(site for site in sites if site in words or any(names_site(word, site) for word in wider))


def orders_at(sites: Iterable[str], order: int, exceptions: str | None) -> tuple[int, ...]:
    """A site's own name counts first, then patterns, then its group."""
    named = dict(each.split("=") for each in (exceptions or "").split("+") if each)
    words = sorted(named, key=lambda word: (word == "all", word in GROUPS, "*" in word, -len(word)))
    return tuple(
        next((int(named[word]) for word in words if names_site(word, site)), order) for site in sites
    )


def in_model_order(sites: Iterable[str]) -> list[str]:
    """Those of a model from elsewhere stay in the order given."""
    return sorted(
        sites, key=lambda site: ("", 0, "") if ":" in site else (site.partition("_")[0], len(site), site)
    )

"""The arms of an ablation."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ablation.analysis.labels import changes_label
from ablation.search import controls
from ablation.spec.ablate import Ablate
from ablation.spec.checks import misfits, unknown_sites
from ablation.spec.config import Config, Network, Settings
from ablation.spec.document import Document
from ablation.spec.families import Layout
from ablation.spec.keys import DEPTH, KIND, ORDERS, SITES, WIDTH
from ablation.spec.settings import MAX_ARMS, MAX_DEPTH, MAX_PARAMETERS
from ablation.spec.shape import DataShape
from ablation.spec.sites import select_sites
from ablation.spec.space import Space

REFERENCE = "reference"


@dataclass(frozen=True)
class Arm:
    name: str
    config: Config
    levels: Settings | None = None  # of a cell in a factorial
    note: str = ""
    rate_at_edge: bool = False


class Designer:
    """`space` holds the reference alone."""

    def __init__(
        self,
        ablate: Ablate,
        space: Space,
        shape: DataShape,
        count_parameters: Callable[[Network], int],
        document: Document,
    ) -> None:
        self._ablate, self._space, self._count, self._document = ablate, space, count_parameters, document
        self._shape, self._reference = shape, space.config_with({})

    def arms(self) -> list[Arm]:
        """The reference comes first."""
        arms = [*self._varied(), *self._left_out(), *self._controls()]
        self._check_count(len(arms) + len(self._ablate.arms))
        for name, changes in self._ablate.arms.items():
            if name in {arm.name for arm in arms}:
                raise self._document.error(f"ablate.arms.{name}", "has the name of another arm")
            arms.append(self._arm(name, changes, f"ablate.arms.{name}"))
        if len(arms) == 1:
            raise self._document.error(
                "ablate", "has no arm but the reference; give vary, leave_out, controls or arms"
            )
        first_names: dict[str, str] = {}
        for index, arm in enumerate(arms):
            if (first := first_names.setdefault(arm.config.identity, arm.name)) != arm.name:
                arms[index] = replace(
                    arm, note="; ".join(filter(None, [arm.note, f"the same config as {first}"]))
                )
        return arms

    def _arm(self, name: str, changes: Settings, at: str) -> Arm:
        if changes.get(SITES) == "any":
            raise self._document.error(f"{at}.{SITES}", "takes any only on its own under ablate.vary")
        if changes.get(ORDERS) == "any":
            raise self._document.error(
                f"{at}.{ORDERS}", "cannot be any in an ablation; name each site's order"
            )
        for key, problem in misfits(self._space.changed(changes), self._shape, changes):
            raise self._document.error(f"{at}.{key}", problem)
        config = self._space.config_with(changes)
        if (size := self._count(config.network)) > MAX_PARAMETERS:
            raise self._document.error(
                at, f"gives {name} {size:,} parameters, and the limit is {MAX_PARAMETERS:,}"
            )
        return Arm(name, config)

    def _varied(self) -> list[Arm]:
        """With the reference."""
        levels = {key: self._levels(key) for key in self._ablate.vary}
        usual = {key: values[0] for key, values in levels.items()}
        if factorial := self._ablate.settings.design == "factorial":
            self._check_count(math.prod(map(len, levels.values())))
            cells = [dict(zip(levels, values, strict=True)) for values in itertools.product(*levels.values())]
        else:
            self._check_count(sum(map(len, levels.values())) - len(levels))
            cells = [usual, *(usual | {key: value} for key, values in levels.items() for value in values[1:])]
        arms = []
        for cell in cells:
            changes = {key: value for key, value in cell.items() if value != usual[key]}
            arm = self._arm(changes_label(changes) or REFERENCE, changes, "ablate.vary")
            arms.append(replace(arm, levels=cell if factorial else None))
        for key, values in levels.items():
            if len(values) == 1:
                raise self._document.error(f"ablate.vary.{key}", "has no value but the reference's")
            if key != ORDERS and all(arm.config.settings.get(key) is None for arm in arms):
                raise self._document.error(
                    f"ablate.vary.{key}", f"does nothing to a reference {self._lack(key)}"
                )
        return arms

    def _lack(self, key: str) -> str:
        if key.startswith("activation.") and not self._reference.network.activation:
            return "without activation networks"
        return "of this family, activation and optimiser"

    def _levels(self, key: str) -> list[Any]:
        """The reference's comes first."""
        given, stated = self._ablate.vary[key], self._space.domains.get(key)
        if not stated and key not in self._reference.spelled_out:
            raise self._document.error(f"ablate.vary.{key}", f"needs the reference's own value, under {key}")
        usual = stated.values[0] if stated else self._reference.spelled_out[key]
        if key != SITES:
            return list(dict.fromkeys([usual, *given]))
        sites = self._reference.network.layout.sites
        if given == ("any",):
            self._check_count(2 ** len(sites))
            subsets = (each for size in range(len(sites) + 1) for each in itertools.combinations(sites, size))
            given = tuple("+".join(subset) or "none" for subset in subsets)
        for problem in unknown_sites(given, sites):
            raise self._document.error(f"ablate.vary.{key}", problem)
        return [usual, *(each for each in given if select_sites(each, sites) != select_sites(usual, sites))]

    def _left_out(self) -> Iterator[Arm]:
        sites = self._reference_sites("leave_out") if self._ablate.settings.leave_out else ()
        for site in sites:
            others = "+".join(each for each in sites if each != site) or "none"
            arm = self._arm(f"without {site}", {SITES: others}, "ablate.leave_out")
            yield replace(arm, note=f"{'its own activation' if ':' in site else 'ReLU'} at {site}")

    def _controls(self) -> Iterator[Arm]:
        model, layout = self._reference.model, self._reference.network.layout
        if not isinstance(layout, Layout):
            if self._ablate.settings.controls:
                way_out = "name a larger one under ablate.arms, with model.args"
                raise self._document.error("ablate.controls", f"can grow only a built-in family; {way_out}")
            return
        depths = layout.depths

        def relu(width: float, added: int) -> Settings:
            # Stages with a depth of their own would not follow `depth`.
            own = [
                stage
                for stage in range(1, len(depths) + 1)
                if not model.depth or getattr(model, f"depth{stage}")
            ]
            grown = {f"{DEPTH}{stage}": depths[stage - 1] + added for stage in own}
            if len(own) < len(depths):
                grown[DEPTH] = (model.depth or 0) + added
            return {KIND: "relu", WIDTH: width, **(grown if added else {})}

        def size(width: float, added: int) -> int:
            return self._count(self._space.config_with(relu(width, added)).network)

        target, own_depth = self._count(self._reference.network), max(depths)
        for name in dict.fromkeys(self._ablate.settings.controls):
            self._reference_sites("controls")
            if name == "deeper" and own_depth == MAX_DEPTH:
                raise self._document.error(
                    "ablate.controls", f"cannot go deeper than {MAX_DEPTH}, as the reference is"
                )
            grow = controls.wider if name == "wider" else controls.deeper
            width, added = grow(size, target, model.width, own_depth)
            excess = size(width, added) / target - 1
            depth = "-".join(str(each + added) for each in (depths if len({*depths}) > 1 else depths[:1]))
            note = f"ReLU of width {width:g} and depth {depth}, {excess:+.1%} parameters"
            if abs(excess) > controls.TOLERANCE:
                note += f", since none is within {controls.TOLERANCE:.0%}"
            yield replace(self._arm(name, relu(width, added), "ablate.controls"), note=note)

    def _reference_sites(self, needed_by: str) -> tuple[str, ...]:
        if not (activation := self._reference.network.activation):
            raise self._document.error(f"ablate.{needed_by}", "needs a reference with activation networks")
        return activation.sites

    def _check_count(self, arms: int) -> None:
        if arms > MAX_ARMS:
            raise self._document.error("ablate", f"makes {arms:,} arms, and the limit is {MAX_ARMS:,}")

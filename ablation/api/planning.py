"""Checks a study against its data and model, and says what it would train."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ablation.api import DEFAULT_STORE, StrPath
from ablation.api.origins import inherited, start_configs
from ablation.api.starters import located
from ablation.api.training_check import check_training
from ablation.data.dataset import Dataset
from ablation.data.duplicates import describe_overlap
from ablation.data.loading import known_shape, load_dataset, resolve_source
from ablation.errors import BadInput, Note, suggest
from ablation.search.designs import Arm, Designer
from ablation.spec import own_code
from ablation.spec.ablate import Ablate
from ablation.spec.census import count_configs, extreme_networks
from ablation.spec.checks import misfits
from ablation.spec.config import Config, Network
from ablation.spec.document import Overrides, StudySource
from ablation.spec.families import ForeignLayout
from ablation.spec.keys import FAMILY, KIND, SITES
from ablation.spec.settings import DEFAULT_TRIALS, MAX_PARAMETERS, MAX_TRIALS
from ablation.spec.space import Space
from ablation.spec.study import Study, read_study

if TYPE_CHECKING:
    from ablation.store.record import Record


@dataclass(frozen=True)
class PlannedArm:
    arm: str
    parameters: int
    note: str


@dataclass(frozen=True)
class Plan:
    name: str
    data: str
    sites: tuple[str, ...]
    searched: dict[str, str]
    configs: int | None  # None if a continuous range is searched, or they are too many to count
    parameters: dict[str, int]  # min and max over the whole space
    max_parameters: int | None
    sampler: str  # or an ablation's design
    trials: int  # at most: configs over `max_parameters` may leave fewer
    seeds: int
    arms: tuple[PlannedArm, ...] = ()
    rates: tuple[float, ...] = ()  # that every arm tries first
    tuning_runs: int = 0
    hours: float | None = None


def plan(file: StudySource, overrides: Overrides = (), *, store: StrPath = DEFAULT_STORE) -> Plan:
    """Checks a study, given as for `run`. Trains and downloads nothing.

    It refuses what `run` would, which includes a change that the study in `store` does not allow.
    """
    checked = CheckedStudy(file, overrides, Path(store))
    check_training(checked)
    from ablation.store.location import check_writable, store_folder  # late, since it loads SQLAlchemy

    check_writable(store_folder(Path(store)))
    if record := _open_record(Path(store)):
        from ablation.api.retraining import check_stored_study

        check_stored_study(checked, record)
    return checked.plan


def with_resolved_source(study: Study) -> Study:
    data = resolve_source(study.settings.data, study.document.folder_of("data.source"))
    return replace(study, settings=study.settings.model_copy(update={"data": data}))


def reload_edited_modules(values: Iterable[Any]) -> None:
    """Forget what this process knows of the models among `values` if a module that they import was edited."""
    if (modules := own_code.list_external_imports(values)) and own_code.reload_edited_modules(modules):
        from ablation.nn.cost import clear_caches

        clear_caches()


def _open_record(store: Path | None) -> Record | None:
    """Return None, without loading pandas, if there is no record yet."""
    from ablation.store.location import open_database, store_folder

    if store is None or not open_database(store_folder(store), create=False).exists():
        return None
    from ablation.store.record import Record

    return Record(store)


def _find_stored_code(store: Path | None, name: str) -> own_code.Stored:
    record = _open_record(store)
    study = record and record.find(name)
    return study.description["code"] if study else {}


class CheckedStudy:
    """A study that can be run. Making one raises BadInput for whatever is wrong with it.

    `store` is None for a study that will run elsewhere.
    """

    def __init__(
        self, file: StudySource, overrides: Overrides, store: Path | None = Path(DEFAULT_STORE)
    ) -> None:
        study = with_resolved_source(read_study(located(file), overrides, partial(_find_stored_code, store)))
        store = store or Path(DEFAULT_STORE)
        self.settings, self.ablate, self.document = study.settings, study.ablate, study.document
        self._noted: set[str] = set()
        # The stored trials' configs in this space, by their stored identity.
        self.located_configs: dict[str, Config] = {}
        self.space = Space(inherited(study, store) | dict(study.given), self._find_sites)
        references: list[str] = []
        own_code.map_references(self.document.values, references.append)
        reload_edited_modules(
            [*references, *self.space.domains[FAMILY].values, *self.space.domains[KIND].values]
        )
        self.shape = known_shape(self.settings.data, self.settings.task) or self.dataset.shape
        for key, problem in misfits(self.space, self.shape, study.given):
            raise self.document.error(key, problem)
        self._check_own_kinds()
        self.arms: list[Arm] = []
        self.plan = self._search_plan()
        if self.ablate:
            self.arms = Designer(
                self.ablate, self.space, self.shape, self.count_parameters, self.document
            ).arms()
            self.plan = self._ablation_plan(self.ablate)
        self._check_published()
        self.starts = start_configs(study, self.space, self.shape, store)

    def _find_sites(self, layout: ForeignLayout) -> Iterable[str]:
        from ablation.nn.families.foreign import outline

        try:
            found = outline(layout, self.shape)
        except BadInput as error:
            raise self.document.error(FAMILY, f"cannot be used: {error}") from error.__cause__
        if found.missed and found.missed not in self._noted:
            self._noted.add(found.missed)
            Note.give(found.missed)
        return found.sites

    def _check_own_kinds(self) -> None:
        for kind in filter(own_code.is_reference, self.space.domains[KIND].values):
            from ablation.nn.cost import count_work

            try:
                with own_code.blamed(own_code.short_name(kind)):
                    count_work(
                        next(extreme_networks(self.space.changed({KIND: kind, SITES: "all"}))), self.shape
                    )
            except BadInput as error:
                raise self.document.error(KIND, f"cannot be used: {error}") from error.__cause__

    @cached_property
    def code_references(self) -> list[str]:
        """The models and activations of the space and the arms, among which are the user's own."""
        of_arms = (arm.config.settings[key] for arm in self.arms for key in (FAMILY, KIND))
        return [*self.space.domains[FAMILY].values, *self.space.domains[KIND].values, *of_arms]

    def _check_published(self) -> None:
        names = [arm.name for arm in self.arms]
        for name, figure in self.settings.published.items():
            if figure.arm and figure.arm not in names:
                way_out = suggest(figure.arm, names) if names else "a search has none"
                raise self.document.error(
                    f"published.{name}.arm", f"is {figure.arm}, which is no arm; {way_out}"
                )

    def _search_plan(self) -> Plan:
        enough = MAX_TRIALS if self.settings.search.sampler == "grid" else math.inf
        trials = self._budget(configs := count_configs(self.space, enough))
        return Plan(
            name=self.settings.name,
            data=f"{self.settings.data.source} ({self.shape})",
            sites=self.space.sites,
            searched={key: str(self.space.domains[key]) for key in self.space.searched},
            configs=configs,
            parameters=self._parameter_range(),
            max_parameters=self.settings.search.max_parameters,
            sampler=self.settings.search.sampler,
            trials=trials,
            seeds=self.settings.seeds,
            hours=self.settings.search.hours,
        )

    def _ablation_plan(self, ablate: Ablate) -> Plan:
        """The reference's plan, grown to all arms."""
        arms = tuple(
            PlannedArm(arm.name, self.count_parameters(arm.config.network), arm.note) for arm in self.arms
        )
        sizes, configs = [arm.parameters for arm in arms], len({arm.config.identity for arm in self.arms})
        rates = ablate.rates_around(self.arms[0].config.train.lr)
        return replace(
            self.plan,
            configs=configs,
            parameters={"min": min(sizes), "max": max(sizes)},
            sampler=ablate.settings.design,
            trials=configs,
            arms=arms,
            rates=rates,
            tuning_runs=configs * len(rates) * ablate.settings.tune_seeds,
        )

    def count_parameters(self, network: Network) -> int:
        from ablation.nn.cost import count_parameters  # late, so that most bad input is refused without torch

        return count_parameters(network, self.shape)

    @cached_property
    def dataset(self) -> Dataset:
        dataset = self.load_dataset()
        for sentence in describe_overlap(dataset.overlap, dataset.image_counts):
            Note.give(sentence)
        return dataset

    def load_dataset(self, group_copies: bool = True) -> Dataset:
        data, directory = self.settings.data, self.document.folder_of("data.source")
        try:
            return load_dataset(data, self.settings.task, directory, self.document.arrays, group_copies)
        except BadInput as error:
            raise self.document.error("data.source", str(error)) from None

    def _parameter_range(self) -> dict[str, int]:
        counts = [self.count_parameters(network) for network in extreme_networks(self.space)]
        smallest, largest, limit = min(counts), max(counts), self.settings.search.max_parameters
        if limit and smallest > limit:
            problem = f"is {limit:,}, but the smallest config has {smallest:,} parameters"
            raise self.document.error("search.max_parameters", problem)
        if not limit and largest > MAX_PARAMETERS:
            problem = f"reaches {largest:,} parameters, and the limit is {MAX_PARAMETERS:,}"
            raise self.document.error("model.width", f"{problem}; lower it or set search.max_parameters")
        return {"min": smallest, "max": largest}

    def _budget(self, configs: int | None) -> int:
        search = self.settings.search
        if search.sampler != "grid":
            return min(
                search.trials or (MAX_TRIALS if search.hours else DEFAULT_TRIALS), configs or MAX_TRIALS
            )
        for key in (key for key, domain in self.space.dimensions.items() if domain.continuous):
            raise self.document.error(key, "is continuous, and a grid needs a list or a step")
        if configs is None or configs > MAX_TRIALS:
            size = "too many configs to count" if configs is None else f"{configs:,} configs"
            problem = f"is a grid of {size}, and the limit is {MAX_TRIALS:,}"
            raise self.document.error("search.sampler", problem)
        return min(search.trials or configs, configs)

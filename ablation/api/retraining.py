"""Resumes a study whose stored runs would now give other results.

Old and new runs never share a study. The stored study is archived under another name, and starts again with
the same configs and with those runs that are still valid.
"""

import itertools
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from ablation.api.planning import CheckedStudy
from ablation.api.provenance import ProvenanceTracker
from ablation.api.resuming import (
    check_code,
    check_data,
    describe_edit,
    describe_study,
    describe_tuning,
    earlier_among,
    list_stored_trials,
    locate_trial,
)
from ablation.errors import BadInput, Note
from ablation.nn.cost import count_parameters, count_work
from ablation.nn.families.foreign import outline
from ablation.search.rates import at_rates
from ablation.spec import own_code
from ablation.spec.config import Config
from ablation.spec.families import ForeignLayout
from ablation.spec.keys import FAMILY, is_built_in
from ablation.spec.shape import DataShape
from ablation.spec.space import config_of
from ablation.store.entries import StudyEntry, Trial, confirmation_of, get_tuning_name
from ablation.store.record import Record


@dataclass
class StaleResults:
    """What has changed since a study's runs were trained."""

    reasons: dict[str, None] = field(default_factory=dict)  # an ordered set
    edited_modules: set[str] = field(default_factory=set)
    has_model_changes: bool = False  # a model's sites or parameter count differ from its stored trial's
    run_count: int = 0
    total_run_count: int = 0

    def describe(self) -> str:
        counts = f"{self.run_count:,} of its {self.total_run_count:,} stored runs must be trained again"
        return f"{counts}, because {'; '.join(self.reasons)}"


def find_stale_results(record: Record, name: str, is_data_split_again: bool = False) -> StaleResults:
    """Examine the study `name` together with its tuning and its confirmation."""
    stale = StaleResults()
    for study in _list_related_studies(record, name):
        own_code.remember(study.description["code"])
        tracker, shape = ProvenanceTracker(study), DataShape(**study.description["shape"])
        for trial in _read_trials(record, study):
            config = config_of(trial.settings)
            for run in trial.runs.values():
                changes = tracker.list_changes(config, run)
                changes += ["copies of one image were in different splits"] * is_data_split_again
                stale.reasons |= dict.fromkeys(changes)
                stale.edited_modules.update(tracker.list_edited_modules(config, run))
                stale.run_count += bool(changes)
                stale.total_run_count += 1
            if not is_built_in(trial.settings) and (
                change := _find_model_change(study, trial, config, shape)
            ):
                stale.reasons[change], stale.has_model_changes = None, True
    return stale


def check_stored_study(checked: CheckedStudy, record: Record) -> StaleResults | None:
    """Return what resuming must train again, and say so in a note. Writes nothing.

    Raises:
        BadInput: If the study file cannot continue what the store holds under its name.
    """
    name = checked.settings.name
    with_trials = (study for study in _list_related_studies(record, name) if record.trials(study.name))
    if not (stored := next(with_trials, None)):
        return None
    study = describe_study(checked, record)
    trials = list_stored_trials(checked, record, study)
    is_data_split_again = check_data(checked, stored, study)
    check_code(checked, record)
    stale = find_stale_results(record, name, is_data_split_again)
    if stale.edited_modules:
        modules = ", ".join(sorted(stale.edited_modules))
        raise checked.document.error(FAMILY, f"imports {modules}, whose code {describe_edit(name)}")
    if not stale.has_model_changes:  # with other sites, an unchanged file gives other configs
        _check_stored_configs(checked, record, study, trials)
    if not stale.reasons:
        return None
    archive_name = _choose_archive_name(record, name)
    Note.give(f"{name}: {stale.describe()}. Its stored results stay readable as the study {archive_name}")
    return stale


def _check_stored_configs(
    checked: CheckedStudy, record: Record, study: StudyEntry, trials: list[Trial]
) -> None:
    """Raise BadInput for a stored trial that the study file no longer gives."""
    if not checked.arms:
        for trial in trials:
            locate_trial(checked, trial)
        return
    rates = checked.plan.rates
    configs = [config for arm in checked.arms for config in at_rates(arm.config, rates) or [arm.config]]
    for stored in (study, describe_tuning(study)) if rates else (study,):
        earlier_among(checked, record, stored, configs)


def restart_study(checked: CheckedStudy, record: Record) -> None:
    """Archive the stored study. A search keeps the order of its configs, and an ablation lists its own."""
    name, study = checked.settings.name, describe_study(checked, record)
    trials, archive_name = record.trials(name), _choose_archive_name(record, name)
    names = [related.name for related in _list_related_studies(record, name)]
    with ExitStack() as stack:
        for related_name in set(names) - {name}:
            stack.enter_context(record.driving(related_name))
        record.archive_studies({old: archive_name + old.removeprefix(name) for old in names})
    study, numbers = record.save_study(study), itertools.count()
    tracker = ProvenanceTracker(study)
    for trial in () if checked.arms else trials:
        try:
            config = locate_trial(checked, trial)
        except BadInput:  # the model has other sites now; the sampler proposes another config
            continue
        parameter_count = checked.count_parameters(config.network)
        flops = count_work(config.network, checked.shape).flops
        successor = Trial(
            next(numbers), config.identity, config.settings, parameter_count, flops, time.time()
        )
        record.add_trial(study, successor)
        provenance, list_changes = tracker.get_provenance(config), partial(tracker.list_changes, config)
        for device in {run.device for run in trial.runs.values()}:
            record.reuse_runs(study, successor, device, provenance, list_changes)


def _list_related_studies(record: Record, name: str) -> list[StudyEntry]:
    purposes = {name: None, get_tuning_name(name): "tuning", confirmation_of(name): "confirmation"}
    studies = filter(None, map(record.find, purposes))
    return [study for study in studies if purposes[study.name] in (None, study.purpose)]


def _choose_archive_name(record: Record, name: str) -> str:
    names = (f"{name}.old{number}" for number in itertools.count(1))
    return next(name for name in names if not _list_related_studies(record, name))


def _read_trials(record: Record, study: StudyEntry) -> Iterator[Trial]:
    """Runs of users' models come with their environment, from which older formats' provenance is inferred."""
    trials = record.trials(study.name)
    yield from (trial for trial in trials if is_built_in(trial.settings))
    yield from record.in_detail(
        study.name, [trial.number for trial in trials if not is_built_in(trial.settings)]
    )


def _find_model_change(study: StudyEntry, trial: Trial, config: Config, shape: DataShape) -> str | None:
    """Return a change that outdates the trial's settings or parameter count, even if its runs are valid."""
    layout = config.network.layout
    if (
        isinstance(layout, ForeignLayout)
        and config.network.activation
        and not study.description["release"]
        and [*outline(replace(layout, discovery_version=1), shape).sites] != [*outline(layout, shape).sites]
    ):
        return "this release finds other activation sites in the model"
    if count_parameters(config.network, shape) != trial.parameters:
        return "the parameter counts have changed, and include only what the evaluated model uses"
    return None

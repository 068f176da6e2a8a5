"""Whether a study file may carry on what the store holds under its name."""

import copy
import os
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import ablation
from ablation.analysis.labels import text
from ablation.api.planning import CheckedStudy
from ablation.errors import BadInput
from ablation.spec import own_code
from ablation.spec.bundles import Bundle
from ablation.spec.config import Config
from ablation.spec.keys import FAMILY, KIND
from ablation.spec.space import OutsideSpace, config_of
from ablation.store.entries import StudyEntry, Trial, get_tuning_name
from ablation.store.record import Record

_WAY_OUT = "Change it back, or give the study another name, which reuses the stored runs that still apply"


Earlier = list[tuple[Trial, Config]]


def describe_study(checked: CheckedStudy, record: Record) -> StudyEntry:
    settings, dataset = checked.settings, checked.dataset
    stored = found.description if (found := record.find(settings.name)) else {}
    return StudyEntry(
        name=settings.name,
        data_digest=dataset.digest,
        seeds=settings.seeds,
        budget=checked.plan.trials,
        searched=checked.space.searched,
        description={
            **settings.model_dump(exclude={"name", "seeds"}),
            # A study goes on as it began unless told otherwise, so that a forgotten --set deletes nothing.
            "weights": settings.weights
            if "weights" in settings.model_fields_set
            else stored.get("weights", "front"),
            "cost": settings.search.cost,
            "hours_spent": stored.get("hours_spent", 0),
            "space": {key: asdict(domain) for key, domain in checked.space.domains.items()},
            "shape": asdict(dataset.shape),
            # From the store, so that the two can move together.
            "data_folder": os.path.relpath(
                checked.document.folder_of("data.source").resolve(), record.folder
            ),
            "images": dataset.image_counts,
            "overlap": dataset.overlap,
            "release": ablation.__version__,
            "latency_setup": stored.get("latency_setup"),
            "sites": checked.space.sites,
            "rates": list(checked.plan.rates),
            "tune_seeds": checked.ablate.settings.tune_seeds if checked.ablate and checked.plan.rates else 0,
            "code": own_code.for_storing(checked.code_references),
            "file": _self_contained(checked),
        },
        started=time.time(),
        purpose="ablation" if checked.arms else "search",
    )


def describe_tuning(ablation_study: StudyEntry) -> StudyEntry:
    """Return the study in which an ablation's arms try their learning rates."""
    description = ablation_study.description | {"weights": "none", "published": {}}
    name, seed_count = get_tuning_name(ablation_study.name), ablation_study.description["tune_seeds"]
    return replace(ablation_study, name=name, purpose="tuning", seeds=seed_count, description=description)


def _self_contained(checked: CheckedStudy) -> dict[str, Any]:
    """The study file with its overrides. Earlier trials are spelled out, for readers without the store."""
    values = copy.deepcopy(checked.document.values)
    if checked.starts:
        searched = (each.settings for each in checked.starts)
        values["search"]["start"] = [
            {key: text(each[key]) for key in checked.space.searched if each.get(key) is not None}
            for each in searched
        ]
    if checked.ablate and values["ablate"].pop("reference", None):
        for key, domain in checked.space.domains.items():
            *parents, leaf = key.split(".")
            section = values
            for parent in parents:
                section[parent] = section.get(parent) or {}
                section = section[parent]
            section[leaf] = str(domain)
    return values


def open_search(checked: CheckedStudy, record: Record) -> tuple[StudyEntry, Earlier]:
    """Saves the study, and returns it with its earlier trials.

    Any change is allowed that leaves those trials ones which the new file could have produced.
    """
    study = describe_study(checked, record)
    earlier = [(trial, locate_trial(checked, trial)) for trial in list_stored_trials(checked, record, study)]
    return record.save_study(replace(study, budget=max(study.budget, len(earlier)))), earlier


def earlier_among(
    checked: CheckedStudy, record: Record, study: StudyEntry, configs: Iterable[Config]
) -> Earlier:
    """The stored trials of a study that trains these configs and no others."""
    by_identity, trials = (
        {config.identity: config for config in configs},
        list_stored_trials(checked, record, study),
    )
    for trial in trials:
        if trial.config not in by_identity:
            name = record.study(study.name).arm_names.get(trial.config)
            lost = f"the arm {name}" if name else f"trial {trial.number}"
            raise checked.document.error(
                "ablate", f"no longer gives {lost} of {study.name} as stored. {_WAY_OUT}"
            )
    return [(trial, by_identity[trial.config]) for trial in trials]


def check_data(checked: CheckedStudy, stored: StudyEntry, study: StudyEntry) -> bool:
    """Refuse another task or other data. Returns whether the stored splits only differ in sharing copies."""
    if (task := stored.description["task"]) != study.description["task"]:
        raise checked.document.error("task", f"was {task} for the stored trials of {stored.name}. {_WAY_OUT}")
    if study.data_digest == stored.data_digest:
        return False
    if (
        not stored.description["release"]
        and checked.load_dataset(group_copies=False).digest == stored.data_digest
    ):
        return True
    before, now = stored.description["data"], study.description["data"]
    key = next((key for key in before if now[key] != before[key]), "source")
    change = f"was {text(before[key]) or 'not set'}" if now[key] != before[key] else "held other data"
    problem = f"{change} for the stored trials of {stored.name}"
    if now[key] == before[key] and not stored.description["release"]:
        problem += ", or was read differently before 0.5.0"
    raise checked.document.error(f"data.{key}", f"{problem}. {_WAY_OUT}")


def check_code(checked: CheckedStudy, record: Record) -> None:
    """Refuse stored trials whose model or activation is not in the study file as it was."""
    name, current = checked.settings.name, checked.code_references
    own_code.remember(stored.description["code"] if (stored := record.find(name)) else {})
    trials = record.trials(name) + record.trials(get_tuning_name(name))
    for key, reference in dict.fromkeys(
        (key, trial.settings[key]) for key in (FAMILY, KIND) for trial in trials
    ):
        if not own_code.is_reference(reference) or reference in current:
            continue
        label = reference.rpartition("@")[0]
        if not (edited := next((other for other in current if other.startswith(f"{label}@")), None)):
            raise checked.document.error(
                key, f"no longer allows {label}, which stored trials of {name} have. {_WAY_OUT}"
            )
        old, new = (next(iter(own_code.code_of([value]).values()), None) for value in (reference, edited))
        files = new.list_changed_files(old) if isinstance(old, Bundle) and isinstance(new, Bundle) else []
        location = f" in {', '.join(files)}" if files else ""
        raise checked.document.error(key, f"is {label}, whose code{location} {describe_edit(name)}")


def describe_edit(study_name: str) -> str:
    """Complete a sentence about code that the stored trials do not have."""
    return (
        f"was edited after the stored trials of {study_name} were trained. Undo the edit, "
        "or give the study another name, which trains the runs of that code again"
    )


def list_stored_trials(checked: CheckedStudy, record: Record, study: StudyEntry) -> list[Trial]:
    if not (trials := record.trials(study.name)):
        return []
    stored = record.study(study.name)

    def refuse(key: str, problem: str) -> BadInput:
        return checked.document.error(key, f"{problem}. {_WAY_OUT}")

    if study.purpose != stored.purpose:
        raise refuse(
            "name", f"is taken: the store's {stored.name} is for {stored.purpose}, not {study.purpose}"
        )
    trained = max((study.seed_range.start, *(seed + 1 for trial in trials for seed in trial.runs)))
    if study.seed_range.stop < trained:
        key = "ablate.tune_seeds" if study.purpose == "tuning" else "seeds"
        raise refuse(
            key, f"is {study.seeds}, but {stored.name} has trials with {trained - study.seed_range.start}"
        )
    if study.purpose != "ablation":
        return trials
    for name, key in {"rates": "tune_lr", "tune_seeds": "tune_seeds"}.items():
        if study.description[name] != stored.description[name]:
            raise refuse(f"ablate.{key}", f"was {stored.description[name] or 'not set'} for the stored arms")
    return trials


def locate_trial(checked: CheckedStudy, trial: Trial) -> Config:
    stored = f"the stored trial {trial.number} of {checked.settings.name}"
    limit = checked.settings.search.max_parameters
    if limit and trial.parameters > limit:
        problem = f"is below the {trial.parameters:,} of {stored}"
        raise checked.document.error("search.max_parameters", f"{problem}. {_WAY_OUT}")
    try:
        if trial.config not in checked.located_configs:
            checked.located_configs[trial.config] = checked.space.draw(
                checked.space.locate(trial.settings).__getitem__
            )
        return checked.located_configs[trial.config]
    except OutsideSpace as outside:
        [key] = outside.args
        value = text(config_of(trial.settings).spelled_out.get(key)) or "leaving it out"
        problem = f"no longer allows {value}, which {stored} has"
        raise checked.document.error(key, f"{problem}. {_WAY_OUT}") from None

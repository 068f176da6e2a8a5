"""Trains a search's front again on fresh seeds, so that luck shows."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ablation.analysis.pareto import front
from ablation.api import DEFAULT_STORE, Device, StrPath
from ablation.api.planning import reload_edited_modules
from ablation.api.progress import Progress
from ablation.api.retraining import find_stale_results
from ablation.api.stored_data import stored_dataset
from ablation.api.workshop import Venue, workshop
from ablation.errors import BadInput
from ablation.search.listed import Listed
from ablation.spec import own_code
from ablation.spec.settings import ABLATION_SEEDS, MAX_SEEDS
from ablation.spec.space import config_of
from ablation.store.entries import StudyEntry, confirmation_of
from ablation.store.record import Record


def confirm(
    study: str,
    *,
    seeds: int | None = None,
    data: Any = None,
    store: StrPath = DEFAULT_STORE,
    address: str | None = None,
    device: Device | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> pd.DataFrame:
    """Returns the front, with the new scores in columns that start with `confirmed_`.

    `seeds` is 5, or as many as before. Calling it again trains only what the front has gained since.
    `data` says where the study's file of images is, if it has moved.
    """
    record = Record(Path(store))
    searched = record.study(study)
    if searched.purpose != "search":
        raise BadInput(
            f"{study} is for {searched.purpose}, and only a search chooses its trials by their scores"
        )
    if not (numbers := front(record.table(searched))["trial"].tolist()):
        raise BadInput(f"{study} has no complete trial, so there is no front to confirm")
    own_code.remember(searched.description["code"])
    reload_edited_modules(
        reference for trial in record.trials(searched.name, numbers) for reference in trial.settings.values()
    )
    if (stale := find_stale_results(record, searched.name)).run_count:
        raise BadInput(f"{study} cannot be confirmed yet: {stale.describe()}. Run its study file first")
    venue = Venue(address, device)
    dataset, record = (
        stored_dataset(record, searched, data, allow_split_copies=False),
        Record(Path(store), create=True),
    )
    with record.driving(name := confirmation_of(searched.name)):
        earlier = [(trial, config_of(trial.settings)) for trial in record.trials(name)]
        configs = [config for _, config in earlier]
        configs += [config_of(trial.settings) for trial in record.trials(searched.name, numbers)]
        entry = replace(
            searched,
            name=name,
            purpose="confirmation",
            seeds=_seed_count(record, searched, seeds),
            budget=len({config.identity for config in configs}),
            description=searched.description | {"published": {}, "cost": "parameters"},
            started=time.time(),
        )
        entry = record.save_study(entry)
        with workshop(record, dataset, venue, on_progress) as work:
            work(entry, earlier, Listed(configs))
    return front(record.table(searched))


def _seed_count(record: Record, searched: StudyEntry, asked: int | None) -> int:
    name = confirmation_of(searched.name)
    stored = record.find(name)
    if stored and not stored.confirms(searched):
        raise BadInput(
            f"the confirmation would be called {name}, and another study in the store has that name"
        )
    seeds = asked if asked is not None else stored.seeds if stored else ABLATION_SEEDS
    runs = [seed for trial in record.trials(name) for seed in trial.runs]
    trained = max(runs) + 1 - stored.seed_range.start if stored and runs else 1
    if not trained <= seeds <= MAX_SEEDS:
        why = f", since {name} has trials with {trained}" if trained > 1 else ""
        raise BadInput(f"seeds must be from {trained} to {MAX_SEEDS}{why}; got {seeds}")
    return seeds

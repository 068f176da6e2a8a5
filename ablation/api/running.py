"""Runs, resumes or extends a study."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from ablation.api import DEFAULT_STORE, Device, StrPath
from ablation.api.ablating import run_ablation
from ablation.api.costs import Costs
from ablation.api.planning import CheckedStudy
from ablation.api.progress import Progress
from ablation.api.results import trials
from ablation.api.resuming import open_search
from ablation.api.retraining import check_stored_study, restart_study
from ablation.api.training_check import check_training
from ablation.api.workshop import Venue, workshop
from ablation.search.search import Search
from ablation.spec.document import Overrides, StudySource
from ablation.store.record import Record


def run(
    file: StudySource,
    overrides: Overrides = (),
    *,
    store: StrPath = DEFAULT_STORE,
    address: str | None = None,
    device: Device | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> pd.DataFrame:
    """Trains what the study still lacks, and returns all its trials.

    `file` is a path, a bundled study's name, or a dict of a file's keys.
    `overrides` are KEY=VALUE, or a dict by dotted key. `address` joins a Ray cluster instead of starting one
    on this machine. `device` is by default a GPU, if there is one.
    """
    checked = CheckedStudy(file, overrides, Path(store))
    check_training(checked)
    venue, dataset = Venue(address, device), checked.dataset
    record = Record(Path(store), create=True)
    with record.driving(checked.settings.name), workshop(record, dataset, venue, on_progress) as work:
        if check_stored_study(checked, record):
            restart_study(checked, record)
        if checked.arms:
            run_ablation(checked, record, work)
        else:
            study, earlier = open_search(checked, record)
            costs = Costs(study)
            search = Search(
                checked.space,
                checked.settings.search,
                checked.count_parameters,
                study.budget,
                len(earlier),
                checked.starts,
                None if study.cost == "parameters" else costs.other_than_parameters,
                study.metric,
            )
            work(study, earlier, search, costs)
    return trials(checked.settings.name, store=store)

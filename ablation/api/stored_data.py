"""Finds a stored study's data again, without its study file."""

from os import PathLike
from pathlib import Path
from typing import Any

from ablation.data.dataset import Dataset
from ablation.data.loading import load_dataset, resolve_source
from ablation.errors import BadInput
from ablation.spec.settings import IN_MEMORY, DataSettings
from ablation.store.entries import StudyEntry
from ablation.store.record import Record


def stored_dataset(record: Record, study: StudyEntry, data: Any, allow_split_copies: bool = True) -> Dataset:
    """`data` says where it is now, if it has moved, or is the arrays themselves.

    With `allow_split_copies`, a study whose splits share copies of an image gets those very splits.
    """
    description = study.description
    settings, folder = DataSettings(**description["data"]), description["data_folder"]
    start = record.folder / folder if folder and data is None else Path()
    if data is not None:
        settings = settings.model_copy(
            update={"source": str(data) if isinstance(data, str | PathLike) else IN_MEMORY}
        )
        settings = resolve_source(settings, start)
    way_out = "pass --data with the file that it was trained on" + ", or in Python its arrays" * (
        settings.source == IN_MEMORY
    )
    try:
        dataset = load_dataset(settings, description["task"], start, data)
        may_share_copies = dataset.digest != study.data_digest and not description["release"]
        if may_share_copies:
            dataset = load_dataset(settings, description["task"], start, data, group_copies=False)
    except BadInput as error:
        raise BadInput(f"the data of {study.name} {error}; {way_out}") from None
    if dataset.digest == study.data_digest and may_share_copies and not allow_split_copies:
        raise BadInput(f"the splits of {study.name} share copies of an image; run its study file first")
    if dataset.digest != study.data_digest:
        raise BadInput(f"{settings.source} does not hold the data of {study.name}; {way_out}")
    return dataset

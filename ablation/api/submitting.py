"""Leaves a study with a cluster, which runs it whether or not this machine stays on."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ablation.api import DEFAULT_STORE, Device, StrPath
from ablation.api.planning import CheckedStudy, with_resolved_source
from ablation.api.starters import located
from ablation.api.training_check import check_training
from ablation.cluster.submitting import MAX_UPLOAD_BYTES, check_server, submit_job
from ablation.data.loading import load_arrays, source_path
from ablation.errors import BadInput
from ablation.spec import own_code
from ablation.spec.bundles import Bundle
from ablation.spec.document import Overrides, StudySource, to_yaml
from ablation.spec.settings import IN_MEMORY
from ablation.spec.study import Study, read_study
from ablation.store.location import store_folder


def submit(
    file: StudySource,
    overrides: Overrides = (),
    *,
    to: str,
    store: StrPath = DEFAULT_STORE,
    device: Device | None = None,
) -> str:
    """Sends the study, its data, its code and this package to the Ray Jobs server `to`. Returns the job's id.

    `store` is a folder on the head. A relative one starts from the head's home, since a job's own is deleted.
    """
    check_server(to)
    store_folder(Path(store))
    study = read_study(
        located(file), overrides := overrides if isinstance(overrides, Mapping) else [*overrides]
    )
    study = with_resolved_source(study)
    data = source_path(study.settings.data, study.document.folder_of("data.source"))
    is_on_head = bool(
        data and not data.exists() and Path(study.settings.data.source).expanduser().is_absolute()
    )
    if not (is_on_head or study.names_earlier_study):  # those need what only the head has
        check_training(CheckedStudy(file, overrides, store=None))
    with tempfile.TemporaryDirectory() as name:
        folder, values = Path(name), dict(study.document.values)
        if (data and not is_on_head) or study.settings.data.source == IN_MEMORY:
            values["data"] = values["data"] | _pack_data(study, data, folder)
        values = own_code.map_references(values, partial(_pack_code, folder))
        (folder / "study.yaml").write_text(to_yaml(values), encoding="utf-8")
        on_head = Path(store) if str(store).startswith("~") else Path("~", store)
        arguments = ["run", "study.yaml", "--address=auto", f"--store={on_head}"]
        return submit_job(to, folder, arguments + [f"--device={device}"] * bool(device), study.settings.name)


def _pack_data(study: Study, path: Path | None, folder: Path) -> dict[str, Any]:
    """Returns the keys that change. The data go as decoded, which keeps their digest."""
    data, document = study.settings.data, study.document
    sent = folder / f"{path.stem if path else 'arrays'}.npz"
    arrays = load_arrays(data, study.settings.task, document.folder_of("data.source"), document.arrays)
    size = sum(each.nbytes for each in arrays.values())
    if size > MAX_UPLOAD_BYTES and Path(data.source).expanduser().is_absolute():
        return {}
    if size > MAX_UPLOAD_BYTES:
        problem = f"is over the {MAX_UPLOAD_BYTES // 10**6} MB that can be sent"
        raise document.error(
            "data.source", f"{problem}; copy it to the head, and give its absolute path there"
        )
    np.savez(sent, allow_pickle=False, **arrays)
    return {"source": sent.name, "size": None}


def _pack_code(directory: Path, reference: str) -> str:
    """Write the code of `reference` under `directory`, and return its name in a study file there."""
    [code], name = own_code.code_of([reference]).values(), own_code.short_name(reference)
    if not isinstance(code, Bundle):
        raise BadInput(f"a job cannot be sent the function {name}; put it in a file")
    code.write(directory / "code" / code.digest)
    return f"code/{code.digest}/{code.files[0][0]}:{name}"

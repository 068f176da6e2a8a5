"""The MLflow UI on a store."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ablation.api import DEFAULT_STORE, StrPath
from ablation.api.results import drawn_fronts
from ablation.errors import AblationError, BadInput, Note
from ablation.report.files import write_figure
from ablation.store import ui
from ablation.store.entries import StudyEntry
from ablation.store.mirror import Mirror
from ablation.store.record import AlreadyRunning, Record
from ablation.store.servers import tracking_server
from ablation.train.job import describe


def open_mirror(record: Record, study: StudyEntry) -> Mirror:
    return Mirror(
        record, study, lambda table, path: write_figure(lambda: drawn_fronts({study.name: table}), path)
    )


def serve_ui(
    study: str | None = None,
    *,
    store: StrPath = DEFAULT_STORE,
    port: int | None = None,
    on_ready: Callable[[str], None] = Note.give,
) -> None:
    """Serves until interrupted. `on_ready` gets the address of the study's runs: by default, the latest's.

    Where there is an MLflow server, it is brought up to date instead, and the call returns.
    """
    record = Record(Path(store))
    entries = record.studies()
    if not entries:
        raise BadInput(f"there is no study in {record.place}; run one or pass --store")
    shown = record.study(study) if study else entries[-1]
    if server := tracking_server():
        return on_ready(ui.runs_page(server, _bring_into_line(record, shown)))
    port = ui.choose_port(port)
    experiments = {entry.name: _bring_into_line(record, entry) for entry in entries}
    with ui.serving(record.folder, port) as process:
        on_ready(ui.runs_page(f"http://{ui.HOST}:{port}", experiments[shown.name]))
        raise AblationError(f"MLflow's server ended with status {process.wait()}")


def _bring_into_line(record: Record, study: StudyEntry) -> str:
    """Returns the experiment's id."""
    try:
        mirror = open_mirror(record, study)
        # A running study's driver does this itself.
        with suppress(AlreadyRunning), record.driving(study.name):
            mirror.align(driven=False)
            mirror.update_artifacts()
    except Exception as error:
        raise AblationError(f"MLflow could not be updated: {describe(error)}") from None
    return mirror.experiment_id

"""MLflow's database in the store, or its server: how to open it, and what its client lacks."""

import logging
import os
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sql

from ablation.errors import AblationError
from ablation.store.servers import tracking_server
from ablation.store.sqlite import file_lock
from ablation.store.variables import set_for_python

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

FOLLOWER_THREAD = "ablation-mlflow"
# MLflow would otherwise report its use and fetch a model catalogue.
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
# The mirror tries again by itself, and first looks at what arrived: MLflow's retries could double a run.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
# It would print every run's address, with the password.
_SILENT = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
# Alembic keeps the current migration in module globals, so two stores cannot be set up at once.
_MIGRATION_LOCK = threading.Lock()


def tracking_uri(store: Path) -> str:
    return sql.URL.create("sqlite", database=str(store / "mlflow.db")).render_as_string()


def artifact_root(store: Path) -> str:
    return (store / "artifacts").as_uri()


def open_client(store: Path) -> MlflowClient:
    set_for_python(OFFLINE | _SILENT)
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    for handler in logging.getLogger("mlflow").handlers:
        handler.addFilter(_is_not_the_followers)
    if server := tracking_server():
        set_for_python({name: os.environ.get(name, value) for name, value in _IMPATIENT.items()})
        return MlflowClient(server)
    with _MIGRATION_LOCK, file_lock(store, "mlflow"):
        _prepare_database(store)
        return MlflowClient(tracking_uri(store))


def _is_not_the_followers(entry: logging.LogRecord) -> bool:
    """MLflow logs a traceback for each error that it then raises, which the follower reports in a line."""
    return entry.threadName != FOLLOWER_THREAD


def _prepare_database(store: Path) -> None:
    """Create MLflow's database, or migrate it to the installed MLflow's schema.

    Both happen in a copy, since MLflow cannot repair a database whose migration was interrupted.
    """
    import mlflow
    from alembic.util import CommandError
    from mlflow.store.db import utils

    database, staging = store / "mlflow.db", store / "mlflow.partial"
    if (
        database.exists()
        and utils._get_schema_version(_create_engine(store)) == utils._get_latest_schema_revision()
    ):
        return
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        if database.exists():
            with (
                closing(sqlite3.connect(database)) as source,
                closing(sqlite3.connect(staging / database.name)) as copy,
            ):
                source.backup(copy)
            utils._upgrade_db(_create_engine(staging))
        else:
            utils._initialize_tables(_create_engine(staging))
        (staging / database.name).replace(database)
    except CommandError as error:
        raise AblationError(
            f"{database} was written by a newer MLflow than {mlflow.__version__} ({error}); upgrade MLflow"
        ) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _create_engine(store: Path) -> sql.Engine:
    return sql.create_engine(tracking_uri(store), poolclass=sql.NullPool)


def every_run(client: MlflowClient, experiment_id: str) -> Iterator[Run]:
    """Deleted ones too."""
    from mlflow.entities import ViewType

    token = None
    while True:
        page = client.search_runs([experiment_id], run_view_type=ViewType.ALL, page_token=token)
        yield from page
        if not (token := page.token):
            return


def remove_artifact(client: MlflowClient, run_id: str, name: str) -> None:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    files = get_artifact_repository(client.get_run(run_id).info.artifact_uri, client.tracking_uri)
    if any(each.path == name for each in files.list_artifacts()):
        files.delete_artifacts(name)


def put_model(client: MlflowClient, run_id: str, name: str, weights: Path) -> None:
    """As a model that mlflow.pyfunc loads."""
    from mlflow import pyfunc

    with tempfile.TemporaryDirectory() as folder:
        # Were this package among the requirements, MLflow would fetch whatever an index calls by its name.
        pyfunc.save_model(
            folder,
            loader_module="ablation.nn.saving",
            data_path=str(weights),
            pip_requirements=["torch", "safetensors"],
        )
        client.log_artifacts(run_id, folder, name)


def relocate_artifacts(store: Path, experiment_id: str, location: str, our_tag: str) -> None:
    """MLflow keeps absolute paths and cannot change them, so a moved store would lose its pictures."""
    values = {"experiment": int(experiment_id), "location": location, "tag": our_tag}
    with _create_engine(store).begin() as connection:
        for statement in (
            "UPDATE runs SET artifact_uri = :location || '/' || run_uuid || '/artifacts' "
            "WHERE experiment_id = :experiment AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = :tag)",
            "UPDATE experiments SET artifact_location = :location WHERE experiment_id = :experiment",
        ):
            connection.execute(sql.text(statement), values)

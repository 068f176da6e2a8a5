"""MLflow's web server, on one store."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ablation.errors import AblationError, BadInput, without_credentials
from ablation.store import tracking
from ablation.store.entries import StudyEntry

# The server has no login, so it is never offered to other machines.
HOST = "127.0.0.1"
_USUAL_PORT = 5000
_VIEW = "ablation"


def view_tag(study: StudyEntry) -> tuple[str, str]:
    """The experiment's tag for a saved view: the best run first, with the columns that tell runs apart."""
    metric = study.metric
    metrics = (study.cost, metric.val, f"{metric.val}_std", metric.test)
    columns = [
        *(f"metrics.`{name}`" for name in metrics),
        *(f"params.`{key}`" for key in study.searched),
        *(f"tags.`{name}`" for name in ("on_front", "state")),
    ]
    view = {
        "orderByKey": f"metrics.`{metric.val}`",
        "orderByAsc": metric.sign < 0,
        "selectedColumns": columns,
    }
    return f"mlflow.sharedViewState.{_VIEW}", json.dumps(view)


def runs_page(server: str, experiment_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
    return f"{without_credentials(server)}/#/experiments/{experiment_id}/runs?{query}"


def choose_port(wanted: int | None) -> int:
    for port in [_USUAL_PORT, 0] if wanted is None else [wanted]:
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise BadInput(f"port {wanted} is not free; choose another with --port")


@contextmanager
def serving(store: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Yields the server once it answers, and ends it with all its processes afterwards."""
    command = [sys.executable, "-m", "mlflow", "server"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", tracking.tracking_uri(store)]
    command += ["--default-artifact-root", tracking.artifact_root(store), "--no-serve-artifacts"]
    # Job execution costs gigabytes and serves only language models.
    environment = os.environ | tracking.OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["PYTHONSAFEPATH"] = "1"  # or an mlflow.py in the working directory would hide the package
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, env=environment, stdout=log, stderr=log, cwd=store, start_new_session=True
        ) as server,
    ):
        try:
            while not _answers(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise AblationError(f"MLflow's server did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield server
        finally:
            _terminate_process_group(server)


def _terminate_process_group(leader: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, psutil.NoSuchProcess):
        if hasattr(os, "killpg"):
            os.killpg(leader.pid, signal.SIGTERM)
        else:  # Windows has no process groups
            for process in psutil.Process(leader.pid).children(recursive=True):
                process.terminate()
            leader.terminate()


def _answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False

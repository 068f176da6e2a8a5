"""Hands a command to a cluster's Jobs API, which runs it on the head."""

import logging
import os
import shlex
import shutil
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
import requests
from ray.job_submission import JobSubmissionClient

import ablation
from ablation.errors import AblationError, BadInput

MAX_UPLOAD_BYTES = 400_000_000  # Ray refuses a package over 512 MiB
_ANSWER_SECONDS = 10


def submit_job(server: str, folder: Path, arguments: list[str], study: str) -> str:
    """Runs `ablation ARGUMENTS` in a copy of the folder, with this very code. Returns the job's id."""
    package = Path(ablation.__file__).parent
    shutil.copytree(package, folder / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    # Ray would kill a job three seconds after asking it to stop.
    environment = {"working_dir": str(folder), "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "10"}}
    logging.getLogger("ray.dashboard").setLevel(logging.ERROR)
    try:
        requests.head(server, timeout=_ANSWER_SECONDS)  # Ray's client has no timeout
        # The environment's address would win over the one that is passed.
        with patch.dict(os.environ, RAY_API_SERVER_ADDRESS=server):
            return str(
                JobSubmissionClient(server).submit_job(
                    entrypoint=shlex.join(["python", "-m", "ablation", *arguments]),
                    runtime_env=environment,
                    metadata={"study": study},
                )
            )
    except ray.exceptions.AuthenticationError:
        raise AblationError(f"{server} refuses this token; set RAY_AUTH_TOKEN to the cluster's") from None
    except OSError:
        raise AblationError(f"no Ray Jobs server answers at {server}") from None
    except RuntimeError as error:
        raise AblationError(f"cannot submit to {server}: {error}") from None


def check_server(server: str) -> None:
    if "@" in server:
        raise BadInput("--submit takes no password; put the cluster's token in RAY_AUTH_TOKEN")
    if not (server.startswith(("http://", "https://")) and urlsplit(server).netloc):
        raise BadInput(f"--submit takes the head's dashboard, such as http://127.0.0.1:8265; got {server}")

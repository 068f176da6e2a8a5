"""`ablation run` as a process, with faults injected into it and its workers."""

import json
import os
import signal
import sqlite3
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

import ablation
from ablation.api.planning import CheckedStudy
from ablation.spec.space import config_of
from ablation.store.record import Record
from ablation.train.engine import train_alone
from ablation.train.job import Job
from tests.helpers import ABLATION, alive, mlflow_runs, outcome, wait_for

INJECTION = Path(__file__).parent / "injection"


class Line(NamedTuple):
    """An epoch that a run began."""

    config: str
    seed: int
    epoch: int
    rate: float
    process: int
    gpu: str


def injected(**options):
    """The variables that bring tests/injection into force. Declared GPUs have ids that no machine has."""
    visible = ",".join(options.get("gpus", ()))
    return {"PYTHONPATH": str(INJECTION), "INJECTED": json.dumps(options), "CUDA_VISIBLE_DEVICES": visible}


class Driver:
    def __init__(self, process, log, journal):
        self.process, self._log, self.journal_file = process, log, journal

    @property
    def output(self):
        return self._log.read_text()

    @property
    def journal(self):
        return [Line(*json.loads(line)) for line in self.journal_file.read_text().split("\n")[:-1]]

    def until(self, condition, seconds=180):
        def holds():
            value = condition()
            assert value or self.process.poll() is None, self.output
            return value

        return wait_for(holds, seconds)

    def ends(self, status=0, seconds=300):
        assert self.process.wait(seconds) == status, self.output
        assert "Traceback" not in self.output and ".cc:" not in self.output, self.output
        return self.output

    def kill(self):
        """Ray's processes follow by themselves, but for two idle agents, which would take a minute."""
        helpers = self.process.children(recursive=True)
        self.process.kill()
        self.process.wait()
        for helper in helpers:
            with suppress(psutil.NoSuchProcess):
                if any(word in " ".join(helper.cmdline()) for word in ("Agent", "agent.py", "agent/main.py")):
                    helper.kill()
        wait_for(lambda: not any(map(alive, helpers)))


@contextmanager
def driver(study, *arguments, variables=None, prefix=(), **options):
    """Runs in the study's folder, and so by default with the store `mlruns` there."""
    name = len(list(study.parent.glob("*.log")))
    log, journal = (study.with_name(f"{name}.{kind}") for kind in ("log", "journal"))
    journal.touch()
    environment = os.environ | injected(journal=str(journal), **options) | (variables or {})
    with log.open("w") as file:
        process = psutil.Popen(
            [*prefix, *ABLATION, "run", study, *arguments],
            cwd=study.parent, env=environment, stdout=file, stderr=file, start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )  # fmt: skip
    started = Driver(process, log, journal)
    try:
        yield started
    finally:
        if process.poll() is None:
            started.kill()


def finished_runs(store, study="study"):
    return {
        (trial.config, seed): run for trial in Record(store).trials(study) for seed, run in trial.runs.items()
    }


def assert_undisturbed(file, trials):
    """Each stored run is, to the last bit, what this process trains alone."""
    dataset = CheckedStudy(file, ()).dataset
    assert any(trial.runs for trial in trials)
    for trial in trials:
        for seed, run in trial.runs.items():
            alone = train_alone(Job(config_of(trial.settings), (seed,)), dataset, torch.device("cpu"))
            assert outcome(run) == outcome(alone)


def assert_sound(file, store=None, study="study"):
    """The results are those of an undisturbed sweep, the record is intact, and MLflow agrees with it."""
    store = store or file.parent / "mlruns"
    table = ablation.trials(study, store=store)
    assert_undisturbed(file, Record(store).trials(study, table["trial"].tolist()))
    if (store / "ablation.db").exists():
        with closing(sqlite3.connect(store / "ablation.db")) as record:
            assert record.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    runs = mlflow_runs(store, study).values()
    assert [run.data.tags["state"] for run in runs] == list(table["state"])
    complete = table[table["state"] == "complete"]
    assert [run.data.metrics["val_accuracy"] for run in runs if run.info.status == "FINISHED"] == list(
        complete["val_accuracy"]
    )
    return table

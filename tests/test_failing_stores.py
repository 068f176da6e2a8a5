"""MLflow that is down or slow, a full disk, a locked database, and more than one driver."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

import ablation
from tests.drivers import assert_sound, driver, finished_runs
from tests.helpers import command, mlflow_runs, program, write_images
from tests.servers import SECRET

pytestmark = pytest.mark.slow


def grid(trials, more=""):
    widths = f"{{low: 0.3, high: {0.2 + trials / 10:.1f}, step: 0.1}}"
    return f"model: {{width: {widths}}}\ntrain: {{epochs: 5}}\nseeds: 1\nsearch: {{sampler: grid}}\n{more}"


def test_training_goes_on_while_mlflow_is_down_or_slow_and_it_catches_up(mlflow_gate, study_file, tmp_path):
    study, store = study_file(grid(12), "outage"), tmp_path / "mlruns"
    mlflow_gate.is_down = True
    with driver(study, pace=0.4) as run:
        run.until(lambda: "[3/12]" in run.output)
        mlflow_gate.is_down, mlflow_gate.delay = False, 1000
        run.until(lambda: "[12/12]" in run.output)
        mlflow_gate.delay = 0
        output = run.ends()
    assert "MLflow cannot be updated now" in output and "could not be updated" not in output
    assert SECRET not in output
    assert list(assert_sound(study, store, "outage")["state"]) == ["complete"] * 12


def test_an_ablation_ends_well_with_mlflow_down_throughout(mlflow_gate, study_file, tmp_path):
    text = "train: {epochs: 2}\nseeds: 2\nablate: {controls: wider, tune_lr: [0.001, 0.01], tune_seeds: 1}"
    study, mlflow_gate.is_down = study_file(text, "down"), True
    with driver(study) as run:
        output = run.ends()
    assert "results are recorded, but MLflow could not be updated" in output and "The effects:" in output
    assert SECRET not in output
    mlflow_gate.is_down = False
    with driver(study) as again:
        again.ends()
    assert again.journal == []
    assert [len(mlflow_runs(tmp_path, name)) for name in ("down.rates", "down")] == [4, 2]


@contextmanager
def small_disk(folder):
    """Yields the prefix of a command that sees 8 MB at this folder, and the way to them from here."""
    folder.mkdir()
    script = 'mount -t tmpfs -o size=8m disk "$0" && echo && read _'
    unshare = [program("unshare"), "--mount", "--map-root-user", "sh", "-c", script, folder]
    with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        prefix = [
            "nsenter",
            f"--target={holder.pid}",
            "--mount",
            "--user",
            "--preserve-credentials",
            "--wd=.",
        ]
        yield prefix, Path(f"/proc/{holder.pid}/root{folder}")


@pytest.mark.parametrize(
    "more", ["weights: none", "faults: {checkpoint_seconds: 0.1}"], ids=["record", "files"]
)
def test_a_full_disk_is_a_clear_error_and_the_store_stays_intact(study_file, tmp_path, more):
    study = study_file(grid(16, more))
    with small_disk(tmp_path / "mlruns") as (prefix, disk):
        with driver(study, prefix=prefix, pace=0.2) as run:
            run.until(lambda: "[2/16]" in run.output)
            with (
                pytest.raises(OSError, match="No space"),
                (disk / "filler").open("wb", buffering=0) as filler,
            ):
                while True:
                    filler.write(bytes(4096))
            last = run.ends(status=1).splitlines()[-1]
        assert last.startswith("error: ") and ("disk is full" in last or "No space left" in last), last
        with driver(study, prefix=prefix) as still_full:
            assert still_full.ends(status=1).splitlines()[-1].startswith("error: ")
        (disk / "filler").unlink()
        store = shutil.copytree(disk, tmp_path / "larger")
    before = finished_runs(store)
    with driver(study, "--store", store) as again:
        again.ends()
    assert len(before) >= 2 and not {(line.config, line.seed) for line in again.journal} & before.keys()
    assert list(assert_sound(study, store)["state"]) == ["complete"] * 16


@contextmanager
def locked(store):
    if address := os.environ.get("ABLATION_DATABASE_URL"):
        with psycopg.connect(address) as connection:
            connection.execute("LOCK TABLE ablation_record.runs")
            yield
    else:
        with closing(sqlite3.connect(store / "ablation.db", timeout=60)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield


@pytest.fixture(params=["sqlite", "postgresql"])
def either_database(request):
    if request.param == "postgresql":
        request.getfixturevalue("database")


def test_a_locked_database_is_waited_for_and_the_wait_can_be_interrupted(
    either_database, study_file, tmp_path
):
    study, store = study_file(grid(10)), tmp_path / "mlruns"
    with driver(study, pace=0.2) as run:
        run.until(lambda: "[1/10]" in run.output)
        with locked(store):
            run.until(lambda: "waiting up to 300 s for the record" in run.output)
        run.until(lambda: "[5/10]" in run.output)
        notes = run.output.count("waiting up to")
        with locked(store):
            run.until(lambda: run.output.count("waiting up to") > notes)
            run.process.send_signal(signal.SIGTERM)
            run.ends(status=130, seconds=10)
            with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="waiting"):
                patch.setattr("ablation.store.database.WAIT_SECONDS", 0)
                with pytest.raises(ablation.AblationError, match=r"cannot use the record .*lock"):
                    ablation.trials("study", store=store)
    with driver(study) as again:
        again.ends()
    assert list(assert_sound(study)["state"]) == ["complete"] * 10


def test_a_second_driver_is_refused_and_two_studies_share_a_store(either_database, study_file, tmp_path):
    study = study_file(grid(6))
    with driver(study, pace=1) as first, driver(study, "--set", "name=other", pace=1) as other:
        first.until(lambda: first.journal)
        assert "the study study is already running" in command("run", study, cwd=tmp_path, status=2).stderr
        first.ends(), other.ends()
    for name in ("study", "other"):
        assert list(assert_sound(study, study=name)["state"]) == ["complete"] * 6
    # Both trained the same runs, and whichever was stored first stands for both.
    assert finished_runs(tmp_path / "mlruns") == finished_runs(tmp_path / "mlruns", "other")


def test_a_changed_file_or_data_never_goes_on_from_what_a_killed_driver_left(study_file, tmp_path):
    study = study_file(grid(2, "faults: {checkpoint_seconds: 0.1}"))
    with driver(study, pace=1) as run:
        run.until(lambda: any(line.epoch == 3 for line in run.journal))
        run.kill()
    assert list(tmp_path.glob("mlruns/checkpoints/*/*"))
    refused = command("run", study, "--set", "train.epochs=6", cwd=tmp_path, status=2)
    assert "train.epochs no longer allows 5" in refused.stderr
    write_images(tmp_path / "images.npz", seed=1)
    assert "data.source held other data" in command("run", study, cwd=tmp_path, status=2).stderr
    write_images(tmp_path / "images.npz")
    with driver(study_file(grid(3)), "--set", "seeds=2") as wider:
        wider.ends()
    assert list(assert_sound(study)["seeds"]) == [2, 2, 2]
    assert len(wider.journal) < 3 * 2 * 5

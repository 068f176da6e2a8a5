"""The driver, ended at any moment."""

import os
import random
import signal
import time
from contextlib import suppress

import psutil
import pytest

import ablation
from ablation.api import running
from ablation.store.record import Record
from tests.drivers import assert_sound, driver, finished_runs
from tests.helpers import alive, outcome, wait_for

pytestmark = pytest.mark.slow

KILLS = 50
GRID = """
model: {width: {low: 0.3, high: 2.2, step: 0.1}}
activation: {kind: [relu, an]}
train: {epochs: 10, dropout: 0.2, flip: true}
seeds: 2
search: {sampler: grid}
faults: {checkpoint_seconds: 0.5}
"""


def started_by(run):
    """Also those that have lost their parent, found by the journal that only they were told of."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(run.journal_file) in process.environ().get("INJECTED", "") and alive(process):
                found.append(process)
    return found


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
@pytest.mark.parametrize("moment", ["importing", "starting Ray", "starting workers", "training", "on a GPU"])
def test_a_signal_stops_everything_within_ten_seconds_and_says_how_to_resume(study_file, moment, ending):
    study = study_file(GRID)
    with driver(study, pace=5, gpus={"98": 1} if moment == "on a GPU" else {}) as run:

        def has_child(name):
            with suppress(psutil.Error):
                return any(name in child.name() for child in run.process.children(recursive=True))

        run.until(
            {
                "importing": lambda: any("libtorch" in each.path for each in run.process.memory_maps()),
                "starting Ray": lambda: has_child("gcs_server"),
                "starting workers": lambda: has_child("ray::"),
            }.get(moment, lambda: run.journal)
        )
        helpers, deadline = run.process.children(recursive=True), time.monotonic() + 10
        (os.killpg if ending == signal.SIGINT else os.kill)(run.process.pid, ending)
        assert run.ends(status=130, seconds=10).endswith(f"to resume:\n  ablation run {study}\n")
        wait_for(lambda: not (started_by(run) or any(map(alive, helpers))), deadline - time.monotonic())


@pytest.mark.timeout(3000)
def test_after_many_kills_a_grid_ends_as_an_undisturbed_one(study_file, tmp_path):
    study, store, chance = study_file(GRID), tmp_path / "mlruns", random.Random(0)
    started = time.monotonic()
    with driver(study, "--store", "undisturbed") as calm:
        calm.until(lambda: calm.journal)
        start_up = time.monotonic() - started
        calm.ends()
    kept = {}
    for kill in range(KILLS + 1):
        with driver(study, pace=0.2 if kill < KILLS else 0) as run:
            if kill == KILLS:
                run.ends()
            else:
                if kill < 3 or chance.random() < 0.3:
                    time.sleep(chance.uniform(0.2, start_up))
                else:
                    run.until(lambda run=run: run.journal)
                    time.sleep(chance.uniform(0, 4))
                assert run.process.poll() is None, run.output
                run.kill()
        assert not {(line.config, line.seed) for line in run.journal} & kept.keys(), "a run was trained again"
        now = finished_runs(store) if Record(store).find("study") else {}
        assert all(now.get(key) == each for key, each in kept.items()), "a finished run was lost"
        print(f"after start {kill + 1}: {len(now)} runs")
        kept = now
    tables = [Record(each).trials("study", range(40)) for each in (store, tmp_path / "undisturbed")]
    found, expected = (
        [(trial.config, [outcome(trial.runs[seed]) for seed in (0, 1)]) for trial in table]
        for table in tables
    )
    assert found == expected and len(found) == 40
    assert_sound(study)
    weights = [
        {file.name: file.read_bytes() for file in tmp_path.glob(f"{name}/weights/*/*")}
        for name in ("mlruns", "undisturbed")
    ]
    assert weights[0] == weights[1] != {}


def test_after_kills_a_search_has_each_trial_once_in_the_record_optuna_and_mlflow(
    study_file, tmp_path, monkeypatch
):
    study = study_file(
        "model: {width: {low: 0.3, high: 2}}\ntrain: {epochs: 12}\nseeds: 2\nsearch: {trials: 16}"
    )
    for epochs in (40, 90):
        with driver(study, pace=0.03) as run:
            run.until(lambda run=run, epochs=epochs: len(run.journal) > epochs)
            run.kill()
    searches, search = [], running.Search
    monkeypatch.setattr(
        running, "Search", lambda *arguments: searches.append(search(*arguments)) or searches[0]
    )
    ablation.run(study, store=tmp_path / "mlruns")
    trials = assert_sound(study)
    in_optuna = [each for each in searches[0].study.trials if "trial" in each.user_attrs]
    assert sorted(each.user_attrs["trial"] for each in in_optuna) == list(trials["trial"]) == list(range(16))
    for each in in_optuna:
        row = trials.loc[each.user_attrs["trial"]]
        assert each.state.is_finished()
        assert row["state"] == "stopped" or each.values[1] == row["val_accuracy"]

"""Searches that stop trials, through real Ray, Optuna and MLflow."""

import math
import shutil

import pandas as pd
import pytest
import torch

import ablation
from ablation.api import workshop
from ablation.cluster import session
from ablation.spec.config import get_run_key
from ablation.store.record import Record
from tests.helpers import brute_force_front, mlflow_runs, write_images

EPOCHS, SEEDS, TRIALS = 12, 3, 16
STUDY = f"""
name: study
data: {{source: images.npz}}
model: {{width: [0.5, 0.7, 1, 1.4]}}
activation: {{kind: [relu, an], order: 2}}
train: {{epochs: {EPOCHS}, batch_size: 32, lr: [0.000001, 0.01]}}
seeds: {SEEDS}
search: {{sampler: random, trials: {TRIALS}}}
"""


@pytest.fixture(scope="module", params=["cores", "runner"])
def searched(request, tmp_path_factory):
    """The file, the store, the trials, and every sweep with the trials that Tune ran for it."""
    folder, sweeps, run_trials = tmp_path_factory.mktemp("stopping"), [], workshop.run_trials
    write_images(folder / "images.npz", count=1200)
    (path := folder / "study.yaml").write_text(STUDY)
    gpus = max(torch.cuda.device_count(), 1) if request.param == "runner" else 0
    with session.embedded(gpus), pytest.MonkeyPatch.context() as patch:
        # With every trial in flight at once, none would have finished for the others to be judged by.
        patch.setattr("ablation.cluster.placement.Placement.in_flight", lambda *_: 3)
        patch.setattr(workshop, "run_trials", lambda *given: sweeps.append((given[0], run_trials(*given))))
        yield path, folder / "store", ablation.run(path, store=folder / "store"), sweeps


def test_hopeless_trials_are_stopped_behind_a_complete_one_that_is_no_larger(searched):
    _, store, trials, sweeps = searched
    stopped = trials[trials["state"] == "stopped"]
    assert set(trials["state"]) == {"complete", "stopped"} and len(trials) == TRIALS
    rivals = trials.loc[stopped["stopped_by"]]
    assert set(rivals["state"]) == {"complete"}
    assert (rivals["parameters"].to_numpy() <= stopped["parameters"].to_numpy()).all()
    assert (stopped["seeds"] < SEEDS).all() and (stopped["seconds"] > 0).all()
    cut_short = [trial for trial in Record(store).trials("study") if trial.stop and not trial.runs]
    assert cut_short and all(0 < len(trial.stop["curve"]) < EPOCHS for trial in cut_short)
    in_tune = {trial.config["trial"]: trial for trial in sweeps[0][1]}
    for trial in cut_short:
        assert in_tune[trial.number].last_result["reports"][-1].number == len(trial.stop["curve"])
    listed = ablation.studies(store=store).set_index("study").loc["study"]
    assert (listed["state"], listed["trials"], listed["stopped"]) == ("finished", TRIALS, len(stopped))


def test_optuna_and_mlflow_agree_on_stopped_trials(searched):
    _, store, trials, sweeps = searched
    study, in_mlflow = sweeps[0][0].search.study, mlflow_runs(store, "study")
    front = brute_force_front(trials.to_dict("records"))
    assert {trial.user_attrs["trial"] for trial in study.best_trials if trial.user_attrs} == front
    for trial in Record(store).trials("study"):
        run = in_mlflow[trial.number]
        assert run.data.tags["state"] == trials["state"][trial.number]
        assert run.data.tags["on_front"] == str(trial.number in front).lower()
        if trial.stop:
            assert (run.info.status, run.data.tags["stopped_by"]) == ("KILLED", str(trial.stop["by"]))
        if trial.stop and trial.stop["curve"]:
            assert run.data.metrics["seed_0/curve/val_accuracy"] == trial.stop["curve"][-1][-1]
            assert math.isnan(trials["val_accuracy"][trial.number])
    kept = {file.name.partition("-")[0] for file in store.glob("weights/*/*")}
    on_front = Record(store).trials("study", front)
    assert kept == {
        get_run_key(trial.config, run.provenance) for trial in on_front for run in trial.runs.values()
    }


def test_the_same_command_leaves_stopped_trials_stopped(searched):
    path, store, trials, sweeps = searched
    pd.testing.assert_frame_equal(ablation.run(path, store=store), trials)
    assert len(sweeps) == 1


def test_under_another_cost_a_trial_stays_stopped_only_behind_one_that_costs_no_more(searched, tmp_path):
    path, store, _, sweeps = searched
    trials = ablation.run(path, ["search.cost=flops"], store=shutil.copytree(store, tmp_path / "copy"))
    del sweeps[1:]
    stopped = trials[trials["state"] == "stopped"]
    assert len(stopped) and set(trials["state"]) == {"complete", "stopped"}
    assert (trials["flops"][stopped["stopped_by"]].to_numpy() <= stopped["flops"].to_numpy()).all()


def test_the_report_draws_no_front_for_a_kind_that_was_raced_out(searched, tmp_path):
    _, store, trials, _ = searched
    page = ablation.make_report("study", store=store, output=tmp_path / "r.html").read_text()
    assert f"{trials['stopped_by'].count()} trials stopped early" in page
    assert "Parameters needed" not in page and "raced each other" in page
    assert "unfinished" not in page


@pytest.mark.parametrize("searched", ["cores"], indirect=True)
def test_without_stopping_the_rest_is_trained_and_no_run_twice(searched):
    path, store, trials, sweeps = searched
    whole = ablation.run(path, ["search.stopping=false"], store=store)
    assert set(whole["state"]) == {"complete"} and whole["stopped_by"].isna().all()
    assert sum(len(trial.config["job"].seeds) for trial in sweeps[-1][1]) == (SEEDS - trials["seeds"]).sum()
    complete = trials["state"] == "complete"
    pd.testing.assert_frame_equal(whole[complete], trials[complete])
    assert {run.info.status for run in mlflow_runs(store, "study").values()} == {"FINISHED"}

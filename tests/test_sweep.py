"""Whole sweeps, through real Ray, Optuna and MLflow."""

import math
import sqlite3

import pandas as pd
import pytest
import torch
from scipy import stats

import ablation
from ablation.api import workshop
from ablation.cluster import session
from ablation.store.record import Record
from ablation.train.device_data import DeviceData
from ablation.train.job import Job, RunFailure, RunResult
from ablation.train.lanes import Lane
from ablation.train.run import train
from tests.helpers import brute_force_front, make_config, mlflow_runs, outcome, small_dataset, write_images

GRID = "model: {width: [0.5, 1]}\ntrain: {epochs: 2}\nseeds: 1\nsearch: {sampler: grid}"


@pytest.fixture(scope="module", autouse=True)
def one_ray():
    with session.embedded(torch.cuda.device_count()):
        yield


@pytest.fixture
def spy(monkeypatch):
    """The last sweep, and the trials that Tune ran for it."""
    seen = {}
    run_trials = workshop.run_trials

    def watched(sweep, *arguments):
        seen["sweep"], seen["tune"] = sweep, run_trials(sweep, *arguments)

    monkeypatch.setattr(workshop, "run_trials", watched)
    return seen


def trained(spy):
    return sorted(
        (trial.config["trial"], seed) for trial in spy.pop("tune", []) for seed in trial.config["job"].seeds
    )


def test_ray_optuna_and_mlflow_agree_with_the_record_on_every_trial(study_file, tmp_path, spy):
    path = study_file(
        "model: {width: [0.3, 0.6, 1, 4]}\n"
        "activation: {kind: [relu, an], order: 9, bound: none, init: identity, sites: [conv, all]}\n"
        "train: {epochs: 3, batch_size: 32, lr: [0.001, 10], clip: 0}\n"
        "seeds: 2\nsearch: {trials: 14, max_parameters: 30000, stopping: false}"
    )
    trials = ablation.run(path, store=tmp_path).to_dict("records")
    assert [row["trial"] for row in trials] == list(range(14))
    assert {row["state"] for row in trials} == {"complete", "diverged"}
    assert max(row["parameters"] for row in trials) <= 30_000

    study = spy["sweep"].search.study
    in_optuna = {trial.user_attrs["trial"]: trial for trial in study.trials if trial.user_attrs}
    in_tune = {trial.config["trial"]: trial for trial in spy["tune"]}
    in_mlflow = mlflow_runs(tmp_path, "study")
    assert len(spy["tune"]) == len(in_tune) == len(in_optuna) == len(in_mlflow) == 14
    assert len({trial.config["job"].config.identity for trial in spy["tune"]}) == 14
    front = brute_force_front(trials)
    assert set(ablation.pareto("study", store=tmp_path)["trial"]) == front
    assert {trial.user_attrs["trial"] for trial in study.best_trials if trial.user_attrs} == front

    for row, stored in zip(trials, Record(tmp_path).trials("study"), strict=True):
        tune, optuna, mlflow = (each[row["trial"]] for each in (in_tune, in_optuna, in_mlflow))
        assert (tune.status, tune.config["job"].config.settings) == ("TERMINATED", stored.settings)
        last = tune.last_result["reports"][-1]
        assert last.val_score == stored.runs[last.seed].val_score
        assert (
            optuna.values[0] == math.log10(row["parameters"]) == math.log10(mlflow.data.metrics["parameters"])
        )
        assert optuna.params["model.width"] == float(mlflow.data.params["model.width"]) == row["model.width"]
        assert mlflow.data.tags["state"] == row["state"]
        assert mlflow.data.tags["on_front"] == str(row["trial"] in front).lower()
        assert (optuna.constraints["unusable"] > 0) == (row["state"] == "diverged")
        if row["state"] == "complete":
            assert optuna.values[1] == mlflow.data.metrics["val_accuracy"] == row["val_accuracy"]
            assert mlflow.data.metrics["test_accuracy"] == row["test_accuracy"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="compares with a run on the CPU")
def test_a_recorded_run_is_the_run_trained_alone(study_file, tmp_path):
    ablation.run(study_file("train: {epochs: 3}\nseeds: 2"), store=tmp_path)
    *_, alone = train(
        Job(make_config(epochs=3), (1,)), 1, DeviceData(small_dataset(), torch.device("cpu")), Lane()
    )
    assert outcome(Record(tmp_path).trials("study", [0])[0].runs[1]) == outcome(alone)


def test_the_same_command_extends_a_study_and_trains_no_run_twice(study_file, tmp_path, spy):
    path, store = study_file(GRID), tmp_path / "store"
    first = ablation.run(path, ["search.trials=1"], store=store)
    assert trained(spy) == [(0, 0)]
    pd.testing.assert_frame_equal(ablation.run(path, store=store)[:1], first)
    assert trained(spy) == [(1, 0)]
    ablation.run(path, store=store)
    assert trained(spy) == []
    grown = ["seeds=2", "model.width=[0.5, 1, 2]", "search.sampler=tpe"]
    trials = ablation.run(path, grown, store=store)
    assert trained(spy) == [(0, 1), (1, 1), (2, 0), (2, 1)]
    assert [run.data.metrics["val_accuracy"] for run in mlflow_runs(store, "study").values()] == list(
        trials["val_accuracy"]
    )

    (tmp_path / "images.npz").rename(moved := tmp_path / "moved.npz")
    again = ablation.run(path, [*grown, "name=again", f"data.source={moved}"], store=store)
    assert trained(spy) == []
    assert sorted(again["seconds"]) == sorted(trials["seconds"])
    assert sqlite3.connect(store / "ablation.db").execute("SELECT COUNT(*) FROM runs").fetchone() == (6,)


def test_a_change_that_would_mix_results_is_refused_by_name(study_file, tmp_path):
    path = study_file(GRID)
    before = ablation.run(path, ["seeds=2"], store=tmp_path)
    for change, message in {
        "train.epochs=3": "train.epochs no longer allows 2, which the stored trial 0 of study has",
        "model.width=1": "model.width no longer allows 0.5",
        "activation.kind=relu": "activation.kind no longer allows an",
        "search.max_parameters=6000": "search.max_parameters is below the",
        "data.limit=100": "data.limit was not set",
        "seeds=1": "seeds is 1, but study has trials with 2",
    }.items():
        with pytest.raises(ablation.BadInput, match=message):
            ablation.run(path, ["seeds=2", change], store=tmp_path)
    write_images(tmp_path / "images.npz", seed=1)
    with pytest.raises(ablation.BadInput, match=r"study\.yaml:2: data\.source held other data"):
        ablation.run(path, ["seeds=2"], store=tmp_path)
    pd.testing.assert_frame_equal(ablation.trials("study", store=tmp_path), before)


def test_a_space_cut_short_by_the_limit_is_finished(study_file, tmp_path):
    trials = ablation.run(study_file(GRID), ["search={trials: 50, max_parameters: 6000}"], store=tmp_path)
    assert list(trials["model.width"]) == [0.5]
    assert ablation.studies(store=tmp_path).iloc[0].tolist()[:4] == ["study", "finished", 1, 1]


def test_a_failing_run_is_retried_then_recorded_and_tried_again_at_the_next_start(
    study_file, tmp_path, spy, monkeypatch
):
    path, report = study_file(GRID), workshop.Sweep.report

    def lose_a_run(sweep, number, reports):
        doomed = [each for each in reports if isinstance(each, RunResult) and (number, each.seed) == (0, 1)]
        report(
            sweep, number, [RunFailure(1, "OSError: lost") if each in doomed else each for each in reports]
        )

    with monkeypatch.context() as patched:
        patched.setattr(workshop.Sweep, "report", lose_a_run)
        trials = ablation.run(path, ["seeds=2"], store=tmp_path)
    assert (list(trials["state"]), trials["error"][0]) == (["failed", "complete"], "OSError: lost")
    assert trained(spy) == [(0, 0), (0, 1), (0, 1), (0, 1), (1, 0), (1, 1)]
    trials = ablation.run(path, ["seeds=2"], store=tmp_path)
    assert trained(spy) == [(0, 1)]
    assert list(trials["state"]) == ["complete"] * 2
    assert trials["error"].isna().all()


def test_a_sweep_whose_workers_always_raise_ends_with_their_error(study_file, tmp_path, monkeypatch):
    run_trials = workshop.run_trials

    def with_broken_labels(sweep, dataset, *arguments):
        dataset.train.targets[:] = -5
        run_trials(sweep, dataset, *arguments)

    monkeypatch.setattr(workshop, "run_trials", with_broken_labels)
    with pytest.raises(ablation.AblationError, match=r"5 trials in a row failed, the last with \w+"):
        ablation.run(study_file("model: {width: {low: 0.1, high: 1}}\nseeds: 1"), store=tmp_path)
    assert len(ablation.trials("study", store=tmp_path)) < 50


ABLATE = (
    "train: {epochs: 2, batch_size: 32}\nseeds: 2\nablate: {vary: {activation.order: 1}, controls: wider}"
)


def test_an_ablation_trains_its_arms_on_shared_seeds_of_their_own_and_can_grow(study_file, tmp_path, spy):
    path = study_file(ABLATE)
    trials = ablation.run(path, store=tmp_path)
    assert list(trials["arm"]) == ["reference", "order=1", "wider"]
    assert trained(spy) == [(trial, seed) for trial in range(3) for seed in (2000, 2001)]
    ablation.run(path, ["seeds=3", "ablate.vary.activation.order=[2, 1]"], store=tmp_path)
    assert trained(spy) == [(0, 2002), (1, 2002), (2, 2002), (3, 2000), (3, 2001), (3, 2002)]

    runs = mlflow_runs(tmp_path, "study")
    assert [run.info.run_name for run in runs.values()] == [
        "#0 reference",
        "#1 order=1",
        "#2 wider",
        "#3 order=2",
    ]
    reference, wider = (
        [runs[n].data.metrics[f"seed_{seed}/test_accuracy"] for seed in range(2000, 2003)] for n in (0, 2)
    )
    found = ablation.effects("study", store=tmp_path).set_index("arm").loc["wider"]
    assert found["p_value"] == pytest.approx(stats.ttest_rel(wider, reference).pvalue)

    grown = ["seeds=3", "ablate.vary.activation.order=[2, 1]"]
    for change, message in {
        "ablate.controls=deeper": "ablate no longer gives the arm wider of study",
        "ablate.tune_lr=true": "ablate.tune_lr was not set for the stored arms",
        "seeds=2": "seeds is 2, but study has trials with 3",
    }.items():
        with pytest.raises(ablation.BadInput, match=message):
            ablation.run(path, [*grown, change], store=tmp_path)
    with pytest.raises(ablation.BadInput, match="name is taken"):
        ablation.run(study_file(GRID), store=tmp_path)


def test_a_tuned_ablation_of_an_earlier_trial_resumes_without_training(study_file, tmp_path, spy):
    ablation.run(study_file(GRID, "search"), store=tmp_path)
    path = study_file(
        "seeds: 2\nablate: {reference: {study: search, trial: 0}, controls: wider, tune_lr: [1e-6, 0.01], tune_seeds: 1}"
    )
    trials = ablation.run(path, store=tmp_path)
    assert (list(trials["train.lr"]), trials["model.width"][0]) == ([0.01, 0.01], 0.5)
    assert list(ablation.studies(store=tmp_path)["trials"]) == [2, 4, 2]
    trained(spy)
    pd.testing.assert_frame_equal(ablation.run(path, store=tmp_path), trials)
    assert trained(spy) == []


def test_arms_are_never_paired_across_kinds_of_device(study_file, tmp_path):
    ablation.run(study_file(ABLATE), ["seeds=1"], store=tmp_path)
    with sqlite3.connect(tmp_path / "ablation.db") as record:
        record.execute("UPDATE runs SET device = 'other'")
    with pytest.raises(ablation.BadInput, match="study has runs on other"):
        ablation.run(study_file(ABLATE), store=tmp_path)
    assert set(ablation.trials("study", store=tmp_path)["device"]) == {"other"}

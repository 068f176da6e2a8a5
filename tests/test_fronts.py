"""Confirming, budgets, starting points, other costs, and questions to a front."""

import sqlite3

import pandas as pd
import pytest
import torch

import ablation
from ablation.api.planning import CheckedStudy
from ablation.cluster import session
from ablation.store.record import Record
from tests.helpers import add_study, brute_force_front, command, mlflow_runs

TRIALS = [(10, [0.5, 0.5]), (20, [0.7, 0.7]), (25, [0.6, 0.6]), (40, [0.9, 0.9])]
SPACE = "model: {width: {low: 0.2, high: 0.8}, width1: {low: 2, high: 9}}\nactivation: {kind: [relu, an], sites: any}\n"
QUICK = "train: {epochs: 1, batch_size: 32}\nseeds: 1\n"


@pytest.fixture(scope="module")
def one_ray():
    with session.embedded(torch.cuda.device_count()):
        yield


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ({"reaching": 0.55}, 1),
        ({"reaching": 0.7}, 1),
        ({"within": 39}, 1),
        ({"within": 40}, 3),
        ({"reaching": 0.1, "within": 30}, 0),
        ({"reaching": 0.95}, "no trial of s reaches 0.95 on validation data; the best has 0.9"),
        ({"reaching": 0.8, "within": 30}, "the best of that size has 0.7"),
        ({"within": 9}, "its least parameters is 10"),
        ({"reaching": 75}, "such as 0.75; got 75"),
    ],
    ids=str,
)
def test_a_front_answers_for_a_score_or_a_size(tmp_path, question, answer):
    add_study(Record(tmp_path, create=True), "s", TRIALS)
    if isinstance(answer, int):
        assert ablation.pareto("s", store=tmp_path, **question)["trial"].tolist() == [answer]
    else:
        with pytest.raises(ablation.AblationError, match=answer):
            ablation.pareto("s", store=tmp_path, **question)


def test_a_start_takes_the_defaults_or_the_nearest_allowed(study_file):
    path = study_file(
        SPACE
        + "train: {lr: [0.1, 0.004]}\nsearch: {start: [{}, {activation: {sites: conv2}, model.width1: 3}, {activation.kind: relu}]}"
    )
    keys = ["model.width", "model.width1", "activation.sites", "train.lr"]
    assert [[each.settings[key] for key in keys] for each in CheckedStudy(path, ()).starts] == [
        [0.8, 6, "conv1+conv2+dense1", 0.004],
        [0.8, 3, "conv2", 0.004],
        [0.8, 6, None, 0.004],
    ]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("start: {model.width: 2}", "search.start has a value of model.width that the file does not allow"),
        ("start: {train.epochs: 2}", "a value of train.epochs"),
        ("start: {model.widht: 2}", "did you mean model.width"),
        ("start: {activation.sites: conv9}", "search.start.activation.sites names 'conv9'"),
        ("start: [3]", "search.start must hold keys"),
        ("start: {}, max_parameters: 900", "parameters, and the limit is 900"),
        ("start: {study: nowhere}", "search.start.study cannot be used"),
    ],
)
def test_a_start_that_cannot_be_trained_is_refused(study_file, tmp_path, search, message):
    with pytest.raises(ablation.BadInput, match=message):
        ablation.plan(study_file(f"{SPACE}search: {{{search}}}"), store=tmp_path)


def test_confirming_adds_fresh_scores_and_changes_no_searched_one(one_ray, study_file, tmp_path, page):
    path = study_file(
        SPACE + QUICK + "search: {trials: 3, start: {}}\npublished: {big: {parameters: 99999, accuracy: 0.5}}"
    )
    searched = ablation.run(path, store=tmp_path)
    assert searched["model.width"][0] == 0.8
    assert ablation.published("study", store=tmp_path)["scores"].tolist() == ["searched"]
    front = ablation.confirm("study", seeds=2, store=tmp_path)
    after = ablation.trials("study", store=tmp_path)
    pd.testing.assert_frame_equal(after[searched.columns], searched)
    assert set(after.dropna(subset="confirmed_state")["trial"]) == set(front["trial"])
    again = {trial.config: trial.runs for trial in Record(tmp_path).trials("study.confirm")}
    for row in front.to_dict("records"):
        runs = again[Record(tmp_path).trials("study")[row["trial"]].config]
        assert list(runs) == [3000, 3001]
        assert row["confirmed_test_accuracy"] == pytest.approx(
            sum(run.test_score for run in runs.values()) / 2
        )
    beside = ablation.published("study", store=tmp_path).iloc[0]
    assert (beside["scores"], beside["test_accuracy"]) == (
        "confirmed",
        front["confirmed_test_accuracy"].iloc[-1],
    )

    # The seeds are remembered, and there is nothing left to train.
    assert "confirmed test" in command("confirm", "study", "--store", tmp_path).stdout
    assert sqlite3.connect(tmp_path / "ablation.db").execute("SELECT COUNT(*) FROM runs").fetchone() == (
        3 + 2 * len(front),
    )
    with pytest.raises(ablation.BadInput, match="seeds must be from 2"):
        ablation.confirm("study", seeds=1, store=tmp_path)
    with pytest.raises(ablation.BadInput, match="only a search"):
        ablation.confirm("study.confirm", store=tmp_path)
    ablation.pareto("study", store=tmp_path, output=tmp_path / "front.svg")
    assert "confirmed on fresh seeds" in (tmp_path / "front.svg").read_text()
    page.goto(ablation.make_report("study", store=tmp_path, output=tmp_path / "r.html").as_uri())
    assert "On fresh seeds" in page.inner_text("#findings")

    later = ablation.run(
        path,
        ["name=later", "train.epochs=2", f"search={{trials: {len(front)}, start: {{study: study}}}}"],
        store=tmp_path,
    )
    assert sorted(later["parameters"]) == front["parameters"].tolist()


def test_hours_end_the_proposals_and_more_hours_extend_them(one_ray, study_file, tmp_path):
    path = study_file(SPACE + QUICK + "search: {hours: 1e-9}")
    assert ablation.plan(path).trials == 100_000
    assert ablation.run(path, store=tmp_path)["state"].tolist() == ["complete"]
    assert ablation.studies(store=tmp_path).iloc[0].tolist()[:4] == ["study", "finished", 1, 1]
    spent = Record(tmp_path).study("study").description["hours_spent"]
    assert len(ablation.run(path, [f"search.hours={spent}"], store=tmp_path)) == 1
    assert len(ablation.run(path, ["search.hours=1", "search.trials=3"], store=tmp_path)) == 3


def test_the_front_follows_the_cost_everywhere(one_ray, study_file, tmp_path):
    # A wide first layer takes few parameters and many operations; a wide dense layer, the reverse.
    path = study_file("model: {width1: [2, 12], dense: [2, 300]}\n" + QUICK + "search: {sampler: grid}")
    fronts = {}
    for cost in ("parameters", "flops", "latency"):
        if cost == "flops":
            with sqlite3.connect(tmp_path / "ablation.db") as record:
                record.execute("UPDATE runs SET val_accuracy = 0.5")
                record.execute("UPDATE trials SET flops = 100 - number")
        trials = ablation.run(path, [f"search.cost={cost}"], store=tmp_path)
        fronts[cost] = set(ablation.pareto("study", store=tmp_path)["trial"])
        assert fronts[cost] == brute_force_front(trials.assign(parameters=trials[cost]).to_dict("records"))
        tagged = {
            n for n, run in mlflow_runs(tmp_path, "study").items() if run.data.tags["on_front"] == "true"
        }
        assert tagged == fronts[cost]
    assert fronts["flops"] == {3}
    assert trials["latency"].between(0.01, 1000).all()
    pd.testing.assert_frame_equal(ablation.run(path, ["search.cost=latency"], store=tmp_path), trials)
    ablation.make_report("study", store=tmp_path, output=tmp_path / "r.html", export=tmp_path / "out")
    assert "Milliseconds (log scale)" in (tmp_path / "out" / "kinds.svg").read_text()
    assert "latency (ms)" in (tmp_path / "out" / "front.md").read_text()

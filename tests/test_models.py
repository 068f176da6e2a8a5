"""Weights, exports and pictures of real sweeps, for both tasks."""

import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import ablation
from ablation.api import workshop
from ablation.cluster import session
from ablation.nn import probing
from ablation.spec.config import get_run_key
from ablation.store import tracking
from ablation.store.record import Record
from tests.helpers import command, image_arrays, make_config, mlflow_runs

ON_GPU = torch.cuda.is_available()
STUDIES = {
    # A rate of 1e-9 learns nothing, which keeps those trials off the front.
    "classify": "model: {batch_norm: true}\nactivation: {kind: [relu, an]}\n"
    "train: {epochs: 1, batch_size: 32, lr: [0.004, 1e-9]}\nseeds: 2\nsearch: {sampler: grid}\n"
    "published: {tiny: {parameters: 5, accuracy: 0.9}, huge: {parameters: 1000000, accuracy: 0.5}}",
    "denoise": "task: denoise\nmodel: {width: 0.1}\ntrain: {epochs: 2, batch_size: 8, lr: 0.01}\nseeds: 2\n"
    "weights: all\nablate: {arms: {relu: {activation.kind: relu}, idle: {train.lr: 1e-9}}}\n"
    "published: {relu: {parameters: 5000, mse: 0.01}, own: {parameters: 9000, mse: 0.02, arm: reference}}",
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder, arrays = tmp_path_factory.mktemp("models"), image_arrays(count=200)
    names = np.array(["d", "c", "b", "a"])
    np.savez(folder / "images.npz", **{k: names[each] if k[0] == "y" else each for k, each in arrays.items()})
    tune_trials, run_trials = [], workshop.run_trials
    with session.embedded(torch.cuda.device_count()), pytest.MonkeyPatch.context() as patch:
        patch.setattr(workshop, "run_trials", lambda *arguments: tune_trials.extend(run_trials(*arguments)))
        for name, text in STUDIES.items():
            (folder / f"{name}.yaml").write_text(f"name: {name}\ndata: {{source: images.npz}}\n{text}")
            ablation.run(folder / f"{name}.yaml", store=folder / "store")
    assert not any(
        report.weights
        for trial in tune_trials
        for report in trial.last_result["reports"]
        if hasattr(report, "weights")
    )
    return folder


@pytest.fixture
def store(swept, tmp_path, monkeypatch):
    """A copy, moved together with its data, and a working folder that is elsewhere."""
    shutil.copytree(swept, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "moved" / "store"


def accuracy_of(model, store):
    arrays = np.load(store.parent / "images.npz")
    answers = model.predict(arrays["x_test"].transpose(0, 3, 1, 2)).argmax(1)
    return (np.array(["a", "b", "c", "d"])[answers] == arrays["y_test"]).mean()


def kept(store):
    return sorted(path.name for path in store.glob("weights/*/*"))


def test_only_the_fronts_weights_stay_unless_all_are_asked_for(store):
    front = ablation.pareto("classify", store=store)["trial"]
    assert 0 < len(front) <= 2
    wanted = [trial for trial in Record(store).trials("classify") if trial.number in set(front)]
    wanted += Record(store).trials("denoise")
    assert [name.partition("-")[0] for name in kept(store)] == sorted(
        get_run_key(trial.config, run.provenance) for trial in wanted for run in trial.runs.values()
    )


def test_an_export_gives_the_recorded_accuracy_in_one_call(store):
    number = int(ablation.pareto("classify", store=store)["trial"].iloc[-1])
    runs = Record(store).trials("classify", [number])[0].runs
    for seed, run in runs.items():
        model = ablation.load(ablation.export("classify", number, seed=seed, store=store))
        assert accuracy_of(model, store) == pytest.approx(run.test_score, abs=0.02 * ON_GPU)
        assert (model.card.classes, model.card.scores["test_accuracy"]) == (
            ["a", "b", "c", "d"],
            run.test_score,
        )
    done = command("export", "classify", number, "--store", store)
    best = max(runs, key=lambda seed: runs[seed].val_score)
    assert done.stdout.startswith(f"Wrote classify-{number}.safetensors: seed {best},")


def test_the_fronts_models_load_through_mlflow_and_no_others(store, monkeypatch):
    import mlflow

    ablation.run(store.parent / "classify.yaml", store=store)  # which tells MLflow where the store is now
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking.tracking_uri(store))
    front, client = (
        set(ablation.pareto("classify", store=store)["trial"]),
        tracking.open_client(store),
    )
    for number, run in mlflow_runs(store, "classify").items():
        assert ("model" in [each.path for each in client.list_artifacts(run.info.run_id)]) == (
            number in front
        )
        if number in front:
            exported = ablation.load(ablation.export("classify", number, store=store))
            loaded = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
            assert accuracy_of(loaded, store) == accuracy_of(exported, store)


def test_weights_that_were_not_kept_are_trained_again_on_request(store, recwarn):
    with pytest.raises(ablation.BadInput, match=r"trial 3, seed 0 were not kept.*--retrain"):
        ablation.export("classify", 3, seed=0, store=store)
    assert not Path("classify-3.safetensors").exists()
    before = ablation.export("classify", 0, seed=1, store=store).read_bytes()
    shutil.rmtree(store / "weights")
    assert ablation.export("classify", 0, seed=1, retrain=True, store=store).read_bytes() == before
    assert not [each for each in recwarn if "trained again" in str(each.message)]
    with sqlite3.connect(store / "ablation.db") as record:
        record.execute("UPDATE runs SET test_accuracy = 0.123")
    assert "the record has 0.123" in command("export", "classify", 0, "--retrain", "--store", store).stderr


def test_a_study_that_reuses_runs_gets_their_weights_and_keeps_its_own_rule(store):
    file = store.parent / "denoise.yaml"
    file.write_text(file.read_text().replace("weights: all\n", ""))
    before = kept(store)
    with session.embedded(torch.cuda.device_count()):
        ablation.run(file, ["name=again"], store=store)
    assert "idle" not in set(ablation.pareto("again", store=store)["arm"])
    assert len(kept(store)) == len(before) + 2 * 3  # every arm, though one is dominated
    ablation.run(file, store=store)
    assert Record(store).study("denoise").description["weights"] == "all"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trial": 9}, "classify has no trial 9"),
        ({"trial": 10**30}, "classify has no trial 1000"),
        ({"seed": 7}, "no model of seed 7; choose from 0, 1"),
        ({"output": "model.pt"}, "must end in one of .safetensors"),
        (
            {"trial": 3, "retrain": True, "data": "gone.npz"},
            "the data of classify cannot be read from gone.npz",
        ),
        ({"trial": 3, "retrain": True, "data": "digits"}, "digits does not hold the data of classify"),
    ],
)
def test_a_bad_request_names_its_cause(store, arguments, message):
    with pytest.raises(ablation.BadInput, match=message):
        ablation.export("classify", **{"trial": 0} | arguments, store=store)


def test_a_file_that_is_no_export_is_refused(tmp_path):
    (tmp_path / "text").write_text("not weights")
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "foreign")
    for name, message in {
        "text": "cannot read",
        "absent": "cannot read",
        "foreign": "holds no config",
    }.items():
        with pytest.raises(ablation.BadInput, match=message):
            ablation.load(tmp_path / name)


@pytest.mark.parametrize(
    ("study", "trial", "pictures"),
    [
        ("classify", 1, ["activations", "coefficients", "features", "embedding", "training"]),
        ("classify", 0, ["activations", "features", "embedding", "training"]),
        ("denoise", 0, ["activations", "coefficients", "features", "samples", "training"]),
    ],
)
def test_inspect_draws_the_papers_pictures(store, study, trial, pictures):
    paths = ablation.inspect(study, trial, retrain=True, store=store)
    assert paths == {name: Path(f"{study}-{trial}", f"{name}.png") for name in pictures}
    assert all(np.asarray(Image.open(path)).std() > 5 for path in paths.values())


def test_the_baseline_is_the_relu_trial_that_learned(store):
    training = ablation.inspect("classify", 3, format="svg", retrain=True, store=store)[
        "training"
    ].read_text()
    assert "#3 AN" in training
    assert "#0 ReLU" in training


@pytest.mark.parametrize("kind", ["an", "polynomial", "attention", "inhibition", "relu"])
def test_each_drawn_curve_passes_through_what_the_model_computed(store, kind):
    card = ablation.load(ablation.export("classify", 0, store=store)).card
    settings = make_config(kind=kind, init="random").settings
    model = type(ablation.load("classify-0.safetensors"))(
        type(card)(**vars(card) | {"settings": settings})
    ).eval()
    images = image_arrays()["x_test"][:2].transpose(0, 3, 1, 2).astype(np.float32)
    for view in probing.view_sites(model, images).values():
        for curves, reached in zip(view.curves, view.reached, strict=True):
            found = [np.interp(u, view.grid, curve) for curve, (u, _) in zip(curves, reached, strict=True)]
            assert found == pytest.approx(reached[:, 1], abs=0.02)


def test_denoising_is_judged_by_least_error_everywhere(store):
    trials = ablation.trials("denoise", store=store).set_index("arm")
    runs = Record(store).trials("denoise", [0])[0].runs.values()
    assert trials["test_psnr"]["reference"] == pytest.approx(
        np.mean([-10 * np.log10(run.test_score) for run in runs])
    )
    assert not [name for name in trials if "accuracy" in name]
    assert trials["val_mse"]["idle"] > 2 * trials["val_mse"]["reference"]
    assert "idle" not in set(ablation.pareto("denoise", store=store)["arm"])
    idle = ablation.effects("denoise", store=store).set_index("arm").loc["idle"]
    assert idle["effect"] == pytest.approx(trials["test_mse"]["idle"] - trials["test_mse"]["reference"])
    in_mlflow = mlflow_runs(store, "denoise")
    assert (in_mlflow[2].data.tags["on_front"], in_mlflow[2].data.metrics["val_mse"]) == (
        "false",
        trials["val_mse"]["idle"],
    )
    assert ablation.studies(store=store)["best_val_mse"].iloc[-1] == trials["val_mse"].min()
    with pytest.raises(ablation.BadInput, match="denoise is scored by MSE and classify by accuracy"):
        ablation.pareto("classify", "denoise", store=store)


def test_a_denoising_report_speaks_of_error_and_never_of_accuracy(store, page):
    page.goto(ablation.make_report("denoise", store=store, export="out").resolve().as_uri())
    text = page.inner_text("body")
    assert "test MSE" in text
    assert "accura" not in text.lower()
    assert {"speed.pdf", "published.pdf", "front.tex"} <= {path.name for path in Path("out").iterdir()}
    for arguments in (["effects", "--of", "speed"], ["published"]):
        assert "relu" in command(*arguments, "denoise", "--store", store).stdout


def test_a_published_figure_meets_its_arm_or_the_best_trial_no_larger(store):
    arms = ablation.published("denoise", store=store, output="beside.md")
    assert arms[["published", "published_mse", "trial"]].to_numpy().tolist() == [
        ["relu", 0.01, 1],
        ["own", 0.02, 0],
    ]
    found, best = (
        ablation.published("classify", store=store, output="beside.png"),
        ablation.pareto("classify", store=store).iloc[-1],
    )
    assert found["trial"].isna().tolist() == [True, False]
    assert found.iloc[1][["trial", "test_accuracy"]].tolist() == [best["trial"], best["test_accuracy"]]

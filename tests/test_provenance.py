"""Stored runs are reused and paired only with runs of the same code and arithmetic."""

import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ablation
from ablation.api import planning
from ablation.api.stored_data import stored_dataset
from ablation.cluster import session
from ablation.data.loading import load_dataset
from ablation.errors import Note
from ablation.spec import dependencies
from ablation.spec.source_analysis import normalise_source
from ablation.store import tracking
from ablation.store.record import Record
from ablation.train.versions import TRAINING_CHANGES, TrainingChange
from tests.helpers import image_arrays, mlflow_runs

OLD_STORE = Path(__file__).with_name("user_model_store")
NETWORK = """
import sys
sys.path.insert(0, {directory!r})
from torch import nn
from {package}.blocks import build_block

def build(num_classes):
    return nn.Sequential(build_block(), nn.Linear(8, num_classes))
"""
BLOCKS = """
from torch import nn
from .settings import DROPOUT

def build_block():
    return nn.Sequential(nn.Flatten(), nn.Linear(768, 8), nn.ReLU(), nn.Dropout(DROPOUT))
"""
STUDY = "model: {family: network.py:build}\nactivation: {kind: original}\ntrain: {epochs: 1, batch_size: 36}\nseeds: 1"


@pytest.fixture(scope="module", autouse=True)
def ray():
    with session.embedded(0):
        yield


def count_runs(store):
    with sqlite3.connect(store / "ablation.db") as connection:
        return connection.execute("SELECT count(*) FROM runs").fetchone()[0]


def write_library(directory, package):
    """Write a model file that imports `package` from `directory`, and return the package's path."""
    (library := directory / package).mkdir(parents=True)
    (library / "__init__.py").touch()
    (library / "blocks.py").write_text(BLOCKS)
    (library / "settings.py").write_text("DROPOUT = 0.9")
    (directory.parent / "network.py").write_text(NETWORK.format(directory=str(directory), package=package))
    return library


def test_normalised_source():
    source = "def f(x):\n    return x + 1\n"
    assert normalise_source(
        f'"""Module."""\n# comment\n{source}if __name__ == "__main__":\n    f(2)'
    ) == normalise_source(source)
    assert normalise_source(source.replace("1", "1.0")) != normalise_source(source)


def test_edit_of_imported_module(study_file, tmp_path):
    library, study = write_library(tmp_path / "src", "edited_library"), study_file(STUDY)
    before = ablation.run(study, store=tmp_path)
    for file in (library / "settings.py", tmp_path / "network.py"):
        file.write_text(f"# A comment.\n{file.read_text()}")
    pd.testing.assert_frame_equal(ablation.run(study, store=tmp_path), before)
    pd.testing.assert_frame_equal(ablation.run(study, ["name=comment"], store=tmp_path), before)
    assert count_runs(tmp_path) == 1
    (library / "settings.py").write_text("DROPOUT = 0.0")
    for function in (ablation.plan, ablation.run):
        with pytest.raises(
            ablation.BadInput, match=r"imports edited_library\.settings, whose code was edited"
        ):
            function(study, store=tmp_path)
    with pytest.raises(ablation.BadInput, match=r"module edited_library\.settings was edited"):
        ablation.confirm("study", store=tmp_path)
    ablation.run(study, ["name=edited"], store=tmp_path)
    old, new = (Record(tmp_path).trials(name, [0])[0].runs[0].curve for name in ("study", "edited"))
    assert old != new and count_runs(tmp_path) == 2
    (library / "blocks.py").write_text(BLOCKS.replace("768, 8", "768, 8, False"))
    assert (
        ablation.plan(study, ["name=smaller"], store=tmp_path).parameters["max"]
        == before["parameters"][0] - 8
    )


def test_worker_refuses_other_code():
    with pytest.raises(
        ablation.AblationError, match=r"library torch is \S+ on this worker and 1\.0 on the driver"
    ):
        dependencies.check_dependencies({"library torch": "1.0"})


def test_library_upgrade_retrains(study_file, tmp_path):
    library, study = write_library(tmp_path / "site-packages", "upgraded_library"), study_file(STUDY)
    (metadata := library.with_name("upgraded_library-1.0.dist-info") / "METADATA").parent.mkdir()
    metadata.write_text("Name: upgraded_library\nVersion: 1.0\n")
    ablation.run(study, store=tmp_path)
    assert Record(tmp_path).trials("study")[0].runs[0].provenance["library upgraded_library"] == "1.0"
    metadata.write_text("Name: upgraded_library\nVersion: 2.0\n")
    dependencies._read_library_version.cache_clear()  # as in a new process
    with pytest.warns(Note, match=r"1 of its 1 stored runs .* upgraded_library was 1\.0 and is now 2\.0"):
        ablation.plan(study, store=tmp_path)


def test_training_change_never_pairs_old_and_new_runs(study_file, tmp_path, monkeypatch):
    study = study_file(
        "train: {epochs: 1, batch_size: 36}\nseeds: 2\nablate: {arms: {relu: {activation.kind: relu}}, tune_lr: [0.001, 0.01], tune_seeds: 1}"
    )
    before = ablation.run(study, store=tmp_path)
    old_run_ids = {run.info.run_id for run in mlflow_runs(tmp_path, "study").values()}
    change = TrainingChange(
        "ANs train differently", lambda config, image_count: bool(config.network.activation)
    )
    monkeypatch.setitem(TRAINING_CHANGES, 99, change)
    with pytest.warns(
        Note,
        match=r"4 of its 8 stored runs must be trained again, because ANs train differently.*study\.old1",
    ):
        ablation.run(study, store=tmp_path)
    assert count_runs(tmp_path) == 12
    versions = [
        {run.provenance.get("training version") for run in trial.runs.values()}
        for trial in Record(tmp_path).trials("study")
    ]
    assert versions == [{"99"}, {None}]
    assert set(ablation.studies(store=tmp_path)["study"]) == {
        "study",
        "study.rates",
        "study.old1",
        "study.old1.rates",
    }
    pd.testing.assert_frame_equal(ablation.trials("study.old1", store=tmp_path), before)
    assert {run.info.run_id for run in mlflow_runs(tmp_path, "study.old1").values()} == old_run_ids
    assert not {run.info.run_id for run in mlflow_runs(tmp_path, "study").values()} & old_run_ids
    for name in ("study", "study.old1"):
        assert ablation.export(name, 0, store=tmp_path, output=tmp_path / "model.safetensors").exists()


def test_search_keeps_its_configs_on_postgresql(study_file, tmp_path, database, monkeypatch):
    study = study_file(
        "model: {width: {low: 0.5, high: 1}}\ntrain: {epochs: 1}\nseeds: 1\nsearch: {trials: 3, stopping: false}"
    )
    before = ablation.run(study, store=tmp_path)
    monkeypatch.setitem(TRAINING_CHANGES, 99, TrainingChange("all changed", lambda config, image_count: True))
    with pytest.raises(ablation.BadInput, match="no longer allows 1"):
        ablation.run(study, ["train.epochs=2"], store=tmp_path)
    with pytest.warns(Note, match="3 of its 3 stored runs"):
        after = ablation.run(study, ["search.seed=5"], store=tmp_path)
    pd.testing.assert_frame_equal(after.drop(columns="seconds"), before.drop(columns="seconds"))
    pd.testing.assert_frame_equal(ablation.trials("study.old1", store=tmp_path), before)


def test_plan_checks_the_stored_study(study_file, tmp_path):
    study = study_file("train: {epochs: 1}\nseeds: 2")
    ablation.run(study, store=tmp_path)
    for override, message in {
        "train.epochs=2": "no longer allows 1",
        "data.limit=50": "was not set",
        "seeds=1": "has trials with 2",
    }.items():
        with pytest.raises(ablation.BadInput, match=message):
            ablation.plan(study, [override], store=tmp_path)


def test_splits_that_shared_copies_are_retrained(study_file, tmp_path, monkeypatch):
    study = study_file("train: {epochs: 1}\nseeds: 1")
    np.savez(
        tmp_path / "images.npz", **{name: array.repeat(2, 0) for name, array in image_arrays(100).items()}
    )
    with monkeypatch.context() as patch:  # as before 0.5.0
        patch.setattr(
            planning, "load_dataset", lambda *arguments: load_dataset(*arguments[:4], group_copies=False)
        )
        patch.setattr(ablation, "__version__", None)
        with pytest.warns(Note, match="validation images are copies"):
            ablation.run(study, store=tmp_path)
    record = Record(tmp_path)
    assert stored_dataset(record, record.study("study"), None).overlap
    with pytest.raises(ablation.BadInput, match="share copies of an image"):
        ablation.confirm("study", store=tmp_path)
    with pytest.warns(Note, match="copies of one image were in different splits"):
        assert list(ablation.run(study, store=tmp_path)["state"]) == ["complete"]
    assert count_runs(tmp_path) == 2


@pytest.fixture
def old_store(tmp_path):
    """A store of release 0.4.0, as if it had been trained with the installed torch."""
    store = shutil.copytree(OLD_STORE, tmp_path / "store")
    with sqlite3.connect(store / "ablation.db") as connection:
        connection.execute(
            "UPDATE runs SET environment = json_set(environment, '$.torch', ?)", [str(torch.__version__)]
        )
    return store


def test_old_study_resumes_after_comment_edit(old_store):
    before = ablation.trials("plain", store=old_store)
    (file := old_store / "networks.py").write_text(f"# A comment.\n{file.read_text()}")
    pd.testing.assert_frame_equal(ablation.run(old_store / "plain.yaml", store=old_store), before)
    assert count_runs(old_store) == 4 and tracking.open_client(old_store).get_experiment_by_name("plain")


def test_old_study_with_wrong_sites_is_retrained(old_store):
    before = ablation.trials("tokens", store=old_store)
    with pytest.warns(Note, match="2 of its 2 stored runs .* activation sites"):
        after = ablation.run(old_store / "tokens.yaml", store=old_store)
    assert list(after["state"]) == ["complete"] * 2 and after["parameters"][0] == before["parameters"][0] - 20
    assert after["activation.sites"][1] == "conv:first+dense:second+dense:encoder.activation"
    pd.testing.assert_frame_equal(ablation.trials("tokens.old1", store=old_store), before)
    assert "coefficients" in ablation.inspect("tokens", 1, store=old_store, output=old_store / "figures")


@pytest.mark.parametrize("file", sorted(OLD_STORE.glob("weights/*/*")), ids=lambda path: path.name[:6])
def test_old_model_file_gives_its_score(file):
    model, record = ablation.load(file, run_code=True), Record(OLD_STORE)
    test = stored_dataset(record, record.study("plain"), None).test
    accuracy = (model.predict(test.images.transpose(0, 3, 1, 2)).argmax(1) == test.targets).mean()
    assert accuracy == pytest.approx(model.card.scores["test_accuracy"])
    with pytest.raises(ablation.BadInput, match="pass run_code=True"):
        ablation.load(file)


def test_latencies_of_another_setup_are_measured_again(study_file, tmp_path):
    study = study_file("train: {epochs: 1}\nseeds: 1\nsearch: {cost: latency}")
    ablation.run(study, store=tmp_path)
    with sqlite3.connect(tmp_path / "ablation.db") as connection:
        connection.execute("UPDATE trials SET latency = 9000")
    assert ablation.run(study, store=tmp_path)["latency"][0] == 9000
    with sqlite3.connect(tmp_path / "ablation.db") as connection:
        connection.execute("UPDATE studies SET description = json_remove(description, '$.latency_setup')")
    latency = ablation.run(study, store=tmp_path)["latency"][0]
    assert latency < 9000 and mlflow_runs(tmp_path, "study")[0].data.metrics["latency"] == latency


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_model_in_package_trains_and_loads_without_its_files(study_file, tmp_path):
    (package := tmp_path / "project").mkdir()
    (package / "layers.py").write_text(
        "from torch import nn\ndef build_layer(): return nn.utils.weight_norm(nn.Linear(768, 8))"
    )
    (package / "network.py").write_text(
        "from torch import nn\nfrom .layers import build_layer\n"
        "def build(): return nn.Sequential(nn.Flatten(), build_layer(), nn.ReLU(), nn.Linear(8, 4))"
    )
    trials = ablation.run(
        study_file("model: {family: project/network.py:build}\ntrain: {epochs: 2}\nseeds: 1"), store=tmp_path
    )
    shutil.rmtree(package)
    model = ablation.load(
        ablation.export("study", 0, store=tmp_path, output=tmp_path / "m.safetensors"), run_code=True
    )
    arrays = image_arrays()
    predictions = model.predict(arrays["x_test"].transpose(0, 3, 1, 2)).argmax(1)
    assert (predictions == arrays["y_test"]).mean() == trials["test_accuracy"][0]

"""Weights that users need are never deleted or replaced by damaged ones."""

import shutil
import sqlite3

import pytest
import safetensors.torch
import torch

import ablation
from ablation.cluster import session
from ablation.errors import Note
from ablation.store.record import Record

# The narrow trial learns nothing at the low rate, so it is on the front only by its size.
STUDY = "train: {epochs: 2, batch_size: 36, lr: [0.01, 1e-9]}\nseeds: 1\nsearch: {sampler: grid}"


@pytest.fixture(scope="module", autouse=True)
def ray():
    with session.embedded(0):
        yield


def export(store, trial, **options):
    return ablation.export("study", trial, store=store, output=store / "model.safetensors", **options)


def list_weights(store):
    return set(store.glob("weights/*/*"))


def test_dominated_arm_keeps_weights(study_file, tmp_path):
    study = study_file(
        "train: {epochs: 2, lr: 1e-9}\nseeds: 1\nablate: {arms: {small: {model.width: 0.5, train.lr: 0.01}}}"
    )
    ablation.run(study, store=tmp_path)
    assert list(ablation.pareto("study", store=tmp_path)["arm"]) == ["small"]
    assert ablation.load(export(tmp_path, 0)).card.settings["train.lr"] == 1e-9


def test_confirmed_trial_keeps_weights(study_file, tmp_path):
    study = study_file(STUDY)
    ablation.run(study, ["train.lr=1e-9"], store=tmp_path)
    ablation.confirm("study", seeds=1, store=tmp_path)
    ablation.run(study, store=tmp_path)
    assert list(ablation.pareto("study", store=tmp_path)["trial"]) == [1]
    assert ablation.load(export(tmp_path, 0)).card.seed == 0 and len(list_weights(tmp_path)) == 3


def test_trial_that_reaches_the_front_later_gets_all_seeds(study_file, tmp_path):
    study = study_file(STUDY)
    ablation.run(study, store=tmp_path)
    assert list(ablation.pareto("study", store=tmp_path)["trial"]) == [0] and len(list_weights(tmp_path)) == 1
    with sqlite3.connect(tmp_path / "ablation.db") as connection:  # so that a further seed drops the leader
        connection.execute(
            "UPDATE runs SET val_accuracy = -9 WHERE id = (SELECT run FROM trial_runs WHERE trial = 0)"
        )
    with pytest.warns(Note, match="restore weights"):
        ablation.run(study, ["seeds=2"], store=tmp_path)
    assert list(ablation.pareto("study", store=tmp_path)["trial"]) == [1]
    for seed, run in Record(tmp_path).trials("study")[1].runs.items():
        assert ablation.load(export(tmp_path, 1, seed=seed)).card.scores["test_accuracy"] == run.test_score


@pytest.mark.parametrize("loss", ["emptied", "older backup"])
def test_lost_record_causes_no_deletion(study_file, tmp_path, loss):
    study = study_file(STUDY)
    ablation.run(study, ["train.lr=1e-9"], store=tmp_path)
    shutil.copy(tmp_path / "ablation.db", tmp_path / "backup.db")
    ablation.run(study, store=tmp_path)
    expected = list_weights(tmp_path)
    (tmp_path / "ablation.db").write_bytes(
        b"" if loss == "emptied" else (tmp_path / "backup.db").read_bytes()
    )
    ablation.run(study, ["train.lr=[1e-9, 2e-9]"], store=tmp_path)
    assert expected and expected <= list_weights(tmp_path)


def test_damaged_weights_spare_an_export(study_file, tmp_path):
    ablation.run(study_file(STUDY), store=tmp_path)
    [file], expected = list_weights(tmp_path), export(tmp_path, 0).read_bytes()
    flipped = expected[:-99] + bytes([expected[-99] ^ 1]) + expected[-98:]
    for content in (b"", expected[:-10], flipped, expected.replace(b'seed\\": 0', b'seed\\": 7')):
        file.write_bytes(content)
        with pytest.raises(ablation.AblationError, match="is damaged; --retrain"):
            export(tmp_path, 0)
        assert (tmp_path / "model.safetensors").read_bytes() == expected
    assert export(tmp_path, 0, retrain=True).read_bytes() == expected


@pytest.mark.parametrize("metadata", ['{"format": 1', "[]", '{"format": 1}', '{"format": 3, "checksum": ""}'])
def test_damaged_metadata_is_named(tmp_path, metadata):
    safetensors.torch.save_file({"a": torch.zeros(1)}, tmp_path / "model", {"ablation": metadata})
    with pytest.raises(ablation.BadInput, match=r"is damaged|does not describe a model"):
        ablation.load(tmp_path / "model")

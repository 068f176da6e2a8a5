import math
import shutil
import sqlite3
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import ablation
from ablation.api.stored_data import stored_dataset
from ablation.errors import Note
from ablation.spec.space import config_of
from ablation.store.record import Record
from tests.helpers import add_study, make_result

FIXTURES = Path(__file__).parent / "stores"


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path / "store", create=True)


def test_a_trials_state_and_figures_follow_from_its_runs(record):
    study = add_study(record, "s", [(10, [0.5, 0.7]), (5, [0.9, None]), (1, [0.99]), (2, [])])
    record.amend(study, record.trials("s")[3], error="OSError: gone")
    trials = ablation.trials("s", store=record.folder)
    assert list(trials["state"]) == ["complete", "diverged", "stopped", "failed"]
    assert list(trials["seeds"]) == [2, 2, 1, 0]
    assert list(trials["diverged_seeds"]) == [0, 1, 0, 0]
    assert list(trials["val_accuracy"]) == pytest.approx([0.6, math.nan, 0.99, math.nan], nan_ok=True)
    assert trials["val_accuracy_std"][0] == pytest.approx(math.sqrt(0.02))
    assert list(ablation.pareto("s", store=record.folder)["trial"]) == [0]
    assert ablation.studies(store=record.folder).iloc[0].tolist()[:8] == ["s", "stopped", 3, 4, 1, 1, 1, 0.6]
    with record.driving("s"):
        assert ablation.trials("s", store=record.folder)["state"][2] == "running"


def test_a_run_is_shared_by_studies_on_one_kind_of_device(record):
    add_study(record, "first", [(10, [0.5, 0.7])])
    second = add_study(record, "second", [(10, [])], seeds=3)
    [trial] = record.trials("second")
    record.reuse_runs(second, trial, "cuda", {}, lambda run: [])
    assert trial.missing(range(3)) == (0, 1, 2)
    record.add_run(second, trial, make_result(0, 0.123))
    record.reuse_runs(second, trial, "cpu", {}, lambda run: [])
    assert [run.val_score for run in record.trials("second")[0].runs.values()] == [0.5, 0.7]


def test_a_second_driver_is_refused_but_another_study_is_not(record):
    other = Record(record.folder)
    with record.driving("s"), other.driving("t"), pytest.raises(ablation.BadInput, match="already running"):
        other.driving("s").__enter__()


def test_reading_creates_nothing_and_names_the_way_out(record, tmp_path):
    with pytest.raises(ablation.BadInput, match="holds none"):
        ablation.trials("s", store=tmp_path / "nowhere")
    assert ablation.studies(store=tmp_path / "nowhere").empty
    assert not (tmp_path / "nowhere").exists()
    add_study(record, "lenet", [])
    with pytest.raises(ablation.BadInput, match=r"did you mean lenet\?"):
        ablation.pareto("lenett", store=record.folder)


def test_a_newer_format_is_refused_untouched(record):
    with sqlite3.connect(file := record.folder / "ablation.db") as connection:
        connection.execute("UPDATE store_format SET version = 99")
    before = file.read_bytes()
    with pytest.raises(ablation.BadInput, match="has format 99, and this release reads up to format 4"):
        Record(record.folder, create=True)
    assert file.read_bytes() == before


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / "ablation.db").write_text("not a database, but long enough to be read as one" * 9)
    with pytest.raises(ablation.AblationError, match=r"ablation\.db: file is not a database"):
        ablation.studies(store=tmp_path)


def assert_resumes(file, store, name, is_stale):
    """A study that skipped many images in each epoch is trained again. Any other has nothing to train."""
    stored = ablation.trials(name, store=store)
    with pytest.warns(Note, match="do not fill a batch") if is_stale else nullcontext():
        resumed = ablation.run(file, store=store)
    assert list(resumed["parameters"]) == list(stored["parameters"])
    pd.testing.assert_frame_equal(
        ablation.trials(f"{name}.old1", store=store) if is_stale else resumed, stored
    )


@pytest.mark.parametrize("fixture", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def test_a_store_of_each_released_format_opens_whole(fixture, tmp_path):
    store = shutil.copytree(fixture, tmp_path / "store")
    found = ablation.trials("fixture", store=store)
    expected = pd.read_csv(fixture / "trials.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected.astype(found.dtypes[expected.columns]))
    assert [len(run.curve) for run in Record(store).trials("fixture", [0])[0].runs.values()] == [2, 2]
    assert_resumes(
        fixture / "study.yaml", store, "fixture", is_stale=fixture.name in ("format-1", "format-2")
    )
    effects = ablation.effects("arms", store=store).replace("", None)
    expected = pd.read_csv(fixture / "effects.csv")
    pd.testing.assert_frame_equal(
        effects[expected.columns], expected.astype(effects.dtypes[expected.columns])
    )
    assert len(ablation.effects("arms", of="factors", store=store)) == 3
    assert_resumes(fixture / "ablation.yaml", store, "arms", is_stale=fixture.name != "format-4")


def test_a_name_is_the_same_however_its_accents_are_stored(record, study_file):
    name = ablation.plan(study_file(name="cafe\u0301 \U0001f468\u200d\U0001f52c")).name
    assert name.startswith("caf\u00e9")
    add_study(record, name, [(10, [0.5, 0.7])])
    assert len(ablation.trials(name.replace("\u00e9", "e\u0301"), store=record.folder)) == 1


def test_a_store_of_format_1_is_read_untouched_and_marked_when_first_written(tmp_path):
    store = shutil.copytree(FIXTURES / "format-1", tmp_path / "store")
    before = (store / "ablation.db").read_bytes()
    for trial in Record(store).trials("fixture") + Record(store).trials("arms"):
        config = config_of(trial.settings)
        assert (config.settings, config.identity) == (trial.settings, trial.config)
    data = store / "images.npz"
    assert ablation.load(
        ablation.export("fixture", 0, output=tmp_path / "m.safetensors", retrain=True, data=data, store=store)
    )
    assert (store / "ablation.db").read_bytes() == before
    Record(store, create=True)
    assert sqlite3.connect(store / "ablation.db").execute("SELECT * FROM store_format").fetchall() == [(4,)]


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("*/weights/*/*")), ids=lambda path: path.name[:6] + path.name[-18:-12]
)
def test_weights_of_each_released_format_still_give_their_score(file):
    model, record = ablation.load(file), Record(file.parents[2])
    test = stored_dataset(record, record.study("fixture"), None).test
    found = (model.predict(test.images.transpose(0, 3, 1, 2)).argmax(1) == test.targets).mean()
    assert found == pytest.approx(model.card.scores["test_accuracy"])


@pytest.mark.parametrize("column", ["studies.description", "trials.settings", "runs.environment"])
def test_damaged_json_is_named(record, tmp_path, column):
    add_study(record, "s", [(10, [0.5, 0.7])])
    with sqlite3.connect(record.folder / "ablation.db") as connection:
        connection.execute("UPDATE {} SET {} = '{{\"a\":'".format(*column.split(".")))
    with pytest.raises(ablation.AblationError, match="is damaged: a stored value is not valid JSON"):
        ablation.make_report("s", store=record.folder, output=tmp_path / "report.html")


def test_fronts_on_different_data_are_labelled(record, tmp_path):
    add_study(record, "first", [(10, [0.5, 0.7])])
    second = add_study(record, "second", [(20, [0.8, 0.9])], first_width=2)
    assert "data" not in ablation.pareto("first", "second", store=record.folder)
    record.save_study(replace(second, data_digest="other"))
    with pytest.warns(Note, match=r"different data.*first on digits \(data\), second on digits \(other\)"):
        table = ablation.pareto("first", "second", store=record.folder, output=tmp_path / "fronts.svg")
    assert list(table["data"]) == ["digits (data)", "digits (other)"]
    assert "second, on digits (other)" in (tmp_path / "fronts.svg").read_text()


@pytest.mark.parametrize("name", [r"AN $\bm{x}$", "$a_b_c$ and $", "$$"])
def test_dollar_signs_stay_text(record, tmp_path, name):
    add_study(record, name, [(10, [0.5, 0.7]), (20, [0.8, 0.9])])
    ablation.pareto(name, store=record.folder, output=tmp_path / "front.svg")
    assert name in (tmp_path / "front.svg").read_text()
    ablation.figures(name, store=record.folder)["front"].savefig(tmp_path / "front.png")

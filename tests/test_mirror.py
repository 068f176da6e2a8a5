import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ablation.api.browsing import open_mirror
from ablation.errors import AblationError, Note
from ablation.store import tracking
from ablation.store.experiments import KEY
from ablation.store.follower import Follower, await_followers
from ablation.store.record import Record
from ablation.train.job import EpochReport
from tests.helpers import add_study, make_result, mlflow_runs

TRIALS = [(10, [0.5, 0.7]), (20, [0.8, 0.8]), (30, [0.7, 0.7]), (5, [0.9, None]), (15, [0.95])]


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    record = Record(tmp_path_factory.mktemp("store"), create=True)
    tracking.open_client(record.folder)
    return record.folder


@pytest.fixture
def record(empty_store, tmp_path):
    return Record(shutil.copytree(empty_store, tmp_path / "a store, 100% #1"))


def mirror_all(record, name="s"):
    mirror = open_mirror(record, record.study(name))
    mirror.align(driven=False)
    mirror.update_artifacts()
    return mirror


def with_picture(record):
    client = tracking.open_client(record.folder)
    return [n for n, run in mlflow_runs(record.folder, "s").items() if client.list_artifacts(run.info.run_id)]


def history(record, number, key):
    run = mlflow_runs(record.folder, "s")[number]
    return sorted(
        (each.step, each.value)
        for each in tracking.open_client(record.folder).get_metric_history(run.info.run_id, key)
    )


def test_each_trial_is_one_run_however_often_it_is_mirrored(record):
    add_study(record, "s", TRIALS)
    mirror_all(record), mirror_all(record)
    runs = mlflow_runs(record.folder, "s")
    assert [run.info.status for run in runs.values()] == ["FINISHED"] * 3 + ["FAILED", "KILLED"]
    assert [run.data.tags["on_front"] for run in runs.values()] == ["true"] * 2 + ["false"] * 3
    assert with_picture(record) == [0, 1]
    assert runs[1].info.run_name == "#1 AN width 1.125"
    assert runs[1].data.params["activation.order"] == "4"
    assert "activation.order" not in runs[0].data.params
    metrics = runs[0].data.metrics
    assert [metrics[key] for key in ("parameters", "val_accuracy", "seed_1/val_accuracy")] == [10, 0.6, 0.7]
    assert history(record, 0, "seed_1/curve/val_accuracy") == [(1, 0.125), (2, 0.7)]
    assert history(record, 0, "curve/mean_of_2/val_accuracy") == [(1, 0.125), (2, 0.6)]


def test_tags_and_picture_follow_the_front_and_live_curves_are_not_doubled(record):
    study = add_study(record, "s", TRIALS)
    mirror, result = mirror_all(record), make_result(1, 0.85)
    mirror.update([4], driven=True)
    mirror.add_epochs(4, [EpochReport(1, 1, result.curve[0])])
    assert mlflow_runs(record.folder, "s")[4].info.status == "RUNNING"
    assert history(record, 4, "seed_1/curve/val_accuracy") == [(1, 0.125)]
    record.add_run(study, record.trials("s")[4], result)
    mirror_all(record)
    runs = mlflow_runs(record.folder, "s")
    assert (
        [n for n, run in runs.items() if run.data.tags["on_front"] == "true"]
        == with_picture(record)
        == [0, 4]
    )
    assert runs[4].data.metrics["val_accuracy"] == 0.9
    assert history(record, 4, "seed_1/curve/val_accuracy") == [(1, 0.125), (2, 0.85)]


def test_a_further_seed_replaces_the_summary(record):
    study = add_study(record, "s", TRIALS[:2])
    mirror_all(record)
    record.save_study(replace(study, seeds=3))
    for trial, accuracy in zip(record.trials("s"), (0.3, None), strict=True):
        record.add_run(study, trial, make_result(2, accuracy))
    mirror_all(record)
    found = [run.data.metrics["val_accuracy"] for run in mlflow_runs(record.folder, "s").values()]
    assert found == pytest.approx([0.5, float("nan")], nan_ok=True)


def test_what_was_deleted_in_the_ui_comes_back(record):
    add_study(record, "s", TRIALS[:2])
    mirror, client = mirror_all(record), tracking.open_client(record.folder)
    before = [run.info.run_id for run in mlflow_runs(record.folder, "s").values()]
    client.delete_experiment(mirror.experiment_id)
    mirror_all(record)
    client.delete_run(before[0])
    mirror_all(record)
    assert [run.info.run_id for run in mlflow_runs(record.folder, "s").values()] == before


def test_a_moved_store_keeps_its_pictures(record, tmp_path):
    add_study(record, "s", TRIALS[:2])
    mirror_all(record)
    moved = Record(record.folder.rename(tmp_path / "moved"))
    mirror_all(moved)
    assert with_picture(moved) == [0, 1]


@pytest.mark.parametrize("name", ["Default", "a'b\"; DROP TABLE runs; ../$x$ <b> é"])
def test_any_name_is_only_a_name(record, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_study(record, name, TRIALS[:1])
    mirror_all(record, name)
    assert len(mlflow_runs(record.folder, name)) == 1
    assert [record.folder / "artifacts" in path.parents for path in tmp_path.rglob("front.png")] == [True]


def test_a_broken_mlflow_is_reported_once_the_results_are_safe(record):
    study = add_study(record, "s", TRIALS)

    def refuse():
        raise OSError("disk full")

    followers = [Follower(refuse), Follower(lambda: open_mirror(record, study))]
    with pytest.warns(Note, match="disk full") as notes:
        for follower in followers:
            follower.close()
        await_followers(followers)
    assert "results are recorded" in str(notes[-1].message)
    assert len(mlflow_runs(record.folder, "s")) == len(TRIALS)


def test_a_run_that_a_slow_server_made_twice_is_kept_once(record):
    add_study(record, "s", TRIALS[:1])
    mirror, client = mirror_all(record), tracking.open_client(record.folder)
    [run] = mlflow_runs(record.folder, "s").values()
    client.create_run(mirror.experiment_id, tags={KEY: run.data.tags[KEY], "trial": "0"})
    mirror_all(record), mirror_all(record)
    assert [each.info.run_id for each in mlflow_runs(record.folder, "s").values()] == [run.info.run_id]


def test_renamed_experiment_is_found(record):
    add_study(record, "s", TRIALS)
    client, experiment_id = tracking.open_client(record.folder), mirror_all(record).experiment_id
    client.rename_experiment(experiment_id, "for the paper")
    assert mirror_all(record).experiment_id == experiment_id
    assert len(client.search_runs([experiment_id])) == len(TRIALS) and not client.get_experiment_by_name("s")


def test_long_run_name_fits_its_column(record):
    study = add_study(record, "s", TRIALS[:1])
    record.save_study(
        replace(
            study,
            arms=[
                {
                    "name": "x" * 200,
                    "config": record.trials("s")[0].config,
                    "settings": record.trials("s")[0].settings,
                }
            ]
            * 2,
        )
    )
    mirror_all(record)
    assert len(mlflow_runs(record.folder, "s")[0].info.run_name) == 250


def test_database_of_other_mlflow_versions(record, tmp_path):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    add_study(record, "s", TRIALS)
    mirror_all(record)
    run_ids = [run.info.run_id for run in mlflow_runs(record.folder, "s").values()]
    # Copies, since MLflow checks a database only once in a process.
    older, newer = (shutil.copytree(record.folder, tmp_path / name) for name in ("older", "newer"))
    command.downgrade(_get_alembic_config(tracking.tracking_uri(older)), "-2")
    assert [run.info.run_id for run in mlflow_runs(older, "s").values()] == run_ids
    with sqlite3.connect(newer / "mlflow.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(AblationError, match="written by a newer MLflow"):
        tracking.open_client(newer)


def test_two_stores_are_set_up_at_once(tmp_path):
    stores = [Record(tmp_path / name, create=True).folder for name in "ab"]
    with ThreadPoolExecutor() as threads:
        clients = list(threads.map(tracking.open_client, stores))
    assert all(client.get_experiment_by_name("Default") for client in clients)

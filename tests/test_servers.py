"""The record in PostgreSQL, MLflow on a server, and their passwords."""

import math
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psycopg
import pytest

import ablation
from ablation.api.browsing import open_mirror
from ablation.errors import Note
from ablation.store import tracking
from ablation.store.record import Record
from tests.helpers import add_study, command, make_result, mlflow_runs
from tests.servers import QUOTED, SECRET, free_port

TRIALS = [(10, [0.5, 0.7]), (20, [1 / 3, 0.9]), (5, [0.9, None]), (15, [0.95]), (2, [])]
HERE = Path(__file__).parent


def test_postgresql_holds_what_sqlite_holds(database, tmp_path, monkeypatch):
    found = []
    for folder in ("on-server", "in-file"):
        record = Record(tmp_path / folder, create=True)
        study = add_study(record, "a'b; é %s", TRIALS)
        stop = {"by": 0, "forecast": [0.1, math.inf, math.inf], "curve": [], "seconds": 1}
        record.amend(study, record.trials(study.name)[3], stop=stop)
        record.add_run(add_study(record, "other", [(10, [])]), record.trials("other")[0], make_result(0, 0.1))
        assert record.trials(study.name)[3].stop == stop
        assert record.trials("other")[0].runs[0].val_score == 0.5
        assert len(record.environments(study.name)) == 1
        found.append(record.table(study))
        monkeypatch.delenv("ABLATION_DATABASE_URL", raising=False)
    pd.testing.assert_frame_equal(*found, check_exact=True)
    assert not (tmp_path / "on-server" / "ablation.db").exists()


@pytest.mark.parametrize("dump", sorted(HERE.glob("dumps/*.sql")), ids=lambda path: path.stem)
def test_a_database_of_each_released_format_opens_whole(dump, database, tmp_path):
    with psycopg.connect(database) as connection:
        connection.execute(dump.read_text())
    found, expected = (
        ablation.trials("fixture", store=tmp_path),
        pd.read_csv(HERE / "stores" / dump.stem / "trials.csv"),
    )
    pd.testing.assert_frame_equal(found[expected.columns], expected.astype(found.dtypes[expected.columns]))
    assert len(ablation.effects("arms", of="factors", store=tmp_path)) == 3
    with psycopg.connect(database) as connection:
        connection.execute("UPDATE ablation_record.store_format SET version = 99")
    with pytest.raises(ablation.BadInput, match=r"the store postgresql://127\S+ has format 99"):
        Record(tmp_path, create=True)


def test_a_driver_keeps_its_lock_through_a_restart_unless_another_took_it(database, postgres, tmp_path):
    record, elsewhere = Record(tmp_path / "a", create=True), Record(tmp_path / "b")
    with record.driving("s"), elsewhere.driving("t"):
        assert elsewhere.is_driven("s") and record.is_driven("s") and not record.is_driven("u")
        postgres.control("stop")
        threading.Timer(1, postgres.control, ["start"]).start()
        with pytest.warns(Note, match="waiting up to 300 s for the record postgresql://127"):
            add_study(record, "s", TRIALS)
        with pytest.raises(ablation.BadInput, match="already running in postgresql://127"):
            elsewhere.driving("s").__enter__()
    assert len(elsewhere.trials("s")) == len(TRIALS)
    with record.driving("s"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("ablation.store.postgres._RETAKE_SECONDS", 0)
        postgres.control("restart")
        with elsewhere.driving("s"), pytest.raises(ablation.AblationError, match="another driver took over"):
            add_study(record, "s", [])


def test_asking_whether_a_study_runs_never_disturbs_a_writer(database, postgres, tmp_path, monkeypatch):
    record, done = Record(tmp_path / "a", create=True), threading.Event()

    def ask():
        answers = set()
        while not done.is_set():
            answers.add((record.is_driven("s"), record.is_driven("idle")))
        return answers

    with record.driving("s"), ThreadPoolExecutor() as pool:
        asking = [pool.submit(ask) for _ in range(2)]
        try:
            for number in range(10):
                add_study(record, f"s{number}", TRIALS)
        finally:
            done.set()
        assert [each.result() for each in asking] == [{(True, False)}] * 2
        monkeypatch.setenv("ABLATION_DATABASE_URL", postgres.new_database())
        assert not Record(tmp_path / "b", create=True).is_driven("s")


def test_a_folder_serves_one_record(database, postgres, tmp_path, monkeypatch):
    Record(tmp_path / "on-server", create=True)
    own = shutil.copytree(HERE / "stores" / "format-3", tmp_path / "own")
    with pytest.raises(ablation.BadInput, match="has a record of its own"):
        Record(own, create=True)
    monkeypatch.setenv("ABLATION_DATABASE_URL", postgres.new_database())
    with pytest.raises(ablation.BadInput, match="only moved"):
        Record(tmp_path / "on-server", create=True)
    monkeypatch.delenv("ABLATION_DATABASE_URL")
    with pytest.raises(ablation.BadInput, match=r"is in postgresql://127\S+; set ABLATION_DATABASE_URL"):
        Record(tmp_path / "on-server", create=True)


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("postgresql://user:{secret}@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgres://user@127.0.0.1:{port}/postgres?password={secret}", "password authentication failed"),
        ("postgresql://user:{quoted}@127.0.0.1:{port}/missing", "does not exist"),
        ("postgresql://user:{secret}@127.0.0.1:{closed}/postgres", "refused"),
        ("postgresql://user:a@{secret}@127.0.0.1:{port}/postgres", "percent-encode"),
        ("postgresql://user:{secret}/a@127.0.0.1:{port}/postgres", "percent-encode"),
        ("postgresql://user:{secret}", "must be postgresql://USER"),
        ("mysql://user:{secret}@127.0.0.1/postgres", "must start with postgresql://"),
    ],
)
def test_a_wrong_address_is_said_at_once_without_its_password(address, said, postgres, tmp_path, monkeypatch):
    values = {"secret": SECRET, "quoted": QUOTED, "port": postgres.port, "closed": free_port()}
    monkeypatch.setenv("ABLATION_DATABASE_URL", address.format(**values))
    with pytest.raises(ablation.AblationError, match=said) as raised:
        ablation.studies(store=tmp_path)
    assert SECRET not in str(raised.value)
    assert raised.value.__context__ is None or raised.value.__suppress_context__


def test_an_address_given_as_the_store_makes_no_folder(study_file, tmp_path):
    done = command(
        "run", study_file(), f"--store=postgresql://u:{SECRET}@127.0.0.1/x", status=2, cwd=tmp_path
    )
    assert "ABLATION_DATABASE_URL" in done.stderr and SECRET not in done.stderr
    assert not list(tmp_path.glob("postgres*"))


def test_namesakes_from_two_stores_never_share_an_experiment(mlflow_gate, tmp_path):
    experiments = []
    for folder, trials in (("mine", TRIALS[:2]), ("yours", TRIALS[:1])):
        record = Record(tmp_path / folder, create=True)
        study = add_study(record, "namesake", trials)
        for _ in range(2):
            record.save_study(study)
            (mirror := open_mirror(record, study)).align(driven=False)
            experiments.append(mirror.experiment_id)
    client = tracking.open_client(tmp_path)
    assert [len(client.search_runs([each])) for each in experiments] == [2, 2, 1, 1]
    assert len(set(experiments)) == 2


def test_a_sweep_on_both_servers_is_whole_and_leaks_no_password(database, mlflow_gate, study_file, tmp_path):
    study = study_file("model: {width: [0.5, 1]}\ntrain: {epochs: 2}\nseeds: 2", "servers")
    (laptop := tmp_path / "laptop").mkdir()
    done = [command("run", study, cwd=tmp_path)]
    # Another machine has none of the store's files.
    done += [command(name, "servers", cwd=laptop) for name in ("report", "ui")]
    ablation.make_report("servers", store=laptop, output=laptop / "again.html")
    assert done[-1].stdout.startswith(f"http://127.0.0.1:{mlflow_gate.server_port}/#/experiments/")
    trials, runs = ablation.trials("servers", store=laptop), mlflow_runs(laptop, "servers")
    assert [run.data.metrics["val_accuracy"] for run in runs.values()] == list(trials["val_accuracy"])
    client = tracking.open_client(laptop)
    held = {n: {each.path for each in client.list_artifacts(run.info.run_id)} for n, run in runs.items()}
    front = set(ablation.pareto("servers", store=laptop)["trial"])
    assert {number for number, names in held.items() if names >= {"front.png", "model"}} == front
    assert sum("report.html" in names for names in held.values()) == 1
    assert not list(tmp_path.rglob("*.db"))
    for name in ("ablation", "code", "torch", "numpy", "numba", "ray", "python", "device", "data"):
        assert runs[0].data.tags[f"environment.{name}"]

    with psycopg.connect(database) as connection:
        rows = [
            connection.execute(f"TABLE ablation_record.{name}").fetchall()
            for name in ("studies", "trials", "runs")
        ]
    texts = [repr(rows), repr(runs), *(each.stdout + each.stderr for each in done)]
    texts += [file.read_text("latin-1") for file in tmp_path.rglob("*") if file.is_file()]
    assert [text[:200] for text in texts if SECRET in text] == []

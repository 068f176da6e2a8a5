"""While Ray runs, writing C's environment can crash the process."""

import os

import pytest

from ablation.cluster import tuning
from ablation.store import tracking


@pytest.fixture
def written(monkeypatch):
    names = []
    with monkeypatch.context() as patched:
        patched.setattr(os, "putenv", lambda name, _: names.append(os.fsdecode(name)))
        patched.setattr(os, "unsetenv", lambda name: names.append(os.fsdecode(name)))
        yield names


def test_tune_is_configured_and_restored_without_writing_the_environment(written):
    before, _ = dict(os.environ), written.clear()
    with tuning._configured_tune():
        assert os.environ["TUNE_DISABLE_SIGINT_HANDLER"] == "1"
    assert (dict(os.environ), written) == (before, [])


def test_mlflow_is_configured_without_writing_the_environment(written, tmp_path):
    tracking.open_client(tmp_path)
    assert tracking.OFFLINE.items() <= os.environ.items()
    assert not {*written} & {*tracking.OFFLINE}

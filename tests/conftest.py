import os

import pytest
import torch
from hypothesis import settings
from playwright.sync_api import sync_playwright

from ablation.train.devices import EMULATE_GPUS_VARIABLE
from tests.helpers import program, write_images
from tests.servers import mlflow_server, postgres_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
for variable in ("ABLATION_DATABASE_URL", "MLFLOW_TRACKING_URI"):
    os.environ.pop(variable, None)  # the tests must never write to real servers
os.environ[EMULATE_GPUS_VARIABLE] = "1"
torch.set_num_threads(1)
torch.backends.cudnn.allow_tf32 = False  # plain float32 is the kernels' reference
if not torch.cuda.is_available():
    # Read when a kernel is defined.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def study_file(tmp_path):
    """Writes a study on a small .npz, with the given lines after `name` and `data`."""

    def write(text="", name="study"):
        write_images(tmp_path / "images.npz")
        path = tmp_path / "study.yaml"
        path.write_text(f"name: {name}\ndata: {{source: images.npz}}\n{text}", encoding="utf-8")
        return path

    return write


@pytest.fixture
def page():
    """A Chromium page that can resolve no name, and so reaches only this machine."""
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    offline.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=offline)
        yield browser.new_page(viewport={"width": 1600, "height": 1000})
        browser.close()


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def database(postgres, monkeypatch):
    """An empty database, which the record then uses."""
    monkeypatch.setenv("ABLATION_DATABASE_URL", address := postgres.new_database())
    return address


@pytest.fixture(scope="session")
def running_mlflow(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as gate:
        yield gate


@pytest.fixture
def mlflow_gate(running_mlflow, monkeypatch):
    """An MLflow server, which the mirror then uses. It is shared, so each test needs a study name of its own."""
    running_mlflow.is_down, running_mlflow.delay = False, 0
    monkeypatch.setenv("MLFLOW_TRACKING_URI", running_mlflow.address)
    return running_mlflow

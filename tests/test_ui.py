"""`ablation ui`, in a real browser."""

import os
import re
import signal
import subprocess

import psutil
import pytest
from playwright.sync_api import expect

from ablation.store.record import Record
from tests.helpers import ABLATION, add_study, alive, mlflow_runs, wait_for


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    record = Record(store, create=True)
    add_study(record, "first <b>study</b>", [(1000, [0.5, 0.6]), (2000, [0.25, 0.5]), (3000, [0.75, 0.875])])
    add_study(record, "later", [(7000, [0.5, 0.5])], first_width=3)
    arguments = [*ABLATION, "ui", "first <b>study</b>", "--store", store, "--no-browser"]
    with psutil.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        helpers = server.children(recursive=True)
        try:
            yield url, store, helpers
        finally:
            os.kill(server.pid, signal.SIGINT)
    assert server.returncode == 130
    wait_for(lambda: not any(map(alive, helpers)), 20)


def test_it_opens_on_the_studys_runs_best_first(served, page):
    page.goto(served[0])
    names = page.get_by_role("link", name="width")
    expect(names).to_have_text(["#2 ReLU width 1.25", "#0 ReLU width 1", "#1 AN width 1.125"], timeout=60_000)
    expect(page.get_by_role("gridcell", name="0.8125")).to_be_visible()
    expect(page.get_by_role("gridcell", name="3000")).to_be_visible()
    expect(page.get_by_text("first <b>study</b>").first).to_be_visible()


def test_a_run_on_the_front_shows_its_curves_and_the_picture(served, page):
    url, store, _ = served
    run = mlflow_runs(store, "first <b>study</b>")[2].info.run_id
    address = f"{url.partition('?')[0]}/{run}"
    page.goto(f"{address}/model-metrics?workflowType=machine_learning")
    expect(page.get_by_text(re.compile(r"curve/mean_of_2\s*\(3\)")).first).to_be_visible(timeout=60_000)
    expect(page.locator(".scatterlayer .trace").first).to_be_attached(timeout=60_000)
    page.goto(f"{address}/artifacts/front.png?workflowType=machine_learning")
    expect(page.locator("img[src^='blob:']").first).to_have_js_property("naturalWidth", 1320, timeout=60_000)


def test_it_listens_on_loopback_only(served):
    sockets = [each for process in served[2] for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}

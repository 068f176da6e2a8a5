"""The report, in a real browser without a network."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

import ablation
from ablation.api.browsing import open_mirror
from ablation.report import page as report_page
from ablation.store.record import Record
from tests.helpers import add_study, command, mlflow_runs, run_ablation_on

HOSTILE = "</script><img src=x onerror=alert(1)> $a$"
SEARCH = [(1000 + 700 * n, [0.5 + n / 50 - n % 3 / 20, 0.52 + n / 50 - n % 3 / 20]) for n in range(15)]


@pytest.fixture
def opened(page, tmp_path):
    """Makes a study's report and opens it. Any request, dialog or console error fails the test."""
    trouble = []
    page.context.set_offline(True)
    page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: request.url.startswith("data:") or trouble.append(request.url))

    def open_report(*studies):
        url = ablation.make_report(*studies, store=tmp_path, output=tmp_path / "out.html").as_uri()
        page.goto(url)
        trouble.remove(url)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page.locator("#findings").inner_text()

    yield open_report
    assert trouble == []


def sections(page):
    return page.locator("section").evaluate_all("each => each.map(section => section.id)")


def test_a_search(opened, page, tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "MAX_ROWS", 10)
    add_study(record := Record(tmp_path, create=True), HOSTILE, [*SEARCH, (500, [0.9, None])])
    add_study(record, "_other", [(3000, [0.7, 0.7])], first_width=9)
    found = opened(HOSTILE, "_other")
    assert (
        "The most accurate of 15 complete trials is #12 ReLU width 2.5: 75.00 ± 1.41% on validation" in found
    )
    assert "1 of 32 runs diverged, in 1 trial." in found
    assert page.title() == page.locator("h1").inner_text() == HOSTILE
    assert sections(page) == [
        "findings", "front", "studies", "kinds", "importance", "hypervolume", "sites", "curves", "divergence", "trials", "reproduce",
    ]  # fmt: skip
    expect(page.locator("#importance")).to_contain_text("Observational")
    expect(page.locator("#trials tbody tr")).to_have_count(10)
    with page.expect_download() as download:
        page.locator("#trials").get_by_text("CSV", exact=True).click()
    assert len(pd.read_csv(download.value.path())) == 16


def test_pointing_at_a_drawn_trial_shows_its_config(opened, page, tmp_path):
    add_study(
        Record(tmp_path, create=True), "s", [(1000, [0.5, 0.5]), (4000, [0.8, 0.8]), (9000, [0.6, 0.6])]
    )
    opened("s")
    figure = page.locator("#front figure")
    pixels = np.asarray(Image.open(io.BytesIO(figure.screenshot())).convert("RGB"))
    # The one blue dot above the legend.
    y, x = np.argwhere((pixels[: len(pixels) * 3 // 4] == (0x00, 0x72, 0xB2)).all(2)).mean(0)
    figure.hover(position={"x": x, "y": y})
    expect(page.locator("#tip")).to_have_text(
        "#1 AN width 1.125 4,000 parameters validation 80.00 ± 0.00%, test 50.00 ± 0.00%"
    )
    ring, box = page.locator("#ring").bounding_box(), figure.bounding_box()
    assert (
        ring["x"] + ring["width"] / 2 - box["x"],
        ring["y"] + ring["height"] / 2 - box["y"],
    ) == pytest.approx((x, y), abs=3)
    figure.press("ArrowLeft")
    expect(page.locator("#tip")).to_contain_text("#0 ReLU")


def test_an_ablation(opened, page, study_file, tmp_path):
    def accuracy(settings, seed):
        noise = np.random.default_rng([seed, *str(settings).encode()]).normal(0, 0.003)
        if settings["activation.bound"] == "none" and seed % 2:
            return None
        return 0.7 - 0.05 * (settings["activation.kind"] == "relu") + noise

    text = f"ablate:\n  vary: {{activation.order: [1, 2], activation.sites: any}}\n  controls: wider\n  arms: {{'{HOSTILE}': {{activation.bound: none}}}}"
    path = study_file(text)
    run_ablation_on(path, tmp_path, accuracy)
    found = opened("study")
    assert "The arm “wider” (ReLU of width" in found
    assert "is worse by 4." in found or "is worse by 5." in found
    assert f"The arm “{HOSTILE}” diverged in 2 of 5 seeds" in found
    assert "which 5 seeds cannot settle; if that is the true effect, it takes" in found
    assert sections(page) == [
        "findings",
        "effects",
        "speed",
        "shapley",
        "front",
        "order",
        "sites",
        "curves",
        "divergence",
        "trials",
        "reproduce",
    ]
    assert str(tmp_path) not in page.content()
    planned = ablation.plan(path)
    path.write_text(page.locator("#reproduce pre").inner_text())
    assert ablation.plan(path) == planned


def test_a_study_of_one_trial(opened, page, tmp_path):
    add_study(Record(tmp_path, create=True), "s", [(1000, [0.5])], seeds=1)
    assert "The only complete trial is #0 ReLU width 1: 50.00% on validation" in opened("s")
    assert sections(page) == ["findings", "front", "curves", "divergence", "trials", "reproduce"]


def test_studies_in_which_everything_diverged(opened, page, study_file, tmp_path):
    add_study(Record(tmp_path, create=True), "s", [(10, [None, None]), (20, [None, None])], first_width=3)
    found = opened("s")
    assert "No trial is complete" in found
    assert "4 of 4 runs diverged" in found
    run_ablation_on(study_file("ablate: {controls: wider}"), tmp_path, lambda *_: None)
    assert "diverged in 5 of 5 seeds, so no arm can be compared with it" in opened("study")


def test_every_exhibit_exports_and_mlflow_holds_the_latest_report_once(tmp_path):
    study = add_study(record := Record(tmp_path, create=True), "a/b", SEARCH[:4])
    for _ in range(2):
        command("report", "a/b", "--store", ".", "--export", "paper", cwd=tmp_path)
    files = {path.name for path in (tmp_path / "paper").iterdir()}
    assert {f"front.{each}" for each in ("pdf", "svg", "png", "csv", "tex", "md")} | {
        "trials.tex",
        "curves.pdf",
    } <= files
    open_mirror(record, study).align(driven=False)
    runs = mlflow_runs(tmp_path, "a/b")
    [logged] = tmp_path.glob("artifacts/*/*/artifacts/report.html")
    assert (len(runs), logged.parents[1].name) == (4, runs[3].info.run_id)
    assert logged.read_bytes() == (tmp_path / "a_b.html").read_bytes()


def test_several_studies_share_a_front_plot_and_table(tmp_path):
    add_study(record := Record(tmp_path, create=True), "one", SEARCH[:4])
    add_study(record, "_two", [(500, [0.9, 0.9])], first_width=7)
    found = ablation.pareto("one", "_two", store=tmp_path, output=tmp_path / "both.svg")
    assert list(zip(found["study"], found["trial"], strict=True)) == [("one", 0), ("one", 3), ("_two", 0)]
    assert ">_two<" in (tmp_path / "both.svg").read_text()


def test_an_ablation_of_an_earlier_trial_can_be_reproduced_without_the_store(
    opened, page, study_file, tmp_path
):
    add_study(Record(tmp_path, create=True), "search", SEARCH[:2])
    path = study_file("ablate: {reference: {study: search, trial: 1}, controls: wider}")
    run_ablation_on(path, tmp_path, lambda *_: 0.5)
    assert "scores exactly the same under every seed" in opened("study")
    planned = ablation.plan(path, store=tmp_path)
    path.write_text(page.locator("#reproduce pre").inner_text())
    assert ablation.plan(path, store=tmp_path / "elsewhere") == planned


def test_a_wild_error_leaves_the_other_trials_readable_and_no_markup_in_a_figure(tmp_path):
    record = Record(tmp_path, create=True)
    study = add_study(record, "s", [(10, [1e5, 2e5]), (20, [0.5, 0.4]), (30, [0.1, 0.2])])
    record.save_study(
        replace(
            study,
            description=study.description
            | {"task": "denoise", "data": {"source": "digits", "noise_variance": 0.05}},
        )
    )
    ablation.make_report("s", store=tmp_path, output=tmp_path / "r.html", export=tmp_path / "out")
    figures = {path.stem: path.read_text() for path in (tmp_path / "out").glob("*.svg")}
    assert ">0.1<" in figures["front"]
    assert "cut off; reaches 1.5e+05" in figures["curves"]
    assert not [name for name, text in figures.items() if "mathdefault" in text]

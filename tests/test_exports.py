import json
from xml.etree import ElementTree

import pandas as pd
import pytest

import ablation
from ablation.report.front_figure import draw_front
from ablation.store.record import Record
from tests.helpers import add_study

NAME = "a $b$ <c> & [red]d"
TRIALS = [(1000, [0.5, 0.7]), (20_000, [0.8, 0.8]), (30_000, [0.7, 0.7]), (500, [0.9, None])]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    record = Record(tmp_path_factory.mktemp("store"), create=True)
    add_study(record, NAME, TRIALS)
    add_study(record, "diverged", [(10, [None, None])], first_width=5)
    return record.folder


@pytest.mark.parametrize("table", [ablation.trials, ablation.pareto])
@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        (".csv", pd.read_csv),
        (".PARQUET", pd.read_parquet),
        (".json", lambda path: pd.DataFrame(json.loads(path.read_text(), parse_constant=pytest.fail))),
    ],
)
def test_a_file_for_programs_holds_the_whole_table(store, tmp_path, table, suffix, read):
    frame = table(NAME, store=store, output=(path := tmp_path / "new" / f"out{suffix}"))
    pd.testing.assert_frame_equal(read(path).astype(frame.dtypes), frame, check_exact=True)


def test_the_public_columns_come_first(store):
    assert list(ablation.pareto(NAME, store=store).columns[:11]) == [
        "trial", "state", "parameters", "seeds", "val_accuracy", "val_accuracy_std",
        "test_accuracy", "test_accuracy_std", "flops", "seconds", "model.family",
    ]  # fmt: skip


def test_markdown_and_latex_show_results_and_the_searched_settings(store, tmp_path):
    ablation.pareto(NAME, store=store, output=tmp_path / "front.md")
    assert (tmp_path / "front.md").read_text().splitlines() == [
        "| trial | parameters | seeds | val_accuracy (%) | test_accuracy (%) | activation.kind | model.width |",
        "|---|---|---|---|---|---|---|",
        "| 0 | 1,000 | 2 | 60.00 ± 14.14 | 50.00 ± 0.00 | relu | 1 |",
        "| 1 | 20,000 | 2 | 80.00 ± 0.00 | 50.00 ± 0.00 | an | 1.125 |",
    ]
    ablation.trials(NAME, store=store, output=tmp_path / "all.tex")
    latex = (tmp_path / "all.tex").read_text()
    assert (
        r"trial & state & parameters & seeds & val accuracy (\%) & test accuracy (\%) & kind & width \\"
        in latex
    )
    assert r"0 & complete & 1,000 & 2 & 60.00 $\pm$ 14.14 & 50.00 $\pm$ 0.00 & relu & 1 \\" in latex
    assert r"3 & diverged & 500 & 2 &  &  & an & 1.375 \\" in latex


def test_the_figure_tells_front_kinds_and_dominated_trials_apart(store):
    [axes] = draw_front(ablation.trials(NAME, store=store), NAME).axes
    drawn = {line.get_label(): line for line in axes.lines if not line.get_label().startswith("_")}
    assert {name: line.get_xydata().tolist() for name, line in drawn.items()} == {
        "ReLU, on the front": [[1000, 60]],
        "AN, on the front": [[20_000, 80]],
        "ReLU, dominated": [[30_000, 70]],
    }
    assert drawn["ReLU, on the front"].get_marker() != drawn["AN, on the front"].get_marker()
    assert axes.get_xscale() == "log"
    [bar] = axes.collections[0].get_segments()
    assert bar[:, 1] == pytest.approx([60 - 14.142, 60 + 14.142], abs=0.001)


def test_each_picture_format_is_written_and_the_name_stays_text(store, tmp_path):
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        ablation.pareto(NAME, store=store, output=(path := tmp_path / f"front.{suffix}"))
        assert path.read_bytes().startswith(start)
    assert NAME in ElementTree.parse(tmp_path / "front.svg").getroot().itertext()
    assert b"/Type3" not in (tmp_path / "front.pdf").read_bytes()


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet", ".md", ".tex"])
def test_an_empty_front_is_an_empty_table(store, tmp_path, suffix):
    assert ablation.pareto("diverged", store=store, output=(path := tmp_path / f"front{suffix}")).empty
    assert path.stat().st_size


def test_a_refused_export_leaves_the_old_file(store, tmp_path):
    (path := tmp_path / "front.png").write_text("old")
    with pytest.raises(ablation.BadInput, match="no front to draw"):
        ablation.pareto("diverged", store=store, output=path)
    with pytest.raises(ablation.BadInput, match=r"must end in one of \.csv"):
        ablation.trials(NAME, store=store, output=path)
    with pytest.raises(ablation.BadInput, match="cannot write"):
        ablation.trials(NAME, store=store, output=path / "inside.csv")
    assert path.read_text() == "old"

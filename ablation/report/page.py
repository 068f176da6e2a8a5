"""The report as one HTML file that needs no network."""

import base64
import io
from pathlib import PurePath
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure

import ablation
from ablation.analysis.labels import label
from ablation.analysis.pareto import costs
from ablation.report.cells import scores, several
from ablation.report.exhibits import FRONT, Exhibit
from ablation.report.findings import findings
from ablation.report.results import Results
from ablation.report.tables import heading, is_wordy, table_text
from ablation.spec.document import to_yaml

MAX_ROWS = 200


def render(results: Results, exhibits: list[Exhibit]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ablation.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    sections = [_section(exhibit) for exhibit in exhibits]
    # After the sections, since a figure is laid out when it is saved.
    spots = [
        spot
        for each in exhibits
        if each.name == FRONT and each.figure
        for spot in _spots(results, each.figure)
    ]
    return templates.get_template("report.html").render(
        study=results.study,
        findings=findings(results),
        sections=sections,
        spots=spots,
        facts=_facts(results),
        study_file=_study_file(results),
    )


def _data_url(kind: str, content: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode()).decode()}"


def _section(exhibit: Exhibit) -> dict[str, Any]:
    picture, shown = None, exhibit.table.head(MAX_ROWS)
    if exhibit.figure:
        # Letters as outlines, so that the picture is the same whatever fonts the reader has.
        with matplotlib.rc_context({"svg.fonttype": "path"}):
            exhibit.figure.savefig(svg := io.StringIO(), format="svg")
        picture = _data_url("image/svg+xml", svg.getvalue())
    cells = exhibit.digest(shown)
    return {
        "exhibit": exhibit,
        "picture": picture,
        "files": {
            "csv": _data_url("text/csv", table_text(exhibit.table, exhibit.digest, ".csv")),
            "tex": _data_url("application/x-tex", table_text(shown, exhibit.digest, ".tex")),
        },
        "header": list(map(heading, cells.columns)),
        "sides": ["words" if is_wordy(cells[name]) else "numbers" for name in cells],
        "rows": list(cells.itertuples(index=False)),
        "hidden_rows": len(exhibit.table) - len(shown),
    }


def _spots(results: Results, figure: Figure) -> list[list[Any]]:
    """For each trial in the picture: its place as shares of the width and height, and what to say of it."""
    trials, on_front = results.complete, set(results.front["trial"])
    to_shares = figure.axes[0].transData + figure.transFigure.inverted()
    metric = results.study.metric
    places = to_shares.transform(np.column_stack([costs(trials), metric.scale * trials[metric.val]]))
    spots = []
    for (x, y), row in zip(places.round(4).tolist(), trials.to_dict("records"), strict=True):
        validation, test = scores(row)
        lines = [
            " ".join(filter(None, [f"#{row['trial']}", row.get("arm")])),
            label(row, results.study.searched),
            f"{row['parameters']:,} parameters",
            f"validation {validation}, test {test}",
        ]
        spots.append([x, round(1 - y, 4), row["trial"] in on_front, "\n".join(lines)])
    return spots


def _source(results: Results) -> str:
    """Without its folder, which a published page should not give away."""
    return PurePath(results.study.description["data"]["source"]).name


def _facts(results: Results) -> dict[str, str]:
    study, seeds = results.study, results.study.seed_range
    images = ", ".join(f"{count:,} {split}" for split, count in study.description["images"].items())
    runs, seconds = results.table["seeds"].sum(), results.table["seconds"].sum()
    facts = {
        "Data": f"{_source(results)}: {images} images",
        "Data digest": study.data_digest,
        "Seeds": " to ".join(map(str, dict.fromkeys([seeds[0], seeds[-1]]))),
        "Training": f"{several(runs, 'run')}, {seconds / 60:,.1f} minutes in sum",
    }
    if study.description["task"] == "denoise":
        facts["Noise"] = (
            f"Gaussian, of variance {study.description['data']['noise_variance']:g} on pixels from 0 to 1"
        )
    if study.purpose == "ablation" and (rates := study.description["rates"]):
        tried = ", ".join(f"{rate:g}" for rate in rates)
        facts["Learning rates"] = (
            f"each arm tried {tried}, with {several(study.description['tune_seeds'], 'other seed')}"
        )
    for name in (
        "device",
        "ablation",
        "code",
        "torch",
        "torchvision",
        "cuda",
        "triton",
        "numba",
        "numpy",
        "ray",
        "python",
    ):
        if values := sorted({each[name] for each in results.environments if name in each}):
            facts[name.capitalize() if name in ("device", "code", "python", "ray") else name] = ", ".join(
                values
            )
    return facts | {"Report made by": f"ablation {ablation.__version__}"}


def _study_file(results: Results) -> str:
    values = results.study.description["file"]
    return to_yaml(values | {"data": values["data"] | {"source": _source(results)}})

"""The figures and tables of a report, in its order. One that would have nothing to show is left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ablation.analysis.coverage import fronts_by_kind, hypervolume
from ablation.analysis.labels import kind_name, text
from ablation.analysis.pareto import fronts_of, scored
from ablation.report import trial_figures
from ablation.report.cells import count, effect_cells, effect_unit, published_cells, score, trial_cells
from ablation.report.effect_figure import draw_effects
from ablation.report.front_figure import COST_NAMES, draw_front, draw_fronts, draw_published
from ablation.report.results import Results
from ablation.report.tables import Digest
from ablation.spec.keys import KIND, ORDER, SITES
from ablation.spec.sites import in_model_order

FRONT = "front"
_MAX_SITE_ROWS = 32
_EFFECTS = {
    "arms": (
        "effects",
        "Effects",
        "Each arm less the reference, in {unit}, paired by seed. Intervals and p come "
        "from Student's t, and Holm's correction covers the whole table. Where the seeds settle nothing, the "
        "verdict gives about how many would, if the effect seen is the true one.",
    ),
    "speed": (
        "speed",
        "Speed of learning",
        "The epochs that each arm takes to reach a level on validation data, less the reference's. Under "
        "each seed the level is the poorer of the two runs' best scores. Seconds depend on what else ran.",
    ),
    "factors": (
        "factors",
        "Main effects and interactions",
        "A main effect is a level less the reference's, averaged over the other settings. An interaction "
        "(a x b) is what two changes add beyond the sum of their own effects.",
    ),
    "sites": (
        "shapley",
        "Shapley values of the sites",
        "What the activation at each site adds, averaged over every order of adding them. The values "
        "sum to the gain of all these sites over the model as written.",
    ),
}


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(text)


@dataclass(frozen=True)
class Exhibit:
    name: str  # of its files
    title: str
    caption: str
    table: pd.DataFrame
    digest: Digest = _as_text
    figure: Figure | None = None
    table_shown: bool = True  # on the page; it exports either way


def exhibits(results: Results) -> Iterator[Exhibit]:
    metric = results.study.metric
    for question, effects in results.effects.items():
        name, title, caption = _EFFECTS[question]
        caption = caption.format(unit=effect_unit(metric))
        yield Exhibit(name, title, caption, effects, effect_cells, draw_effects(effects))
    if results.published is not None:
        ours = (
            "the arm that reruns it" if results.effects else "the best trial on the front that is no larger"
        )
        caption = (
            f"Each figure that the study file quotes, beside {ours}. Bars: standard deviation over seeds."
        )
        figure = draw_published(results.table, results.published)
        yield Exhibit(
            "published", "Beside published figures", caption, results.published, published_cells, figure
        )
    if len(results.front):
        caption = f"Trials that no other beats in both {results.study.cost} and validation {metric.word}."
        if "confirmed_state" in results.front:
            caption += " The confirmed scores come from fresh seeds, which chose nothing."
        figure = draw_front(results.table, results.study.name)
        yield Exhibit(FRONT, "The front", caption, results.front, trial_cells, figure)
        yield from _beside_others(results)
        if not results.effects:
            yield from _of_search(results)
        yield from _order(results)
    yield from _sites(results)
    yield from _curves(results)
    yield _divergence(results)
    best_first = results.table.sort_values(metric.val, ascending=metric.sign < 0, kind="stable")
    caption = "Means ± standard deviations over seeds" + ("." if results.effects else ", the best first.")
    yield Exhibit("trials", "Trials", caption, results.table if results.effects else best_first, trial_cells)


def _beside_others(results: Results) -> Iterator[Exhibit]:
    if results.beside:
        studies = results.beside
        caption = "Each study's own front."
        if "data" in next(iter(studies.values())).attrs:
            caption += " The studies are on different data, so their scores may not be comparable."
        yield Exhibit(
            "studies", "Beside other studies", caption, fronts_of(studies), trial_cells, draw_fronts(studies)
        )


def _of_search(results: Results) -> Iterator[Exhibit]:
    metric = results.study.metric

    def needed_cells(table: pd.DataFrame) -> pd.DataFrame:
        sizes = {
            kind_name(kind): [count(size) or "not reached" for size in table[kind]]
            for kind in table.columns[1:]
        }
        return pd.DataFrame(
            {metric.titled(metric.val): [score(metric, each) for each in table[metric.val]], **sizes}
        )

    if len(results.complete) < 2:
        return
    if results.needed is not None:
        fronts = {kind_name(kind): rows for kind, rows in fronts_by_kind(results.table).items()}
        caption = "The front of each kind of activation, and the least cost at which it reached each score."
        title = f"{COST_NAMES[results.study.cost]} needed"
        yield Exhibit("kinds", title, caption, results.needed, needed_cells, draw_fronts(fronts))
    if found := results.importance:
        caption = (
            "Observational: the sampler chose these configs, so only an ablation can show cause. It is each "
            "setting's share of the error that shuffling it adds to a forest's predictions of validation "
            f"{metric.word}. The forest explains {found.explained:.0%} of the variance among unseen trials."
        )
        if len(scored(results.table)) < len(results.table):
            caption += (
                " Trials that finished no seed are left out, so a setting that ruins a run may rank low."
            )
        figure = trial_figures.draw_importance(found.shares)
        yield Exhibit(
            "importance",
            "Importance of each setting",
            caption,
            found.shares.round(4),
            _as_text,
            figure,
            False,
        )
    progress = hypervolume(results.table)
    caption = (
        f"The area under the front over log {results.study.cost}, as trials were added: the best "
        f"{'accuracy' if metric.sign > 0 else 'PSNR'} at each size, averaged over the sizes that the study "
        "tried. A curve that still climbs calls for more trials."
    )
    figure = trial_figures.draw_hypervolume(progress, metric)
    yield Exhibit("hypervolume", "Hypervolume over time", caption, progress.round(6), _as_text, figure, False)


def _column(results: Results) -> str:
    return results.study.metric.test if results.effects else results.study.metric.val


def _order(results: Results) -> Iterator[Exhibit]:
    trials = results.complete.dropna(subset=ORDER)
    caption = (
        "Observational: these trials differ in other settings too. The line joins the best of each order."
    )
    if arms := results.study.arms:
        others = {key for arm in arms for key in arm["settings"]} - {ORDER}
        alike = [
            arm
            for arm in arms
            if all(arm["settings"].get(key) == arms[0]["settings"].get(key) for key in others)
        ]
        trials = trials[trials["arm"].isin({results.study.arm_names[arm["config"]] for arm in alike})]
        caption = "The arms that differ from the reference in order alone."
    if trials[ORDER].nunique() > 1:
        metric, column = results.study.metric, _column(results)
        best = trials.loc[(metric.sign * trials[column]).groupby(trials[ORDER]).idxmax()]
        figure = trial_figures.draw_order(trials, best, column)
        caption += " Bars: standard deviation over seeds."
        yield Exhibit(
            "order",
            f"{metric.word[0].upper()}{metric.word[1:]} against order",
            caption,
            best,
            trial_cells,
            figure,
            False,
        )


def _sites(results: Results) -> Iterator[Exhibit]:
    every = results.table if results.effects else results.front.iloc[::-1]
    trials = every.head(_MAX_SITE_ROWS)
    if trials[SITES].notna().any():
        rows: list[Any] = trials.to_dict("records")
        names = list(map(results.name_of, rows))
        used = [site for each in trials[SITES].dropna() for site in each.split("+")]
        sites = in_model_order(dict.fromkeys([*results.study.description["sites"], *used]))
        whose = "each arm" if results.effects else "each trial on the front"
        caption = f"Filled where {whose} has replaced the model's own activation."
        if len(trials) < len(every):
            caption += f" The first {len(trials)} of {len(every):,} are drawn."
        figure = trial_figures.draw_sites(trials, names, sites, _column(results))
        yield Exhibit("sites", "Site map", caption, every, trial_cells, figure, False)


def _curves(results: Results) -> Iterator[Exhibit]:
    curves = {}
    for trial in sorted(results.featured, key=lambda each: 0 if results.effects else -each.parameters):
        if len(curve := trial.curve_table(results.study.metric)):
            row: Any = results.table.iloc[trial.number].to_dict()
            curves[results.name_of(row)] = curve
    if curves:
        table = pd.concat(curves, names=["trial"]).reset_index("trial")
        whose = "the arms" if results.effects else "trials along the front"
        caption = f"Means over seeds, for {whose}."
        if results.effects and len(results.featured) < len(results.table):
            caption += f" The first {len(results.featured)} are drawn; MLflow has them all."
        yield Exhibit(
            "curves",
            "Learning curves",
            caption,
            table,
            _as_text,
            trial_figures.draw_curves(curves, results.study.metric),
            False,
        )


def _divergence(results: Results) -> Exhibit:
    keys = ["arm"] if results.effects else [KIND, "activation.bound", ORDER]
    groups = results.table.groupby(keys, dropna=False, sort=not results.effects)
    table = groups.agg(trials=("trial", "size"), runs=("seeds", "sum"), diverged=("diverged_seeds", "sum"))
    any_diverged = bool(table["diverged"].any())
    caption = "A run has diverged when its loss or weights stop being finite."
    if not any_diverged:
        caption += " None did."
    return Exhibit("divergence", "Divergence", caption, table.reset_index(), table_shown=any_diverged)

"""What a study found, in plain sentences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ablation.analysis.labels import kind_name, label, text
from ablation.analysis.pareto import has_ended
from ablation.data.duplicates import describe_overlap
from ablation.report.cells import (
    cost_unit,
    difference,
    interval,
    measure_of,
    probability,
    score,
    scores,
    seeds_to_settle,
    several,
)
from ablation.report.results import Results, near
from ablation.spec.metrics import Metric

_MAX_SENTENCES = 12  # about one table; the rest stand in it
_DESCRIBING = (
    "activation.order",
    "activation.orders",
    "activation.sites",
    "activation.init",
    "model.width",
    "model.depth",
)


def findings(results: Results) -> list[str]:
    found = _of_ablation(results) if results.effects else _of_search(results)
    return [*found, *_mishaps(results)]


def _of_ablation(results: Results) -> Iterator[str]:
    arms, metric = results.effects["arms"], results.study.metric
    reference = arms.attrs["reference"]
    config = label(results.study.arms[0]["settings"], _DESCRIBING)
    subject = f"The reference ({config}; {reference['parameters']:,} parameters)"
    if reference["diverged_seeds"]:
        yield (
            f"{subject} diverged in {reference['diverged_seeds']} of {several(reference['seeds'], 'seed')}, "
            "so no arm can be compared with it."
        )
    elif reference["seeds"]:
        reached = score(metric, reference[metric.test], reference[f"{metric.test}_std"])
        seeds = several(reference["seeds"], "seed")
        yield f"{subject} reaches {reached}{metric.unit} test {metric.word} over {seeds}."
        yield from _comparisons(arms, "The arm “{}”")
        yield from _speeds(results.effects["speed"])
    if "factors" in results.effects:
        factors = results.effects["factors"]
        yield from _comparisons(factors[factors["verdict"].isin(["better", "worse"])], "Over all cells, “{}”")
    if "sites" in results.effects and (sites := results.effects["sites"].dropna(subset="effect")).size:
        shares = (
            f"{row['site']} {difference(metric, row['effect'])} ({row['verdict']})"
            for row in sites.to_dict("records")
        )
        gain = "these points" if metric.steps else "this error"
        yield f"By Shapley value, the sites add {gain}: {', '.join(shares)}."
    if at_edge := [arm["name"] for arm in results.study.arms if arm["rate_at_edge"]]:
        yield (
            f"The best learning rate lay at the edge of the range for {_some(at_edge)}, which may be "
            "understated. Widen ablate.tune_lr, under a new study name."
        )


def _speeds(speed: pd.DataFrame) -> Iterator[str]:
    for verdict, fewer in (("better", "fewer"), ("worse", "more")):
        if names := _some(list(speed["arm"][speed["verdict"] == verdict])):
            yield f"To reach the same level, these take {fewer} epochs than the reference: {names}."


def _some(names: list[str], limit: int = 5) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(f"“{name}”" for name in names[:limit]) + rest


def _comparisons(effects: pd.DataFrame, wording: str) -> Iterator[str]:
    """What is settled comes first, largest first."""
    rows = effects[effects["verdict"] != "untrained"].to_dict("records")
    rank = {"better": 0, "worse": 0, "diverged": 1}
    rows.sort(
        key=lambda row: (rank.get(row["verdict"], 2), 0 if row["diverged_seeds"] else -abs(row["effect"]))
    )
    for row in rows[:_MAX_SENTENCES]:
        note = f" ({row['note']})" if row.get("note") else ""
        yield f"{wording.format(row[effects.columns[0]])}{note} {_predicate(measure_of(effects), row)}"
    if len(rows) > _MAX_SENTENCES:
        yield f"The table has {len(rows) - _MAX_SENTENCES:,} more comparisons."


def _predicate(metric: Metric, row: Any) -> str:
    if row["verdict"] == "diverged":
        return f"diverged in {row['diverged_seeds']} of {several(row['seeds'], 'seed')}."
    if row["verdict"] == "identical":
        return "scores exactly the same under every seed."
    effect = f"{difference(metric, row['effect'])} {metric.steps or f'in {metric.word}'}"
    if row["verdict"] != "unsettled":
        evidence = f"95% interval {interval(metric, row)}, Holm's p = {probability(row['p_adjusted'])}"
        return f"is {row['verdict']} by {effect[1:]} ({evidence})."
    seen = f"differs by {effect}"
    if row["seeds"] == 1:
        return f"{seen}, but one seed gives no interval and settles nothing."
    sentence = f"{seen} ({interval(metric, row)}), which {row['seeds']} seeds cannot settle"
    if pd.isna(row["seeds_needed"]):
        return f"{sentence}."
    return f"{sentence}; if that is the true effect, it takes {seeds_to_settle(row['seeds_needed'])}."


def _of_search(results: Results) -> Iterator[str]:
    metric, cost, unit = results.study.metric, results.study.cost, cost_unit(results.table)
    rows: list[Any] = results.front.to_dict("records")
    if not rows:
        yield "No trial is complete, so there is no front."
        return

    def result(row: Any) -> str:
        validation, test = scores(row)
        reached = f"{validation} on validation and {test} on test"
        name = f"#{row['trial']} {label(row, results.study.searched)}"
        return f"{name}: {reached}, with {row[cost]:,} {unit}."

    best, complete = rows[-1], len(results.complete)
    if complete == 1:
        yield f"The only complete trial is {result(best)}"
        return
    yield f"The most accurate of {complete:,} complete trials is {result(best)}"
    yield f"The front has {several(len(rows), 'trial')}, from {rows[0][cost]:,} {unit} up."
    thrifty = next(
        row for row in rows if metric.sign * (row[metric.val] - near(metric, best[metric.val])) >= 0
    )
    if thrifty[cost] < best[cost]:
        yield f"The smallest within {'a point' if metric.steps else '5%'} of the best is {result(thrifty)}"
    if results.needed is None:
        yield (
            "The kinds of activation raced each other, so this search cannot say what the losers need. To "
            "compare kinds, give each a study with the same budget, and report one beside the other."
        )
    elif len(results.needed.columns) > 2 and len(reached := results.needed.dropna()):
        level = metric.scale * reached[metric.val].iloc[-1]
        sizes = (f"{kind_name(kind)} {reached[kind].iloc[-1]:,}" for kind in reached.columns[1:])
        yield (
            f"To reach {level:g}{metric.unit} on validation, the smallest trials found need these "
            f"{unit}: {', '.join(sizes)}. A search need not try the kinds equally; an ablation with "
            "controls does."
        )
    if results.importance:
        setting, share = results.importance.shares.iloc[0]
        yield f"The {metric.word} goes most with {setting} ({share:.0%} of the observational importance)."
    yield f"Validation {metric.word} chose these trials, so it flatters them. Test data chose nothing."
    if again := [row for row in rows if text(row.get("confirmed_state")) == "complete"]:
        change = sum(row[f"confirmed_{metric.val}"] - row[metric.val] for row in again) / len(again)
        yield (
            f"On fresh seeds, {len(again)} of the front's {several(len(rows), 'trial')} changed by "
            f"{difference(metric, change)} {metric.steps or f'in {metric.word}'} on validation, on average."
        )


def _mishaps(results: Results) -> Iterator[str]:
    table, budget = results.table, results.study.budget
    yield from describe_overlap(results.study.description["overlap"], results.study.description["images"])
    if diverged := table["diverged_seeds"].sum():
        trials = several((table["diverged_seeds"] > 0).sum(), "trial")
        yield f"{diverged:,} of {several(table['seeds'].sum(), 'run')} diverged, in {trials}."
    if failed := (table["state"] == "failed").sum():
        yield f"{several(failed, 'trial')} failed, the last with: {table['error'].dropna().iloc[-1]}"
    if stopped := table["stopped_by"].count():
        yield f"{several(stopped, 'trial')} stopped early, well behind a complete one that costs no more."
    if (ended := has_ended(table).sum()) < budget:
        yield f"The study is unfinished: {ended:,} of {several(budget, 'trial')} have ended."

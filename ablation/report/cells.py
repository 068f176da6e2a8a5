"""Frames as text for readers."""

import math
from functools import partial
from typing import Any

import pandas as pd

from ablation.analysis.labels import text
from ablation.analysis.pareto import cost_column
from ablation.spec.metrics import BY_NAME, EPOCHS, MSE, Metric, metric_of
from ablation.spec.settings import MAX_SEEDS

_RACE = ("epochs", "reference_epochs", "seconds", "reference_seconds")


_COST_UNITS = {"parameters": "parameters", "flops": "FLOPs", "latency": "ms"}


def cost_unit(trials: pd.DataFrame) -> str:
    return _COST_UNITS[cost_column(trials)]


def _decimals(metric: Metric, value: float, digits: int) -> int:
    if metric.decimals is not None:
        return metric.decimals
    return max(digits - 1 - math.floor(math.log10(abs(value))), 0) if value else 0


def score(metric: Metric, mean: float, spread: float = math.nan) -> str:
    if pd.isna(mean):
        return ""
    form = f".{_decimals(metric, mean, 4)}f"
    return format(metric.scale * mean, form) + (
        "" if pd.isna(spread) else f" ± {metric.scale * spread:{form}}"
    )


def scores(row: Any) -> tuple[str, str]:
    """A trial's, on validation and on test, with their unit."""
    metric = metric_of(row)
    validation, test = (score(metric, row[name], row[f"{name}_std"]) for name in (metric.val, metric.test))
    return validation + metric.unit, test + metric.unit


def difference(metric: Metric, value: float) -> str:
    return "" if pd.isna(value) else f"{metric.scale * value:+.{_decimals(metric, value, 2)}f}"


def interval(metric: Metric, row: Any) -> str:
    low, high = (difference(metric, row[end]) for end in ("ci_low", "ci_high"))
    return low and f"{low} to {high}"


def measure_of(effects: pd.DataFrame) -> Metric:
    return BY_NAME[effects.attrs["measure"]]


def effect_unit(metric: Metric) -> str:
    if metric is EPOCHS:
        return metric.word
    return f"{metric.steps} of test {metric.word}" if metric.steps else f"test {metric.word}"


def probability(p: float) -> str:
    return "" if pd.isna(p) else f"{p:.2g}" if p >= 1e-4 else f"{p:.0e}"


def count(number: Any) -> str:
    return "" if pd.isna(number) else f"{number:,}"


def several(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def seeds_to_settle(needed: int) -> str:
    return f"about {needed} seeds" if needed <= MAX_SEEDS else f"over {MAX_SEEDS} seeds"


def trial_cells(trials: pd.DataFrame) -> pd.DataFrame:
    """The results, and the settings that differ."""
    columns = {
        name: [text(value) for value in trials[name]]
        for name in ("study", "data", "trial", "arm")
        if name in trials
    }
    if (trials["state"] != "complete").any():
        columns["state"] = list(trials["state"])
    for name in ("parameters", cost_column(trials), "seeds"):
        columns["latency (ms)" if name == "latency" else name] = list(map(count, trials[name]))
    metric = metric_of(trials)
    for name in (metric.val, metric.test):
        columns[metric.titled(name)] = _scores(trials, name)
    if metric is MSE:
        columns["test_psnr (dB)"] = ["" if pd.isna(each) else f"{each:.2f}" for each in trials["test_psnr"]]
    for name in (
        (f"confirmed_{metric.val}", f"confirmed_{metric.test}") if "confirmed_state" in trials else ()
    ):
        found = _scores(trials, name)
        states = map(text, trials["confirmed_state"])
        columns[metric.titled(name)] = [
            each if state == "complete" else state for each, state in zip(found, states, strict=True)
        ]
    for key in dict.fromkeys(["activation.kind", *trials.attrs["searched"]]):
        columns[key] = [text(value) for value in trials[key]]
    return pd.DataFrame(columns)


def effect_cells(effects: pd.DataFrame) -> pd.DataFrame:
    """A table of arms opens with the reference."""
    name, reference = effects.columns[0], effects.attrs.get("reference")
    metric, cells = measure_of(effects), []
    for row in [*([reference] if reference else []), *effects.to_dict("records")]:
        line = {name: row[name]}
        if reference:
            line["parameters"] = count(row["parameters"])
            if effects.attrs["tuned"]:
                line["lr"] = text(row["train.lr"]) + (" (edge)" if row["rate_at_edge"] else "")
            title = metric.titled("test" if metric.unit else metric.test)
            line[title] = score(metric, row[metric.test], row[f"{metric.test}_std"])
        if metric is EPOCHS:
            of_task = BY_NAME[effects.attrs["metric"]]
            line[of_task.titled("level")] = score(of_task, row["level"])
            line |= {each: score(metric, row[each]) for each in _RACE}
        line["seeds"] = count(row["seeds"])
        if row is not reference:
            line |= {"effect": difference(metric, row["effect"]), "95% interval": interval(metric, row)}
            line |= {"p": probability(row["p_value"]), "Holm p": probability(row["p_adjusted"])}
        cells.append(line | {"verdict": _verdict(row)})
    table = pd.DataFrame(cells).fillna("")
    return table[[*table.columns.drop("verdict"), "verdict"]]


def _scores(table: pd.DataFrame, column: str) -> list[str]:
    return list(map(partial(score, metric_of(table)), table[column], table[f"{column}_std"], strict=True))


def published_cells(table: pd.DataFrame) -> pd.DataFrame:
    metric = metric_of(table)
    ours = _scores(table, metric.test)
    return pd.DataFrame(
        {
            "published": list(table["published"]),
            "its parameters": list(map(count, table["published_parameters"])),
            metric.titled(f"its {metric.word}"): [
                f"{metric.scale * each:.12g}" for each in table[f"published_{metric.name}"]
            ],
            "our trial": list(map(text, table["trial"])),
            "parameters": list(map(count, table["parameters"])),
            metric.titled(f"test {metric.word}"): [
                each or text(state) for each, state in zip(ours, table["state"], strict=True)
            ],
            "seeds": list(map(count, table["seeds"])),
            **({} if (table["scores"] == "ablation").any() else {"scores": list(map(text, table["scores"]))}),
        }
    )


def _verdict(row: Any) -> str:
    if row["diverged_seeds"] and pd.notna(row.get(metric_of(row).test)):
        return "the reference diverged"
    if row["diverged_seeds"]:
        return f"{row['diverged_seeds']} diverged"
    needed = row.get("seeds_needed")
    return str(row.get("verdict", "") if pd.isna(needed) else f"unsettled: {seeds_to_settle(needed)}")

"""Results on the terminal."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from ablation.analysis.labels import label
from ablation.analysis.pareto import front
from ablation.report.cells import effect_cells, effect_unit, measure_of, published_cells, score, trial_cells
from ablation.report.tables import is_wordy
from ablation.spec.metrics import METRICS

if TYPE_CHECKING:
    from ablation.api.planning import Plan

# Laying out more rows than this would take Rich longer than reading them took.
_MAX_STYLED_ROWS = 300
_WIDE = 130
_UNWRAPPED = 10_000


def make_console(stderr: bool = False) -> Console:
    """Prints users' text as it is, and wraps only for a terminal."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    return console


def narrow_cells(trials: pd.DataFrame) -> pd.DataFrame:
    """Narrow enough for a terminal: the settings share one column."""
    cells = trial_cells(trials)
    cells = cells[[name for name in cells.columns if "." not in name]]
    cells = cells.rename(
        columns={"val_accuracy (%)": "val %", "test_accuracy (%)": "test %", "test_psnr (dB)": "dB"}
    )
    cells.columns = cells.columns.str.replace(r"confirmed_(val|test)_.*", r"confirmed \1", regex=True)
    if "arm" in cells and "study" not in cells:
        return cells
    return cells.assign(config=[label(row, trials.attrs["searched"]) for row in trials.to_dict("records")])


def styled(cells: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in cells.columns:
        if name in ("config", "study", "data", "arm", "term", "published", "note", "verdict"):
            table.add_column(name, overflow="fold")
        else:
            table.add_column(
                name, justify="left" if is_wordy(cells[name].map(str)) else "right", no_wrap=True
            )
    for row in cells.itertuples(index=False):
        table.add_row(*map(str, row))
    return table


def show_trials(trials: pd.DataFrame, written: Path | None) -> None:
    console = make_console()
    if written:
        console.print(f"Wrote {written}", soft_wrap=True)
    elif trials.empty:
        console.print("No trials to show.")
    else:
        _print_trials(console, trials)
        _print_errors(console, trials)


def show_effects(effects: pd.DataFrame, written: Path | None) -> None:
    console = make_console()
    if written:
        console.print(f"Wrote {written}", soft_wrap=True)
        return
    cells = effect_cells(effects)
    spared = ["p", "seeds"] if cells["seeds"].nunique() == 1 else ["p"]  # on a narrow terminal
    cells = cells.rename(columns=lambda name: name.replace("reference_", "ref. "))
    console.print(styled(cells.drop(columns=spared if console.width < _WIDE else [])))
    console.print(f"\nEffects are in {effect_unit(measure_of(effects))}, paired by seed.")
    for arm, note in effects[["arm", "note"]].to_numpy() if "note" in effects else ():
        if note:
            console.print(f"{arm}: {note}", soft_wrap=True)
    if "lr" in cells and cells["lr"].str.endswith(")").any():
        console.print("(edge): the best rate was the lowest or highest tried, so the arm may be understated.")


def show_published(table: pd.DataFrame, written: Path | None) -> None:
    make_console().print(f"Wrote {written}" if written else styled(published_cells(table)))


def show_outcome(trials: pd.DataFrame, effects: pd.DataFrame | None, study_arguments: list[str]) -> None:
    console, best, arguments = make_console(), front(trials), shlex.join(study_arguments)
    counts = ", ".join(f"{count} {state}" for state, count in trials["state"].value_counts().items())
    opening, further = f"\n{study_arguments[0]}: {counts}.", [f"Browse:  ablation ui {arguments}"]
    if effects is not None:
        console.print(f"{opening} The effects:")
        show_effects(effects, None)
        further.append(f"Export:  ablation effects {arguments} -o effects.pdf")
    else:
        console.print(f"{opening} {'The front:' if len(best) else 'There is no front.'}")
        if len(best):
            _print_trials(console, best)
            further.append(f"Confirm: ablation confirm {arguments}")
            further.append(f"Export:  ablation pareto {arguments} -o front.pdf")
        _print_errors(console, trials)
    console.print("\n".join(["", *further, f"Report:  ablation report {arguments}"]), soft_wrap=True)


def show_studies(studies: pd.DataFrame, store: Path) -> None:
    if studies.empty:
        make_console().print(f"No studies in {store}.", soft_wrap=True)
        return
    cells = studies[["study", "state"]].assign(
        trials=[
            f"{done}/{budget}" for done, budget in zip(studies["trials"], studies["budget"], strict=True)
        ],
        stopped=studies["stopped"],
        diverged=studies["diverged"],
        failed=studies["failed"],
        **{
            f"best val {metric.unit or metric.word}": [score(metric, each) for each in best]
            for metric in METRICS.values()
            if (best := studies[f"best_{metric.val}"]).notna().any()
        },
        data=[Path(source).name for source in studies["data"]],
    )
    make_console().print(styled(cells))


def show_plan(plan: Plan) -> None:
    sizes = " to ".join(f"{count:,}" for count in dict.fromkeys(plan.parameters.values()))
    is_cut = plan.max_parameters is not None and plan.max_parameters < plan.parameters["max"]
    rows = {
        "study": plan.name,
        "data": plan.data,
        "sites": ", ".join(plan.sites),
        **plan.searched,
        "configs": "unbounded" if plan.configs is None else f"{plan.configs:,}",
        "parameters": sizes + (f"; over {plan.max_parameters:,} is turned away" if is_cut else ""),
        "design" if plan.arms else "sampler": plan.sampler,
        "trials": f"{'up to ' if is_cut else ''}{plan.trials:,}",
        "seeds": str(plan.seeds),
    }
    if plan.hours:
        rows["trials"] = f"as many as start within {plan.hours:g} hours, up to {plan.trials:,}"
    if plan.rates:
        rows["rates"] = (
            f"{', '.join(f'{rate:g}' for rate in plan.rates)}, in {plan.tuning_runs:,} runs beforehand"
        )
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(overflow="fold")
    for row in rows.items():
        table.add_row(*row)
    make_console().print(table)
    if plan.arms:
        arms = pd.DataFrame([vars(arm) | {"parameters": f"{arm.parameters:,}"} for arm in plan.arms])
        make_console().print("", styled(arms))


def _print_trials(console: Console, trials: pd.DataFrame) -> None:
    cells = narrow_cells(trials)
    if len(cells) <= _MAX_STYLED_ROWS:
        console.print(styled(cells))
    else:
        console.file.write(cells.to_string(index=False) + "\n")


def _print_errors(console: Console, trials: pd.DataFrame) -> None:
    for error, failed in trials.groupby("error"):
        console.print(f"Trial {', '.join(map(str, failed['trial']))} failed: {error}", soft_wrap=True)

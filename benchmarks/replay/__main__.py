"""Prints the table of docs/search.md."""

import math
from typing import Annotated

import joblib
import numpy as np
import typer

from benchmarks.figures import table_line
from benchmarks.replay.playing import CONTENDERS, Outcome, play
from benchmarks.replay.recording import SIDES
from benchmarks.replay.table import SPLITS


def _cells(outcomes: list[Outcome]) -> list[str]:
    """A search that gave up counts at what it had spent, which flatters it."""
    costs = np.percentile([each.cost for each in outcomes], (25, 50, 75), method="higher")
    low, middle, high = ("never" if math.isinf(each) else f"{each:,.0f}" for each in costs)
    gave_up = [each.cost for each in outcomes if each.gave_up]
    reached = sum(math.isfinite(each.cost) for each in outcomes) - len(gave_up)
    is_a_bound = min(gave_up, default=math.inf) <= costs[1] < math.inf
    proposed, stopped = (sum(each[index] for each in outcomes) for index in (2, 3))
    return [
        f"{'over ' if is_a_bound else ''}{middle} ({low} to {high})",
        f"{reached} of {len(outcomes)}",
        f"{stopped / (proposed or math.inf):.1%} of {proposed}",
    ]


def main(
    contenders: Annotated[list[str] | None, typer.Argument(help=f"Of: {'; '.join(CONTENDERS)}.")] = None,
    space: Annotated[list[str] | None, typer.Option(help=f"Of: {', '.join(SIDES)}.")] = None,
    repeats: Annotated[int, typer.Option(min=1)] = len(SPLITS),
    at_once: Annotated[int, typer.Option(min=1, help="Jobs in flight.")] = 1,
    most_epochs: Annotated[int, typer.Option(min=1, help="A search gives up after these.")] = 25_000,
) -> None:
    header = ["Space", "Search", "Epochs: median (quartiles)", "Reached", "True front stopped"]
    print(table_line(header), table_line(["---"] * len(header)), sep="\n", flush=True)
    for name in space or SIDES:
        for contender in contenders or CONTENDERS:
            games = (
                joblib.delayed(play)(name, contender, each, at_once, most_epochs) for each in range(repeats)
            )
            print(table_line([name, contender, *_cells(joblib.Parallel(-1)(games))]), flush=True)


if __name__ == "__main__":
    typer.run(main)

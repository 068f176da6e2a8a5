"""Prints the table of docs/performance.md."""

import os
import tempfile
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import torch
import typer

from ablation.train.job import ENGINE_VARIABLES
from benchmarks import calibration, commands, driver, layer, parity, steady, sweeps
from benchmarks.figures import Figure, machine, table_line
from benchmarks.workbench import Workbench

PARTS = {
    "gpu-sweep": sweeps.on_gpu,
    "gpu-steady": steady.on_gpu,
    "gpu-layer": layer.on_gpu,
    "gpu-families": steady.families_on_gpu,
    "cpu-sweep": sweeps.on_cpu,
    "cpu-steady": steady.on_cpu,
    "cpu-families": steady.families_on_cpu,
    "parity": parity.measure,
    "commands": commands.measure,
    "driver": driver.per_trial,
    "slots": driver.busy_slots,
    "memory": driver.memory,
    "calibration": calibration.measure,
}


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"By default all: {', '.join(PARTS)}.")] = None,
    data: Annotated[str | None, typer.Option(help="A data.source. By default, generated images.")] = None,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is not among {', '.join(PARTS)}")
    # As in a runner. The baselines must not inherit them: sixteen processes would run out of memory.
    with patch.dict(os.environ, ENGINE_VARIABLES):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    print(f"{machine()}.\nData: {data or 'generated'}. Medians of {repeats}, with their range.\n")
    print(table_line(["Work", "Target", "Measured"]), table_line(["---"] * 3), sep="\n", flush=True)
    source = str(Path(data).resolve()) if data and Path(data).is_file() else data
    with tempfile.TemporaryDirectory() as folder:
        bench = Workbench(Path(folder), source, repeats)
        for part in parts or PARTS:
            can_run = torch.cuda.is_available() or not part.startswith("gpu")
            for figure in PARTS[part](bench) if can_run else [Figure(part, "", "not measured: no GPU")]:
                print(table_line(figure), flush=True)


if __name__ == "__main__":
    typer.run(main)

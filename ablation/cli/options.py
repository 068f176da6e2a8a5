"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

from ablation.api import Device

File = Annotated[Path, typer.Argument(metavar="FILE", help="The study file, or the name of a bundled study.")]
Study = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")]
Studies = Annotated[
    list[str],
    typer.Argument(metavar="STUDY...", help="The study's name, then any whose fronts go beside it."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the file. Repeatable."),
]
Store = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the results.")]
Address = Annotated[
    str | None, typer.Option(metavar="RAY", help="Join this Ray cluster (HOST:PORT or auto).")
]
OnDevice = Annotated[
    Device | None, typer.Option(help="By default GPUs, if there are any. A cluster is waited for.")
]
TrialNumber = Annotated[int, typer.Argument(metavar="TRIAL", help="The trial's number.")]
Seed = Annotated[int | None, typer.Option(help="By default, the best on validation data.")]
Retrain = Annotated[bool, typer.Option("--retrain", help="Train a run again if its weights were not kept.")]
Data = Annotated[Path | None, typer.Option(metavar="FILE", help="The study's data, if it has moved.")]


def output_option(formats: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        "--output", "-o", metavar="FILE", help=f"Write {formats} instead."
    )
    return option


TableOrFigure = Annotated[Path | None, output_option(".csv, .json, .parquet, .md, .tex, .png, .svg or .pdf")]

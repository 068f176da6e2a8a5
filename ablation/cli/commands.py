"""Each command is a thin call into the API, which it imports late so that --help stays quick."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

import ablation
from ablation.api import DEFAULT_STORE
from ablation.cli.options import (
    Address,
    Data,
    File,
    OnDevice,
    Overrides,
    Retrain,
    Seed,
    Store,
    Studies,
    Study,
    TableOrFigure,
    TrialNumber,
    output_option,
)

app = typer.Typer(
    help=ablation.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_STORE = Path(DEFAULT_STORE)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        again = shlex.join(["ablation", *sys.argv[1:]])
        typer.echo(f"\nInterrupted. Finished runs are kept; to resume:\n  {again}", err=True)
        raise typer.Exit(130) from None


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(ablation.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="Where to write it.")] = Path("study.yaml"),
    like: Annotated[str | None, typer.Option(metavar="NAME", help="Copy this bundled study instead.")] = None,
) -> None:
    """Write a study file to start from, and a schema that gives editors completion."""
    path = ablation.init(file, like=like)
    typer.echo(f"Wrote {path}\nNext: {shlex.join(['ablation', 'run', str(path)])}")


@app.command()
def run(
    file: File,
    overrides: Overrides = None,
    store: Store = _STORE,
    address: Address = None,
    device: OnDevice = None,
    submit: Annotated[
        str | None, typer.Option(metavar="URL", help="Leave it with this Ray Jobs server, and return.")
    ] = None,
) -> None:
    """Run a study. The same command resumes or extends it."""
    if submit is not None:
        if address:
            raise ablation.BadInput("--submit and --address each name a cluster; pass one of them")
        job = ablation.submit(file, overrides or (), to=submit, store=store, device=device)
        named = shlex.join(["--address", submit, job])
        return typer.echo(f"Submitted {job}\nFollow: ray job logs -f {named}\nStop:   ray job stop {named}")
    with _resumable():
        from ablation.cli import display, live

        with live.Watcher() as watcher:
            trials = ablation.run(
                file, overrides or (), store=store, address=address, device=device, on_progress=watcher.update
            )
    where = [] if store == _STORE else ["--store", str(store)]
    found = ablation.effects(watcher.study, store=store) if "arm" in trials else None
    display.show_outcome(trials, found, [watcher.study, *where])


@app.command()
def confirm(
    study: Study,
    seeds: Annotated[int | None, typer.Option(help="By default 5, or as many as before.")] = None,
    data: Data = None,
    store: Store = _STORE,
    address: Address = None,
    device: OnDevice = None,
) -> None:
    """Train a search's front again on fresh seeds, and show both scores."""
    with _resumable():
        from ablation.cli import display, live

        with live.Watcher() as watcher:
            front = ablation.confirm(
                study,
                seeds=seeds,
                data=data,
                store=store,
                address=address,
                device=device,
                on_progress=watcher.update,
            )
    display.show_trials(front, None)


@app.command()
def plan(
    file: File,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    store: Store = _STORE,
) -> None:
    """Check a study file and show what it would train."""
    found = ablation.plan(file, overrides or (), store=store)
    if as_json:
        typer.echo(json.dumps(asdict(found), indent=2))
    else:
        from ablation.cli import display

        display.show_plan(found)


@app.command()
def trials(
    study: Study,
    output: Annotated[Path | None, output_option(".csv, .json, .parquet, .md or .tex")] = None,
    store: Store = _STORE,
) -> None:
    """Show or export every trial of a study."""
    from ablation.cli import display

    display.show_trials(ablation.trials(study, store=store, output=output), output)


@app.command()
def pareto(
    studies: Studies,
    output: TableOrFigure = None,
    reaching: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="Only the smallest with this validation score, as 0.75."),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(metavar="COST", help="Only the best with at most these parameters, or other cost."),
    ] = None,
    store: Store = _STORE,
) -> None:
    """Show or export the front of parameters against accuracy or error."""
    from ablation.cli import display

    front = ablation.pareto(*studies, reaching=reaching, within=within, store=store, output=output)
    display.show_trials(front, output)


@app.command()
def effects(
    study: Study,
    of: Annotated[
        Literal["arms", "speed", "factors", "sites"],
        typer.Option(help="Each arm's score or speed of learning, a factorial's terms, or Shapley values."),
    ] = "arms",
    output: TableOrFigure = None,
    store: Store = _STORE,
) -> None:
    """Show or export what an ablation measured, with intervals and p-values."""
    from ablation.cli import display

    display.show_effects(ablation.effects(study, of=of, store=store, output=output), output)


@app.command()
def report(
    studies: Studies,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default STUDY.html.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write every figure and table here, for a paper.")
    ] = None,
    store: Store = _STORE,
) -> None:
    """Write a study's report as one HTML file, and log it to MLflow."""
    typer.echo(f"Wrote {ablation.make_report(*studies, store=store, output=output, export=export)}")
    if export:
        typer.echo(f"Wrote its figures and tables to {export}")


@app.command()
def published(
    study: Study,
    output: TableOrFigure = None,
    store: Store = _STORE,
) -> None:
    """Set the figures that a study file quotes beside the study's own."""
    from ablation.cli import display

    display.show_published(ablation.published(study, store=store, output=output), output)


@app.command()
def inspect(
    study: Study,
    trial: TrialNumber,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="By default STUDY-TRIAL.")
    ] = None,
    baseline: Annotated[
        int | None, typer.Option(metavar="TRIAL", help="By default, the ReLU trial most like it.")
    ] = None,
    format: Annotated[Literal["png", "svg", "pdf"], typer.Option(help="Of the pictures.")] = "png",
    seed: Seed = None,
    retrain: Retrain = False,
    data: Data = None,
    store: Store = _STORE,
) -> None:
    """Draw what one trained model has learned."""
    pictures = ablation.inspect(
        study, trial, output=output, baseline=baseline, format=format, seed=seed, retrain=retrain, data=data,
        store=store,
    )  # fmt: skip
    for path in pictures.values():
        typer.echo(f"Wrote {path}")


@app.command()
def export(
    study: Study,
    trial: TrialNumber,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default STUDY-TRIAL.safetensors."),
    ] = None,
    seed: Seed = None,
    retrain: Retrain = False,
    data: Data = None,
    store: Store = _STORE,
) -> None:
    """Write a trained model, with its config and input normalisation."""
    from ablation.spec.model_files import read_metadata

    path = ablation.export(study, trial, output=output, seed=seed, retrain=retrain, data=data, store=store)
    metadata = read_metadata(path)
    trust = ", run_code=True" if metadata.get("code") else ""
    reached = ", ".join(f"{name} {value:.4g}" for name, value in metadata["scores"].items())
    typer.echo(f"Wrote {path}: seed {metadata['seed']}, {reached}")
    typer.echo(f"Load it with ablation.load({str(path)!r}{trust})")


@app.command("list")
def list_studies(store: Store = _STORE) -> None:
    """List the studies and their progress."""
    from ablation.cli import display

    display.show_studies(ablation.studies(store=store), store)


@app.command()
def ui(
    study: Annotated[str | None, typer.Argument(metavar="[STUDY]", help="By default, the latest.")] = None,
    store: Store = _STORE,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="By default 5000, or a free one.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, where there is a screen.")] = True,
) -> None:
    """Browse a study's runs in the MLflow UI."""
    from ablation.store.servers import tracking_server

    def announce(url: str) -> None:
        typer.echo(url if tracking_server() else f"{url}\nPress Ctrl-C to stop.")
        # Without a screen, Linux would start a text browser in this terminal.
        if browser and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)):
            with suppress(OSError):
                typer.launch(url)

    ablation.serve_ui(study, store=store, port=port, on_ready=announce)

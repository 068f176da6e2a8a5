"""The baselines: Ray Tune with OptunaSearch and the MLflow callback, on the configs of a finished sweep.

Ray starts as it does for the product, off the network and without its dashboard, which only helps it.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
import typer
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch

from ablation.api.planning import CheckedStudy
from ablation.cluster import session
from ablation.data.dataset import Dataset
from ablation.spec.config import Config
from ablation.store import tracking
from benchmarks import plain


def trial(
    point: dict[str, int],
    configs: list[tuple[Config, int]],
    dataset: Dataset,
    seeds: int,
    tuned: bool,
    warm: bool,
) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config, parameters = configs[point["config"]]
    data = plain.batches(dataset, config.train.batch_size, device, on_device=tuned)
    if warm:
        plain.PlainRun(config, 0, dataset, device).train([next(iter(each)) for each in data])
    for seed in range(seeds):
        for found in plain.PlainRun(config, seed, dataset, device).epochs(*data):
            tune.report(found | {"parameters": parameters})


def main(file: Path, trials: Path, tuned: bool = False, at_once: int = 0, warm: bool = False) -> None:
    """Trains the rows of `trials` (JSON) on the study's data, and prints each one's last epoch's seconds."""
    os.environ.update(tracking.OFFLINE)
    checked, rows = CheckedStudy(file, ()), json.loads(trials.read_text())
    space = checked.space
    configs = [(space.draw(space.locate(row).__getitem__), row["parameters"]) for row in rows]
    shared: dict[str, Any] = {"dataset": checked.dataset, "seeds": checked.settings.seeds, "tuned": tuned}
    resources = {"cpu": 1, "gpu": 1 / at_once if at_once and torch.cuda.is_available() else 0}
    search = OptunaSearch(
        metric=["parameters", "val_accuracy"],
        mode=["min", "max"],
        points_to_evaluate=[{"config": index} for index in range(len(configs))],
    )
    with tempfile.TemporaryDirectory() as folder, session.embedded(min(torch.cuda.device_count(), 1)):
        os.chdir(folder)
        results = tune.Tuner(
            tune.with_resources(tune.with_parameters(trial, configs=configs, warm=warm, **shared), resources),
            param_space={"config": tune.choice(range(len(configs)))},
            tune_config=tune.TuneConfig(
                search_alg=search,
                num_samples=len(configs),
                reuse_actors=tuned,
                max_concurrent_trials=at_once or os.cpu_count(),
            ),
            run_config=tune.RunConfig(
                storage_path=folder,
                verbose=0,
                callbacks=[
                    MLflowLoggerCallback(tracking.tracking_uri(Path(folder)), experiment_name="stock")
                ],
            ),
        ).fit()
        if results.errors:
            raise results.errors[0]
        print(json.dumps([result.metrics["seconds"] for result in results]))


if __name__ == "__main__":
    typer.run(main)

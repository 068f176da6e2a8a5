import copy
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from ablation.api.ablating import run_ablation
from ablation.api.planning import CheckedStudy
from ablation.data.arrays import from_arrays
from ablation.data.dataset import split_source
from ablation.data.denoising import for_denoising
from ablation.spec.settings import SETTING_KEYS
from ablation.spec.space import config_of
from ablation.store import tracking
from ablation.store.entries import StudyEntry, Trial
from ablation.store.record import Record
from ablation.train.job import Epoch, RunResult
from ablation.train.ticket import Ticket

ABLATION = [sys.executable, "-m", "ablation"]


def image_arrays(count=400, side=16, channels=3, seed=0):
    """Noise with a bright patch in one of four corners, faint enough that accuracies differ."""
    generator = np.random.RandomState(seed)
    arrays = {}
    for part, size in (("train", count), ("test", count // 2)):
        labels = np.arange(size) % 4
        images = generator.randint(0, 200, (size, side, side, channels)).astype(np.uint8)
        half = side // 2
        for image, label in zip(images, labels, strict=True):
            image[label // 2 * half :, label % 2 * half :][:half, :half] += 24
        arrays |= {f"x_{part}": images, f"y_{part}": labels}
    return arrays


def write_images(path, **options):
    np.savez(path, **image_arrays(**options))


def small_dataset(**options):
    return split_source(from_arrays(image_arrays(**options)), 0.1, None)


def noisy_dataset(variance=0.05, **options):
    """Smooth images, so that there is something to recover."""
    arrays = image_arrays(**options)
    smooth = {
        name: each[:, ::4, ::4].repeat(4, 1).repeat(4, 2) for name, each in arrays.items() if name[0] == "x"
    }
    return for_denoising(split_source(from_arrays(smooth, labelled=False), 0.1, None), variance)


def make_config(sites="all", **fields):
    """Settings by their last word. `sites` may be a tuple, or None for ReLU."""
    keys = {key.partition(".")[2]: key for key in SETTING_KEYS}
    fields["sites"] = "+".join(sites) if isinstance(sites, tuple) else sites or "none"
    return config_of({keys[name]: value for name, value in fields.items()})


def make_result(seed, accuracy, test_accuracy=0.5, device="cpu"):
    """An accuracy of None makes a diverged run."""
    finite = accuracy is not None
    curve = (Epoch(2.0, 1.5, 0.125), *([Epoch(1.0, 0.75, accuracy)] if finite else []))
    scores = (accuracy, test_accuracy, 2) if finite else (None, None, None)
    return RunResult(seed, *scores, 1.5, time.time(), device, {"device": "test", "host": "test"}, curve)


def add_study(record, name, trials, seeds=2, first_width=1.0):
    """Records trials given as (parameters, accuracy of each seed)."""
    data = {"source": "digits"}
    description = {
        "data": data,
        "task": "classify",
        "cost": "parameters",
        "images": {"test": 100},
        "sites": ["conv1"],
        "file": {"name": name, "data": data},
    }
    study = StudyEntry(name, "data", seeds, len(trials), ["model.width"], description, time.time())
    study = record.save_study(study)
    for number, (parameters, accuracies) in enumerate(trials):
        config = make_config(width=first_width + number / 8, sites="all" if number % 2 else None)
        trial = Trial(number, config.identity, config.settings, parameters, 10 * parameters, time.time())
        record.add_trial(study, trial)
        for seed, accuracy in enumerate(accuracies):
            record.add_run(study, trial, make_result(seed, accuracy))
    return study


def run_ablation_on(path, store, accuracy):
    """Runs an ablation with invented results: `accuracy(settings, seed)`, or None for a run that diverges."""
    checked, record = CheckedStudy(path, (), store), Record(store, create=True)

    def work(study, earlier, listed):
        for number in range(study.budget):
            config = listed.propose(number)
            size = checked.count_parameters(config.network)
            record.add_trial(
                study, trial := Trial(number, config.identity, config.settings, size, size, time.time())
            )
            for seed in study.seed_range:
                score = accuracy(config.settings, seed)
                record.add_run(study, trial, make_result(seed, score and score - 0.25, score))

    run_ablation(checked, record, work)


def brute_force_front(rows):
    """Trial numbers, straight from the definition."""
    points = [
        (row["parameters"], -row["val_accuracy"], row["trial"]) for row in rows if row["state"] == "complete"
    ]
    return {
        trial
        for size, error, trial in points
        if not any(s <= size and e <= error and (s, e) != (size, error) for s, e, _ in points)
    }


def command(*arguments, status=0, **options):
    done = subprocess.run([*ABLATION, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def program(name):
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")
    return path


def randomised(model):
    """Moves every parameter off its start, where zeros would hide mistakes."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.3 / parameter[0].numel() ** 0.5)
    return model


def assert_as_exact_as_plain(fused, plain, x, slack=2, floor=1e-5):
    """Against float64, the output and each gradient may be `slack` times as far off as the plain model's own."""

    def results(model, x):
        x = x.clone().requires_grad_()
        with torch.autocast(x.device.type, x.dtype, enabled=x.element_size() == 2):
            y = model(x)
        upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
        return [y, *torch.autograd.grad(y, [x, *model.parameters()], upstream.to(y))]

    names = ["output", "input", *(name for name, _ in plain.named_parameters())]
    exact = results(copy.deepcopy(plain).double(), x.double())
    for name, found, usual, truth in zip(names, results(fused, x), results(plain, x), exact, strict=True):
        assert found.shape == truth.shape
        error, usual_error = (
            (each - truth).norm() / truth.norm().clamp(min=1e-30) for each in (found, usual)
        )
        assert error <= max(slack * usual_error, floor), f"{name}: {error:.2e}, and plain {usual_error:.2e}"


def reports_of(engine, job):
    engine.submit(ticket := Ticket(job))
    reports = []
    while not engine.idle:
        engine.turn()
        reports += ticket.collect(timeout=0)
    return reports


def outcome(result):
    """All of a run's result that must be reproducible."""
    return result.seed, result.val_score, result.test_score, result.best_epoch, result.curve


def mlflow_runs(store, study):
    """By trial number, which no two may share."""
    client = tracking.open_client(store)
    runs = client.search_runs([client.get_experiment_by_name(study).experiment_id])
    by_number = {int(run.data.tags["trial"]): run for run in runs}
    assert len(by_number) == len(runs)
    return dict(sorted(by_number.items()))


def write_folder(folder, arrays, names="abcd", parts=("train", "test")):
    """As PNG files. Returns the same images as arrays, in the folder's order."""
    ordered = {}
    for part in parts:
        rows = np.argsort(arrays[f"y_{part}"], kind="stable")
        images, labels = arrays[f"x_{part}"][rows], np.array(list(names))[arrays[f"y_{part}"][rows]]
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (file := folder / part / label / f"{number:04}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.squeeze()).save(file)
        ordered |= {f"x_{part}": images, f"y_{part}": labels}
    return ordered

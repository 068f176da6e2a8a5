"""Whether intervals and verdicts keep their promises, in simulated ablations whose truth is known."""

import gc
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ablation.analysis.effects import compare
from benchmarks.figures import Figure
from benchmarks.workbench import Workbench

_TEST_IMAGES = 10_000


class Calibration(NamedTuple):
    coverage: float  # of the true effects by their intervals
    false_alarms: float  # null studies with any significant arm


def simulate(studies: int, seed: int = 0) -> Calibration:
    """Of 2 to 12 arms and 3 to 10 seeds. A seed moves all arms, and each has noise of its own size."""
    generator, covered, alarms = np.random.default_rng(seed), [], []
    for _ in range(studies):
        arms, seeds = generator.integers(2, 13), generator.integers(3, 11)
        contrasts = [{str(arm): 1.0, "0": -1.0} for arm in range(1, arms + 1)]
        for truth in (np.append(0, generator.normal(0, 0.015, arms)), np.zeros(arms + 1)):
            noise = generator.normal(size=(arms + 1, seeds)) * generator.uniform(0.003, 0.012, (arms + 1, 1))
            means = 0.7 + truth[:, None] + generator.normal(0, 0.005, seeds) + noise
            accuracies = generator.binomial(_TEST_IMAGES, means) / _TEST_IMAGES
            scores = {str(arm): dict(enumerate(row)) for arm, row in enumerate(accuracies)}
            found = compare(contrasts, scores, 1 / _TEST_IMAGES)
            if truth.any():
                covered += list((found["ci_low"] <= truth[1:]) & (truth[1:] <= found["ci_high"]))
            else:
                alarms.append(found["verdict"].isin(["better", "worse"]).any())
    return Calibration(float(np.mean(covered)), float(np.mean(alarms)))


def measure(bench: Workbench, studies: int = 2000) -> Iterator[Figure]:
    gc.freeze()  # statsmodels collects garbage at each correction
    found = simulate(studies)
    yield Figure(
        f"Intervals that cover the truth, in {studies:,} simulated ablations",
        "93 to 97%",
        f"{found.coverage:.1%}",
    )
    yield Figure(
        "As many null ablations, with any significant arm", "6% at most", f"{found.false_alarms:.1%}"
    )

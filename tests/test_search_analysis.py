"""What is read off a search: importance, hypervolume and the parameters that each kind needs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablation.analysis.coverage import cost_needed, hypervolume
from ablation.analysis.importance import importance

KEYS = ["model.width", "activation.kind", "activation.order", "activation.sites"]


def search(accuracy, count=200):
    generator = np.random.default_rng(0)
    is_an = generator.random(count) < 0.5
    trials = pd.DataFrame(
        {
            "state": "complete",
            "model.width": generator.uniform(0, 1, count),
            "activation.kind": pd.array(np.where(is_an, "an", "relu"), "string"),
            "activation.order": pd.Series(generator.integers(1, 8, count), dtype="Int64").where(is_an),
            "activation.sites": pd.Series(generator.choice(["a", "b", "a+b"], count), dtype="string").where(
                is_an
            ),
        }
    )
    return trials.assign(val_accuracy=accuracy(trials).astype(float) + generator.normal(0, 0.005, count))


def test_importance_goes_to_the_planted_settings_and_not_to_those_that_come_with_them():
    found = importance(
        search(lambda each: 0.2 * each["model.width"] + 0.08 * each["activation.order"].notna()), KEYS
    )
    shares = found.shares.set_index("setting")["importance"]
    # Their variances are 0.0033 and 0.0016.
    assert shares.to_dict() == pytest.approx(dict(zip(KEYS, [0.67, 0.33, 0, 0], strict=True)), abs=0.07)
    assert found.explained > 0.95


def test_noise_or_a_few_trials_give_no_importance():
    assert importance(search(lambda each: 0 * each["model.width"]), KEYS) is None
    assert importance(search(lambda each: each["model.width"], count=11), KEYS) is None


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 9), st.booleans()), min_size=1, max_size=25))
def test_hypervolume_is_the_area_under_the_best_so_far(points):
    sizes, tenths, complete = map(np.array, zip(*points, strict=True))
    trials = pd.DataFrame(
        {"trial": range(len(points)), "parameters": sizes, "val_accuracy": tenths / 10, "seconds": 2.0}
    )
    found = hypervolume(trials.assign(state=np.where(complete, "complete", "stopped")))
    edges = [*range(sizes.min(), sizes.max() + 1), 1.1 * sizes.max()]
    for count, area in enumerate(found["hypervolume"], start=1):
        heights = [(tenths * complete * (sizes <= edge))[:count].max() / 10 for edge in edges[:-1]]
        assert area == pytest.approx(np.average(heights, weights=np.diff(np.log(edges))))
    assert found["seconds"].iloc[-1] == 2 * len(points)


def test_cost_needed_are_the_fewest_that_reached_each_accuracy():
    rows = [("relu", 10, 0.5), ("relu", 40, 0.7), ("relu", 90, 0.6), ("an", 20, 0.7), ("an", 50, 0.8)]
    trials = pd.DataFrame(rows, columns=["activation.kind", "parameters", "val_accuracy"])
    found = cost_needed(trials.assign(state="complete", trial=range(5)), [0.5, 0.7, 0.75])
    assert found.fillna(0).to_dict("list") == {
        "val_accuracy": [0.5, 0.7, 0.75],
        "an": [20, 20, 50],
        "relu": [10, 40, 0],
    }

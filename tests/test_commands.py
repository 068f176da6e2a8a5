import json
import subprocess
import sys

import pytest

from ablation.store.record import Record
from tests.helpers import add_study, command


def test_plan_prints_json_or_a_table(study_file):
    path = study_file("activation: {kind: [relu, an], sites: any, order: [1, 2]}")
    plan = json.loads(
        command(
            "plan", path, "--json", "--set", "data.source=cifar10", "--set", "activation.order=[1,4]"
        ).stdout
    )
    assert plan["configs"] == 1 + 7 * 2
    assert plan["parameters"] == {"min": 37_406, "max": 45_456}
    assert plan["sites"] == ["conv1", "conv2", "dense1"]
    assert "unbounded" in command("plan", path, "--set", "train.lr={low: 0.1, high: 0.2}").stdout


def test_bad_input_exits_2_before_anything_starts(study_file, tmp_path):
    path = study_file("activation:\n  oder: 3")
    done = command("run", path, status=2, cwd=tmp_path)
    assert done.stderr == f"error: {path}:4: activation.oder is not a key; did you mean order?\n"
    assert "HOST:PORT" in command("run", study_file(), "--address", "head", status=2, cwd=tmp_path).stderr
    assert "there is no study" in command("ui", status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "mlruns").exists()


def test_tables_on_the_terminal(tmp_path):
    name = "[bold]x :smile:"
    add_study(
        Record(tmp_path / "mlruns", create=True), name, [(10, [0.5, 0.7]), (20, [0.4, 0.4]), (5, [None, 0.9])]
    )

    def lines(*arguments):
        return [" ".join(line.split()) for line in command(*arguments, cwd=tmp_path).stdout.splitlines()[2:]]

    assert lines("pareto", name) == ["0 10 2 60.00 ± 14.14 50.00 ± 0.00 ReLU width 1"]
    assert lines("trials", name)[2] == "2 diverged 5 2 ReLU width 1.25"
    assert lines("list") == [f"{name} finished 3/3 0 1 0 60.00 digits"]


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("ablation", "numpy pydantic"),
        ("ablation.cli", "numpy pydantic"),
        ("ablation.api.results", "torch ray optuna mlflow matplotlib"),
        ("ablation.cluster.trainable", "torch optuna mlflow"),
        ("ablation.nn", "ray optuna mlflow pandas"),
    ],
)
def test_a_module_loads_only_what_it_needs(module, spared):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & set(spared.split())

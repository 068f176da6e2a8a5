"""Studies of torchvision's models, and of users' own models and activations."""

import subprocess
import sys
from dataclasses import replace

import optuna
import pandas as pd
import pytest
import torch
from torch import nn

import ablation
from ablation.api.planning import CheckedStudy
from ablation.cluster import session
from ablation.nn.families import build_model
from ablation.search.enumeration import every_config
from ablation.spec.settings import FaultSettings
from ablation.spec.space import config_of
from ablation.train.engine import Engine
from ablation.train.job import Checkpoint, Job
from ablation.train.lanes import Lane
from tests.helpers import command, image_arrays, outcome, randomised, reports_of, write_folder
from tests.test_engine import finish, submit

NETS = """
import torch.nn.functional as F
from torch import nn

from blocks.convolutions import block


class Net(nn.Module):
    def __init__(self, num_classes, in_channels=3, hidden=8, depth=1, pool="max", dropout=0.2):
        super().__init__()
        self.blocks = nn.Sequential(*(block(4 if n else in_channels) for n in range(depth)))
        self.hidden, self.last, self.unused = nn.LazyLinear(hidden), nn.Linear(hidden, num_classes), nn.Linear(1, 1)
        self.pool, self.dropout = {"max": F.max_pool2d, "mean": F.avg_pool2d}[pool], dropout

    def forward(self, x):
        x = self.pool(self.blocks(x), 4)
        return self.last(F.dropout(F.relu(self.hidden(x.view(x.size(0), -1))), self.dropout, self.training))


class Branching(Net):
    def forward(self, x):
        return super().forward(x if x.mean().item() > 0 else -x)


def leaky(channels):
    return nn.PReLU(channels)


def needy(size):
    return None


def narrow():
    return Net(2)


def huge():
    return nn.Linear(10**6, 10**6)


if __name__ == "__main__":
    raise SystemExit("the script's own training")
"""
BLOCK = "from torch import nn\n\ndef block(inputs):\n    return nn.Sequential(nn.Conv2d(inputs, 4, 3, padding=1), nn.GELU())\n"
NET = "model: {family: nets.py:Net}\n"


@pytest.fixture
def own(study_file, tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    (tmp_path / "blocks").mkdir()
    (tmp_path / "blocks/convolutions.py").write_text(BLOCK)
    return study_file


@pytest.fixture(scope="module")
def ray():
    with session.embedded(torch.cuda.device_count()):
        yield


def count_parameters_in_use(model):
    return sum(value.numel() for name, value in model.named_parameters() if ".unused." not in name)


def identity(study, *overrides):
    return CheckedStudy(study, overrides).space.config_with({}).identity


def test_plan_lists_the_sites_and_counts_what_a_grid_would_train(own):
    study = own(
        "model: {family: nets.py:Net, args: {depth: [1, 2], pool: [max, mean], dropout: 1e-1}}\n"
        "activation: {kind: [original, relu, an, nets.py:leaky], sites: any}"
    )
    checked = CheckedStudy(study, ())
    assert checked.plan.sites == ("conv:blocks.0.1", "conv:blocks.1.1", "dense:relu")
    configs = list(every_config(checked.space, lambda _: True))
    assert len({each.identity for each in configs}) == checked.plan.configs == 2 * (2 + 2 * 3 + 2 + 2 * 7)
    sizes = [count_parameters_in_use(build_model(each.network, checked.shape)) for each in configs]
    assert sizes == [checked.count_parameters(each.network) for each in configs]
    assert checked.plan.parameters == {"min": min(sizes), "max": max(sizes)}
    for config in configs:
        assert config_of(config.settings).identity == config.identity
        assert (
            checked.space.draw(checked.space.locate(config.settings).__getitem__).identity == config.identity
        )


def test_original_keeps_the_models_activations_and_relu_replaces_them(own):
    checked = CheckedStudy(own(NET), ())
    models = [
        build_model(checked.space.config_with({"activation.kind": kind}).network, checked.shape)
        for kind in ("original", "relu")
    ]
    assert [any(isinstance(each, nn.GELU) for each in model.modules()) for model in models] == [True, False]


def test_identity_follows_the_code_and_what_it_imports_but_not_how_it_is_saved(own, tmp_path):
    first = identity(study := own(NET))
    (tmp_path / "my nets.py").write_bytes(NETS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert identity(study, f"model.family={tmp_path}/my nets.py:Net") == first
    (tmp_path / "blocks/convolutions.py").write_text(BLOCK.replace("4, 3, padding=1", "4, 1"))
    assert len({first, identity(study), identity(study, "model.args.hidden=9")}) == 3
    assert "blocks" not in sys.modules


@pytest.mark.parametrize(
    ("plain", "annotated", "sites"),
    [("hidden=8", "hidden: Width = 8", 2), ("(self, x):", "(self, x: Images):", 1)],
)
def test_annotations_may_name_what_only_a_type_checker_imports(own, tmp_path, plain, annotated, sites):
    (tmp_path / "nets.py").write_text(NETS.replace(plain, annotated))
    assert len(CheckedStudy(own(NET), ()).plan.sites) == sites


def test_a_function_is_known_by_what_it_does_and_not_where_it_was_typed():
    def identity_of(source, name):
        exec(compile(source, name, "exec"), cell := {"__name__": "__main__", "nn": nn})
        return identity({"name": "x", "data": {"source": "digits"}, "model": {"family": cell["build"]}})

    source = (
        "WIDTH = 8\n"
        "class Net(nn.Sequential):\n"
        "    classes: int = 10\n"
        "    def __init__(self):\n"
        "        super().__init__(nn.Flatten(), nn.Linear(1024, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 10))\n"
        "def build():\n"
        "    return Net()\n"
    )
    first = identity_of(source, "cell-1")
    assert identity_of("\n\nUNUSED = 3\n" + source, "cell-9") == first
    assert identity_of(source + "Net.__annotations__\n", "cell-1") == first
    edits = [("= 8", "= 9"), ("ReLU", "GELU"), ("10)", "11)")]
    assert len({first, *(identity_of(source.replace(*edit), "cell-1") for edit in edits)}) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {family: net.py:Net}", r":3: model.family cannot be read from .*net\.py"),
        ("model: {family: nets.py:net}", "nets.py has no net; did you mean Net"),
        ("model: {family: nets:Net}", "should be FILE.py:NAME"),
        ("model: {family: resnet18}", "torchvision:NAME or FILE.py:NAME"),
        ("model: {family: torchvision:resnet19}", "no classifier resnet19; did you mean resnet1"),
        ("model: {family: nets.py:needy}", "give it as model.args.size"),
        ("model: {family: nets.py:needy, args: {size: 1}}", "must return a torch.nn.Module; got NoneType"),
        ("model: {family: nets.py:narrow}", r"must give \(2, 4\) scores; got \(2, 2\)"),
        ("model: {family: nets.py:huge}", "1,000,001,000,000 parameters, and the limit"),
        ("model: {family: nets.py:Net, args: {hiden: 3}}", "model.args.hiden is no argument.*did you mean hidden"),
        ("model: {family: nets.py:Net, args: {pool: [max, min]}}", r"Net\(pool=min\) raised KeyError at nets.py:13"),
        ("model: {family: nets.py:Net, width: 2}", "model.width is no setting of Net; its own arguments go under"),
        ("model: {args: {hidden: 2}}", "model.args.hidden is no setting of lenet"),
        (NET + "activation: {sites: 'block.*'}", ":4: activation.sites names 'block.*', which is no site"),
        (NET + "activation: {kind: nets.py:narrow}", ":4: activation.kind cannot be used: narrow raised"),
        (NET + "ablate: {controls: wider}", "can grow only a built-in family"),
        (NET + "ablate: {vary: {model.args.hidden: 4}}", "needs the reference's own value"),
    ],
)  # fmt: skip
def test_what_is_wrong_with_a_model_is_said_before_anything_trains(own, text, message):
    with pytest.raises(ablation.BadInput, match=message):
        ablation.plan(own(text))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("model", ["nets.py:Net", "nets.py:Branching", "lenet"])
@pytest.mark.filterwarnings("ignore:the model cannot be traced")
def test_own_dropout_gives_the_same_bits_beside_neighbours_and_from_a_checkpoint(own, model, device):
    kind = "nets.py:leaky" if model == "lenet" else "an"
    checked = CheckedStudy(
        own(
            f"model: {{family: {model}}}\nactivation: {{kind: {kind}}}\ntrain: {{epochs: 2, batch_size: 32}}"
        ),
        (),
    )
    engine, config = Engine(checked.dataset, torch.device(device)), checked.space.config_with({})
    [packed] = finish(engine, [submit(engine, config, (0, 1))])
    job = Job(config, (1,), faults=FaultSettings(checkpoint_seconds=1e-9))
    *reports, alone = reports_of(engine, job)
    saved = [each for each in reports if isinstance(each, Checkpoint)][1]
    *_, resumed = reports_of(engine, replace(job, checkpoints=(saved,)))
    assert outcome(packed[1]) == outcome(alone) == outcome(resumed) != outcome(packed[0])


def test_the_fused_activations_of_a_foreign_model_compute_the_plain_ones(own):
    checked = CheckedStudy(own(NET), ())
    model, images = (
        randomised(build_model(checked.space.config_with({}).network, checked.shape)).eval(),
        torch.randn(5, 3, 16, 16),
    )
    plain = model(images)
    assert Lane().prepare(model).model.blocks[0][1].stand_in
    torch.testing.assert_close(model(images), plain, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "sites"),
    [
        ("torchvision:resnet18", "layer1.0.*"),
        ("torchvision:mobilenet_v3_small", "features.0+dense"),
        ("nets.py:Net", "all"),
    ],
)
def test_a_sweep_on_an_image_folder_ends_with_models_that_give_their_scores(ray, own, tmp_path, model, sites):
    images = write_folder(tmp_path / "photos", image_arrays(count=80, side=32))
    study = own(
        f"model: {{family: {model}}}\nactivation: {{kind: [relu, an], sites: '{sites}'}}\ntrain: {{epochs: 2, batch_size: 16}}\nseeds: 1\nweights: all"
    )
    trials = ablation.run(study, [f"data.source={tmp_path}/photos"], store=tmp_path)
    assert sorted(zip(trials["activation.kind"], trials["state"], strict=True)) == [
        ("an", "complete"),
        ("relu", "complete"),
    ]
    for row in trials.itertuples():
        loaded = ablation.load(
            ablation.export("study", row.trial, store=tmp_path, output=tmp_path / "m.safetensors"),
            run_code=True,
        )
        assert count_parameters_in_use(loaded) == row.parameters
        answers = loaded.predict(images["x_test"].transpose(0, 3, 1, 2)).argmax(1)
        assert (
            answers == [loaded.card.classes.index(each) for each in images["y_test"]]
        ).mean() == row.test_accuracy


def test_a_study_keeps_its_code_for_every_later_command(ray, own, tmp_path):
    study = own(
        "model: {family: nets.py:Net, args: {hidden: {low: 4, high: 12}}}\nactivation: {kind: [original, an, nets.py:leaky]}\n"
        "train: {epochs: 2}\nseeds: 1\nweights: all\nsearch: {trials: 5, sampler: random, start: [{activation.kind: an}, {activation.kind: original}, {activation.kind: nets.py:leaky}]}"
    )
    store = tmp_path / "mlruns"
    trials = ablation.run(study, store=store)
    assert trials["model.args.hidden"].between(4, 12).all()
    pd.testing.assert_frame_equal(ablation.run(study, store=store), trials)
    (tmp_path / "nets.py").write_text(NETS.replace("dropout=0.2", "dropout=0.3"))
    with pytest.raises(
        ablation.BadInput,
        match=r"nets\.py:Net, whose code in nets\.py was edited.*trains the runs of that code again",
    ):
        ablation.run(study, store=store)
    (tmp_path / "nets.py").unlink()
    assert "run_code=True" in command("export", "study", 2, cwd=tmp_path).stdout
    script = "import ablation\ntry: ablation.load('study-2.safetensors')\nexcept ablation.BadInput as error: print(error)\n"
    script += "print(ablation.load('study-2.safetensors', run_code=True))"
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "if you trust it" in said and "PReLU" in said
    assert set(ablation.confirm("study", seeds=1, store=store)["confirmed_state"]) == {"complete"}
    assert ablation.inspect("study", 0, store=store, output=tmp_path).keys() >= {
        "activations",
        "features",
        "embedding",
    }
    assert ablation.inspect("study", 1, store=store, output=tmp_path).keys() == {"embedding", "training"}
    assert "leaky" in ablation.make_report("study", store=store, output=tmp_path / "r.html").read_text()


def test_an_ablation_of_ones_own_model_has_effects(ray, own, tmp_path):
    study = own(
        "model: {family: nets.py:Net, args: {hidden: 8}}\ntrain: {epochs: 1}\nseeds: 2\n"
        "ablate: {vary: {activation.sites: any}, arms: {wider: {activation.kind: original, model.args: {hidden: 16, depth: 2}}}}"
    )
    trials = ablation.run(study, store=tmp_path)
    assert list(trials["model.args.hidden"]) == [8, 8, 8, 8, 16]
    assert list(ablation.effects("study", of="sites", store=tmp_path)["site"]) == [
        "conv:blocks.0.1",
        "dense:relu",
    ]
    assert ablation.figures("study", store=tmp_path).keys() >= {"effects", "shapley", "sites"}


def test_a_program_passes_a_function_and_tensors_and_gets_frames_and_an_optuna_study(ray, tmp_path):
    def build(num_classes, hidden):
        return nn.Sequential(nn.Flatten(), nn.Linear(768, hidden), nn.ReLU(), nn.Linear(hidden, num_classes))

    data = tuple(torch.from_numpy(image_arrays()[name]) for name in ("x_train", "y_train"))
    study = {
        "name": "passed",
        "data": {"source": data},
        "model": {"family": build, "args": {"hidden": range(4, 9, 2)}},
        "activation": {"kind": ["an", nn.Mish]},
        "train": {"epochs": 2, "lr": ablation.Range(1e-3, 1e-2, log=True)},
        "seeds": 1,
    }
    first = ablation.run(study, {"search.trials": 3, "search.stopping": False}, store=tmp_path)
    trials = ablation.run(study, {"search.trials": 5, "search.stopping": False}, store=tmp_path)
    pd.testing.assert_frame_equal(trials[:3], first)
    copy = ablation.optuna_study("passed", store=tmp_path)
    assert {each.number for each in copy.best_trials} == set(
        ablation.pareto("passed", store=tmp_path)["trial"]
    )
    assert [each.params["train.lr"] for each in copy.trials] == list(trials["train.lr"])
    assert "model.args.hidden" in optuna.importance.get_param_importances(
        copy, target=lambda each: each.values[0]
    )
    assert len(ablation.confirm("passed", seeds=1, data=data, store=tmp_path))
    with pytest.raises(ablation.BadInput, match="and not a module"):
        ablation.plan(study, {"model.family": build(4, 4)})
    with pytest.raises(ablation.BadInput, match="already uses Ray"):
        ablation.run(study, {"search.trials": 6}, store=tmp_path, address="auto")


def test_a_job_is_sent_its_code_and_its_folder_of_images(own, tmp_path, monkeypatch):
    write_folder(tmp_path / "photos", image_arrays(count=40))
    study, overrides = own(NET), [f"data.source={tmp_path}/photos", "data.size=8", "model.args.hidden=5"]

    def plan_as_the_head_would(server, folder, arguments, name):
        script = "from ablation.api.planning import CheckedStudy as C; c = C('study.yaml', ())\n"
        script += "print(c.space.config_with({}).identity, c.dataset.digest, end='')"
        assert arguments[-1] == "--store=~/results"
        return subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True)

    monkeypatch.setattr("ablation.api.submitting.submit_job", plan_as_the_head_would)
    found = ablation.submit(study, overrides, to="http://127.0.0.1:9", store="results")
    assert found == f"{identity(study, *overrides)} {CheckedStudy(study, overrides).dataset.digest}"

from pathlib import Path

import pytest

import ablation
from ablation.spec.domains import Choices, Range
from ablation.spec.space import Space
from ablation.spec.study import read_study
from tests.helpers import write_images

HEAD = "name: x\ndata: {source: digits}\n"


def write(tmp_path, text):
    path = tmp_path / "s.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_the_defaults_are_the_tuned_recipe_on_lenet_an(tmp_path):
    study = read_study(write(tmp_path, HEAD))
    settings = Space(study.given).config_with({}).settings
    assert {key: value for key, value in settings.items() if value is not None} == {
        "model.family": "lenet", "model.width": 1, "model.depth": 1,
        "activation.kind": "an", "activation.sites": "conv1+conv2+dense1", "activation.order": 4,
        "activation.init": "taylor_tanh", "activation.bound": "tanh",
        "train.epochs": 24, "train.batch_size": 128, "train.lr": 4e-3,
        "train.weight_decay": 0.1, "train.dropout": 0.15, "train.clip": 1,
        "model.batch_norm": False, "activation.constant_term": True, "activation.kernel": 1,
        "activation.dense_form": "bottleneck", "train.optimizer": "adamw", "train.schedule": "cosine",
        "train.label_smoothing": 0, "train.flip": False, "train.crop": 0,
    }  # fmt: skip
    assert (study.settings.seeds, study.settings.data.validation) == (3, 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("activation:\n  kind: an\n  oder: 3", ":5: activation.oder is not a key; did you mean order?"),
        ("activation: {kernel: 2}", ":3: activation.kernel should be odd, so that it has a centre; got '2'"),
        ("activation: {window: {low: 3, high: 7}}", ":3: activation.window should be odd"),
        ("activation: {orders: {conv1: 12}}", ":3: activation.orders should be any, or sites with orders up to 9"),
        ("activation: {orders: {conv3: 2}}", ":3: activation.orders names 'conv3', which is no site of this model"),
        ("activation: {orders: [any, conv=2]}", ":3: activation.orders is any, which searches every site"),
        ("model: {width3: 8}", ":3: model.width3 is no setting of lenet"),
        ("model: {width1: [4, null]}", ":3: model.width1 should have a value; got nothing"),
        ("model: {batch_norm: {low: 0, high: 1}}", ":3: model.batch_norm is not a number"),
        ("model: {family: unet}", ":3: model.family is unet, which needs task: denoise"),
        ("task: denoise\nmodel: {family: vgg}", ":4: model.family is vgg, which needs task: classify"),
        ("task: denoise\ntrain: {label_smoothing: 0.1}", ":4: train.label_smoothing is no setting of unet"),
        ("model: {family: convnet}\ntrain: {batch_size: 1}", ":4: train.batch_size must be above 1 with model.batch_norm"),
        ("train: {crop: 32}", ":3: train.crop is 32, which could shift a 32x32 image out of sight"),
        ("published: {a: {parameters: 5, accuracy: 73.3}}", ":3: published.a.accuracy should be less than or equal to 1"),
        ("published: {a: {parameters: 5, mse: 0.1}}", ":3: published.a needs accuracy, the one score of task: classify"),
        ("published: {a: {parameter: 5}}", ":3: published.a.parameter is not a key; did you mean parameters?"),
        ("published: {a: {parameters: 5, accuracy: 0.1, arm: b}}", ":3: published.a.arm is b, which is no arm"),
        ("ablate: {arms: {u: {model.family: unet}}}", ":3: ablate.arms.u.model.family is unet, which needs task: denoise"),
        ("ablate: {vary: {train.momentum: 0.5}}", ":3: ablate.vary.train.momentum does nothing to a reference"),
        ("modle: {width: 2}", ":3: modle is not a key; did you mean model?"),
        ("activation:\n  order:\n  - 2\n  - 10", ":6: activation.order should be less than or equal to 9; got '10'"),
        ("activation: {order: 2.5}", ":3: activation.order should be a valid integer"),
        ("activation: {order: true}", ":3: activation.order should be a valid integer"),
        ("activation: {order: }", ":3: activation.order should be a valid integer; got nothing"),
        ("activation: {order: []}", ":3: activation.order lists no choices"),
        ("activation: {order: {low: 0, high: 3}}", ":3: activation.order.low should be greater than or equal to 1"),
        ("activation: {order: {low: 5, high: 3}}", ":3: activation.order has low 5 above high 3"),
        ("activation: {order: {low: 1}}", ":3: activation.order.high is required"),
        ("activation: {order: {low: 1, hihg: 3}}", ":3: activation.order.hihg is not a key; did you mean high?"),
        ("activation: {order: {low: 1, high: 4, step: 2}}", ":3: activation.order.step must lead from 1 to exactly 4"),
        ("activation: {order: {low: 1, high: 4, step: 1.5}}", ":3: activation.order.step must be a whole number"),
        ("activation: {init: {low: 1, high: 2}}", ":3: activation.init is not a number"),
        ("activation: {init: taylor}", ":3: activation.init should be 'taylor_sigmoid', 'taylor_tanh', "),
        ("activation: {sites: conv3}", ":3: activation.sites names 'conv3', which is no site of this model"),
        ("activation: {sites: conv1_2}", ":3: activation.sites names 'conv1_2'"),
        ("activation: {sites: [any, conv]}", ":3: activation.sites is any, which searches every site"),
        ("activation: relu", ":3: activation must hold keys, such as activation.kind"),
        ("train: {lr: .nan}", ":3: train.lr should be a valid number"),
        ("train: {lr: inf}", ":3: train.lr should be a finite number"),
        ("train: {dropout: {low: 0, high: 0.5, log: true}}", ":3: train.dropout.low must be above 0 in a log range"),
        ("train: {lr: {low: 1, high: 2, log: true, step: 1}}", ":3: train.lr takes log or step, not both"),
        ("train: {lr: {low: 1, high: 2, step: 1e-9}}", ":3: train.lr.step makes more than 100,000 values"),
        ("seeds: 1\nseeds: 2", ":4: seeds is given twice"),
        ("seeds: [1, 2]", ":3: seeds should be a valid integer"),
        ("search: {sampler: grid}\nmodel:\n  width: {low: 1, high: 2}", ":5: model.width is continuous"),
        ("search: {sampler: grid}\nmodel: {depth: 8}\nactivation: {sites: any}", ":3: search.sampler is a grid of 131,072"),
        ("search:\n  max_parameters: 100", ":4: search.max_parameters is 100, but the smallest config has 45,156"),
        ("model: {width: [1, 2}", ":3: this is not valid YAML"),
    ],
)  # fmt: skip
def test_an_error_names_file_line_and_key(tmp_path, text, message):
    path = write(tmp_path, HEAD + text)
    with pytest.raises(ablation.BadInput) as caught:
        ablation.plan(path)
    assert str(caught.value).startswith(f"{path}{message}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: a study file is a mapping"),
        ("data: {source: digits}", ":1: name is required"),
        ("name: x", ":1: data.source is required"),
        ('name: "a\\nb"\ndata: {source: digits}', ":1: name should hold no control characters"),
        ("name: x\ndata: {source: cifar-10}", ":2: data.source is 'cifar-10', .*did you mean cifar10"),
        ("name: x\ndata: {source: gone.npz}", ":2: data.source cannot be read from .*gone.npz"),
        (b"name: caf\xe9", ":1: this is not UTF-8 text"),
    ],
)
def test_a_file_without_its_essentials_is_refused(tmp_path, text, message):
    with pytest.raises(ablation.BadInput, match=message):
        ablation.plan(write(tmp_path, text))


def test_images_too_small_for_the_family_are_refused(tmp_path):
    write_images(tmp_path / "small.npz", side=15)
    with pytest.raises(ablation.BadInput, match="holds 15x15 images, and lenet needs at least 16x16"):
        ablation.plan(write(tmp_path, "name: x\ndata: {source: small.npz}"))


@pytest.mark.parametrize(
    "text",
    [
        "# " + "x" * 70_000,
        "a: " + "[" * 30_000,
        "a: &a [*a]",
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 40}]\n" for n in range(6)),
    ],
    ids=["size", "nesting", "cycle", "aliases"],
)
def test_input_past_the_limits_is_refused(tmp_path, text):
    with pytest.raises(ablation.BadInput, match="holds at most"):
        read_study(write(tmp_path, text))


def test_a_file_as_people_type_it_reads_like_a_clean_one(tmp_path):
    clean = "activation: {kind: relu}\ntrain: {lr: 0.001}\nsearch: {max_parameters: 50000}"
    typed = "activation: {kind: [ReLU]}\ntrain: {lr: 1e-3}\nsearch: {max_parameters: 50_000}\nmodel:"
    expected = read_study(write(tmp_path, HEAD + clean))
    for encoding in ("utf-8-sig", "utf-16"):
        found = read_study(write(tmp_path, (HEAD + typed).replace("\n", "\r\n").encode(encoding)))
        assert (found.settings, found.given) == (expected.settings, expected.given)


@pytest.mark.parametrize("name", ["2024", "no", "1e3", "007"])
def test_a_name_stays_text(tmp_path, name):
    assert read_study(write(tmp_path, HEAD), [f"name={name}"]).settings.name == name


def test_overrides_take_values_lists_and_ranges(tmp_path):
    path = write(tmp_path, HEAD + "model: {width: {low: 1, high: 3}}")
    overrides = ["model.width.high=2", "activation.order=[2,3]", "train.epochs={low: 2, high: 6, step: 2}"]
    domains = read_study(path, overrides).given
    assert domains["model.width"] == Range(1.0, 2.0)
    assert domains["activation.order"] == Choices((2, 3))
    assert domains["train.epochs"].values == (2, 4, 6)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=2", "--set: train.epoch is not a key; did you mean epochs?"),
        ("train.epochs=0", "--set: train.epochs should be greater than or equal to 1; got '0'"),
        ("train.epochs", "--set takes KEY=VALUE"),
        ("train.epochs=[1", "--set: the value of train.epochs is not valid YAML"),
    ],
)
def test_a_bad_override_is_blamed_on_the_command_line(tmp_path, override, message):
    with pytest.raises(ablation.BadInput) as caught:
        read_study(write(tmp_path, HEAD + "train: {epochs: 3}"), [override])
    assert str(caught.value).startswith(message)


def test_paths_start_from_where_they_were_written(study_file, tmp_path, monkeypatch):
    path = study_file()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    write_images(elsewhere / "images.npz", side=20)
    monkeypatch.chdir(elsewhere)
    assert "3x16x16" in ablation.plan(path).data
    assert "3x20x20" in ablation.plan(path, ["data.source=images.npz"]).data


def test_steps_land_on_decimal_values():
    assert Range(0.1, 0.5, step=0.1).values == (0.1, 0.2, 0.3, 0.4, 0.5)
    assert Range(0.1, 0.5, step=0.1).snap(0.1 + 0.2) == 0.3


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("search_spaces/**/*.yaml")), ids=str)
def test_each_bundled_study_plans_without_a_download(path, tmp_path, monkeypatch):
    monkeypatch.setenv("ABLATION_DATA", str(tmp_path / "data"))
    assert ablation.plan(path).trials >= 1
    assert not (tmp_path / "data").exists()

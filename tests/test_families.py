"""One contract for every model family and every activation."""

import copy
import math
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn import functional

from ablation import load
from ablation.nn import (
    Attention,
    ConvActivationNetwork,
    DenseActivationNetwork,
    Ensemble,
    Inhibition,
    Noisy,
    Polynomial,
)
from ablation.nn.cost import count_parameters
from ablation.nn.families import build_model
from ablation.nn.fusion import fuse_for_cpu, fuse_for_gpu
from ablation.nn.sites import Site, at_sites
from ablation.spec.families import FAMILIES
from ablation.spec.settings import FamilyName, Kind
from ablation.spec.shape import DataShape
from ablation.train.engine import train_alone
from ablation.train.job import Job
from tests.helpers import (
    assert_as_exact_as_plain,
    make_config,
    noisy_dataset,
    outcome,
    randomised,
    small_dataset,
)

CIFAR, MNIST = DataShape(3, 32, 32, 10), DataShape(1, 28, 28, 0)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
FIRSTS = "conv1+conv2+conv3+conv4+conv5+dense1"
VGGNS = {"family": "vgg", "depth": 2, "width2": 64, "width3": 128, "width4": 256, "width5": 256}
NARROW = {"lenet": 0.7, "convnet": 0.5, "resnet": 0.25, "vgg": 0.03, "unet": 0.125}
DATASETS = {"classify": small_dataset(), "denoise": noisy_dataset(count=100, channels=1)}
READINGS = [
    {"kernel": 3},
    {"order": 5, "constant_term": False},
    {"dense_form": "shared"},
    {"orders": "conv1=1+dense=7"},
]
ACTIVATIONS = [*({"kind": kind} for kind in get_args(Kind)), *READINGS]
families = pytest.mark.parametrize("family", get_args(FamilyName))


def shape_for(family, height, width):
    return DataShape(2, height, width, 3 * (FAMILIES[family].task == "classify"))


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        ({"kind": "relu"}, 37_406),
        ({"kind": "relu", "width": 2}, 146_802),
        ({"kind": "relu", "width": 3}, 328_198),
        ({}, 45_456),
        ({"kind": "polynomial"}, 37_936),
        ({"kind": "inhibition"}, 37_406),
        ({"kind": "attention"}, 44_860),
        ({"family": "unet", "kind": "relu"}, 231_041),
        ({"family": "unet"}, 365_761),
        ({"family": "unet", "kind": "polynomial"}, 232_641),
        ({"family": "unet", "kind": "inhibition"}, 231_041),
        ({"family": "unet", "kind": "attention"}, 257_985),
        ({"family": "vgg", "kind": "relu"}, 14_978_250),
        ({"family": "vgg", "sites": FIRSTS}, 18_046_998),
        (VGGNS | {"kind": "relu", "dense": 0}, 2_409_674),
        (VGGNS | {"sites": FIRSTS, "dense": 64}, 3_252_694),
    ],
    ids=str,
)
def test_the_papers_parameter_counts(settings, parameters):
    shape = MNIST if settings.get("family") == "unet" else CIFAR
    assert count_parameters(make_config(**settings).network, shape) == parameters


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        ({"order": 5, "constant_term": False}, 45_456),
        ({"kernel": 3}, 45_456 + 8 * 5 * (6**2 + 16**2)),
        ({"dense_form": "shared"}, 38_976 + 2 * 5 * 84),
        ({"orders": "conv1=1+dense=7"}, 45_456 - 3 * 42 + 3 * 13 * 84),
        ({"kind": "ensemble"}, 37_406 + 3 * 4),
        ({"batch_norm": True}, 45_456),
        ({"family": "convnet", "order": 1, "width1": 8, "width2": 12, "width3": 14, "depth3": 2}, 5_850),
        # ResNet-20 with projections has 272,474, of which 784 are batch norm's scales.
        ({"family": "resnet", "kind": "relu", "depth": 3}, 272_474 - 784),
    ],
    ids=str,
)
def test_other_parameter_counts(settings, parameters):
    assert count_parameters(make_config(**settings).network, CIFAR) == parameters


@families
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("extra", [0, 5])
def test_a_family_takes_its_least_and_odd_sizes_and_passes_each_site_once(family, batch_norm, extra):
    network = make_config(
        family=family, width=NARROW[family], depth=2, batch_norm=batch_norm, sites=None
    ).network
    side = FAMILIES[family].min_side
    shape = shape_for(family, side + extra, side + 2 * extra)
    model, passed = build_model(network, shape), []
    for site in at_sites(model).values():
        site.register_forward_hook(lambda site, _, x: passed.append((site.name, site.channels == x.shape[1])))
    images = torch.randn(2, 2, shape.height, shape.width)
    assert model(images).shape == ((2, 3) if shape.classes else images.shape)
    assert passed == [(name, True) for name in network.layout.sites]


@families
def test_every_size_of_a_family_changes_it(family):
    def size(**settings):
        return count_parameters(make_config(family=family, **settings).network, shape_for(family, 32, 32))

    changes = [{"width": 1.5}, {"depth": 4}]
    for stage, width in enumerate(FAMILIES[family].widths, start=1):
        changes += [{f"width{stage}": width + 1}, {f"depth{stage}": 4}]
    assert all(size(**change) > size() for change in changes)


@families
def test_only_the_chosen_sites_change_and_the_rest_start_the_same(family):
    def model(sites):
        torch.manual_seed(0)
        config = make_config(family=family, width=NARROW[family], kind="attention", sites=sites)
        return build_model(config.network, shape_for(family, 16, 16))

    changed = model("conv2")
    assert [name for name, layer in at_sites(changed).items() if not isinstance(layer, Site)] == ["conv2"]
    assert all(
        torch.equal(value, changed.state_dict()[name]) for name, value in model(None).state_dict().items()
    )


@families
@pytest.mark.parametrize(
    ("fuse", "settings"),
    [
        (fuse_for_cpu, {"batch_norm": False}),
        (fuse_for_cpu, {"batch_norm": True, "sites": "conv1+conv2"}),
        (fuse_for_gpu, {"batch_norm": True, "constant_term": False, "order": 2}),
    ],
    ids=["cpu", "cpu with batch norm", "gpu"],
)
def test_fusing_a_family_changes_no_output_or_gradient(family, fuse, settings):
    torch.manual_seed(0)
    device, side = DEVICE if fuse is fuse_for_gpu else "cpu", max(FAMILIES[family].min_side, 10)
    network = make_config(family=family, width=NARROW[family], depth=1, **settings).network
    plain = randomised(build_model(network, shape_for(family, side, side))).to(device)
    images = torch.randn(6 if fuse is fuse_for_gpu else 19, 2, side, side, device=device)
    # Through batch norm, plain float32 is itself up to 1e-4 off, by chance more in one layer than another.
    assert_as_exact_as_plain(fuse(copy.deepcopy(plain)), plain, images, slack=4, floor=1e-4)


def check_training(tmp_path, least_accuracy, **settings):
    """It learns, and its weights alone give its score again."""
    config = make_config(**{"epochs": 6, "batch_size": 16} | settings)
    dataset = DATASETS[FAMILIES[config.model.family].task]
    result = train_alone(Job(config, (0,), sends_weights=True), dataset, DEVICE)
    (tmp_path / "model.safetensors").write_bytes(result.weights)
    outputs = load(tmp_path / "model.safetensors").predict(dataset.test.images.transpose(0, 3, 1, 2))
    rounding = 0.02 if DEVICE.type == "cuda" else 1e-5
    if dataset.noise:
        error = np.square((outputs.transpose(0, 2, 3, 1) - dataset.test.targets) / 255).mean()
        assert error == pytest.approx(result.test_score, rel=rounding)
        assert error < 0.6 * dataset.noise.variance
    else:
        assert (outputs.argmax(1) == dataset.test.targets).mean() == pytest.approx(
            result.test_score, abs=rounding
        )
        assert result.test_score > least_accuracy


@families
@pytest.mark.parametrize("kind", ["relu", "an"])
def test_a_family_learns_and_its_weights_give_its_score(tmp_path, family, kind):
    faster = {"vgg": {"lr": 2e-3, "width": 0.1}, "unet": {"lr": 0.01, "batch_size": 4}}.get(family, {})
    check_training(tmp_path, 0.5, **{"family": family, "kind": kind, "width": NARROW[family]} | faster)


@pytest.mark.parametrize("settings", ACTIVATIONS, ids=str)
def test_an_activation_learns_and_its_weights_give_its_score(tmp_path, settings):
    check_training(tmp_path, 0.8, batch_norm=True, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        *({"family": family, "width": width} for family, width in NARROW.items()),
        {"kind": "noisy", "flip": True, "crop": 2, "optimizer": "sgd"},
        {"kind": "inhibition", "optimizer": "adam", "label_smoothing": 0.1},
    ],
    ids=str,
)
def test_a_run_depends_on_its_seed_alone(settings):
    config = make_config(epochs=1, batch_size=32, **settings)
    dataset = DATASETS[FAMILIES[config.model.family].task]
    first, other, again = (
        outcome(train_alone(Job(config, (seed,)), dataset, DEVICE))[1:] for seed in (0, 1, 0)
    )
    assert other != first == again


@pytest.mark.parametrize("settings", ACTIVATIONS, ids=str)
def test_every_parameter_of_an_activation_gets_a_gradient_under_autocast(settings):
    torch.manual_seed(0)
    model = randomised(build_model(make_config(**settings).network, CIFAR))
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model(torch.randn(4, 3, 32, 32))
    assert all(each.any() for each in torch.autograd.grad(outputs.square().sum(), list(model.parameters())))


def test_the_shared_dense_form_is_equation_2():
    layer, u = (
        randomised(DenseActivationNetwork(3, order=2, bound="none", dense_form="shared")),
        torch.randn(4, 3),
    )
    v, b = layer.coefficients.weight, layer.coefficients.bias.view(3, 3)
    torch.testing.assert_close(layer(u), sum(((u @ v[k])[:, None] + b[k]) * u**k for k in range(3)))


@pytest.mark.parametrize(("kernel", "reach"), [(1, 1), (3, 9), (5, 25)])
def test_a_pixels_polynomial_reads_its_kernel(kernel, reach):
    u = torch.randn(1, 2, 7, 7, requires_grad=True)
    [gradient] = torch.autograd.grad(ConvActivationNetwork(2, init="random", kernel=kernel)(u)[0, 0, 3, 3], u)
    assert gradient[0, 1].count_nonzero() == reach


@pytest.mark.parametrize("layer", [ConvActivationNetwork, Polynomial])
def test_without_a_constant_term_the_series_starts_at_the_first_power(layer):
    u = torch.randn(2, 3, 4, 5)
    found = layer(3, order=5, init="taylor_sigmoid", bound="none", constant_term=False)(u)
    torch.testing.assert_close(found, u / 4 - u**3 / 48 + u**5 / 480)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 3, 3)])
def test_the_rivals_are_equations_11_13_and_16(shape):
    torch.manual_seed(0)
    u, by_channel = torch.randn(shape), (3, *[1] * (len(shape) - 2))
    ensemble, polynomial = randomised(Ensemble()), randomised(Polynomial(3, order=2, bound="none"))
    parts = torch.stack([u.relu(), u.tanh(), u.sigmoid(), u], -1)
    torch.testing.assert_close(ensemble(u), parts @ ensemble.shares)
    torch.testing.assert_close(
        polynomial(u), sum(polynomial.coefficients[k].view(by_channel) * u**k for k in range(3))
    )
    attention = Attention(3, dense=len(shape) == 2)
    gate = torch.einsum("oc,nc...->no...", attention.gate.weight.view(3, 3), u) + attention.gate.bias.view(
        by_channel
    )
    torch.testing.assert_close(attention(u), gate.sigmoid() * u.relu())


def test_inhibition_takes_off_the_neighbours_mean():
    u = torch.randn(2, 3, 6, 7, generator=torch.Generator().manual_seed(0))
    box = 25 * functional.avg_pool2d(u, 5, 1, 2)
    torch.testing.assert_close(Inhibition(window=5, scale=2)(u), (u - 2 * (box - u) / 24).relu())
    assert Inhibition(scale=1)(torch.tensor([[4.0, 2, -6, 1]])).tolist() == [[3, 3, 0, 4]]


def test_noisy_is_a_sigmoid_that_is_shaken_only_in_training():
    torch.manual_seed(0)
    layer, u = Noisy(noise=0.3), torch.ones(100, 1000)
    assert [(layer(u).logit() - 1).mean(), layer(u).logit().std()] == pytest.approx([0, 0.3], abs=0.005)
    assert layer.eval()(u).unique().tolist() == pytest.approx([1 / (1 + math.exp(-1))])

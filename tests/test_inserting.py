"""`ablation.nn` on models that know nothing of it."""

import copy
import random
import subprocess
import sys

import onnxruntime
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import ablation
from ablation.errors import Note
from ablation.nn import find_sites, insert
from tests.helpers import randomised

IMAGES = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))


class Typical(nn.Module):
    """With the habits that a trace gets wrong if it is taken naively."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.act = nn.Conv2d(3, 5, 3), nn.Conv2d(5, 6, 3), nn.ReLU(inplace=True)
        self.norm, self.gate = nn.BatchNorm2d(5), nn.Conv2d(6, 6, 1)
        self.hidden, self.last = nn.Linear(96, 7), nn.Linear(7, 4)
        self.register_buffer("scale", torch.tensor(2.0))

    def forward(self, x, features=False):
        x = self.norm(self.first(x * (self.scale + 1) - torch.tensor([0.5])))
        self.act(x)
        x = self.act(self.second(x))
        x = x * torch.sigmoid(self.gate(x))
        x = functional.relu(self.hidden(x.view(x.size(0), -1)))
        x = nn.ReLU()(functional.dropout(x, 0.5, self.training) - 0.1)
        return x if features else self.last(x).tanh()


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.along, self.across, self.last = nn.Conv1d(3, 5, 1), nn.Linear(5, 6), nn.Linear(6, 4)

    def forward(self, x):
        x = self.along(x.flatten(2)).relu().transpose(1, 2)
        return self.last(torch.relu(self.across(x)).mean(1))


def under_seed(model, x=IMAGES):
    torch.manual_seed(1)
    return model(x.clone())


def test_each_call_is_a_site_but_gates_and_the_output_are_not():
    assert find_sites(Typical(), IMAGES) == ["conv:act", "conv:act_2", "dense:relu", "dense:relu_2"]
    assert find_sites(Tokens(), IMAGES) == ["conv:relu", "dense:relu"]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("build", [Typical, Tokens, torchvision.models.resnet18])
def test_with_relu_put_back_a_model_computes_and_learns_exactly_what_it_did(build, training):
    model = build()
    changed = insert(model, IMAGES, "relu")
    assert isinstance(changed, type(model)) and changed.state_dict().keys() == model.state_dict().keys()
    for each in (model, changed):
        if build is Typical:
            each.scale += 1
        under_seed(each.train(training)).square().sum().backward()
    assert torch.equal(under_seed(model), under_seed(changed))
    assert all(
        torch.equal(a.grad, b.grad) for a, b in zip(model.parameters(), changed.parameters(), strict=True)
    )


@pytest.mark.parametrize("kind", ["an", "polynomial", "inhibition", "attention", "ensemble", "noisy", "gelu"])
@pytest.mark.parametrize("build", [Typical, Tokens])
def test_every_site_takes_every_kind_and_changes_the_result(build, kind):
    model = build().eval()
    for site in find_sites(model, IMAGES):
        changed = insert(model, IMAGES, kind, sites=site)
        assert not torch.allclose(changed(IMAGES), model(IMAGES))
        changed(IMAGES).sum().backward()
        assert all(each.grad is not None for each in changed.parameters())
    assert all(each.grad is None for each in model.parameters())


def test_sites_and_orders_take_patterns():
    model = torchvision.models.resnet18()
    changed = insert(model, IMAGES, sites="layer1 + layer4.*.relu_2", order=2, orders={"layer4.1.*": 3})
    assert {slot.name: slot.layer.order for slot in changed.site_activations.values()} == {
        **{f"conv:layer1.{block}.relu{call}": 2 for block in (0, 1) for call in ("", "_2")},
        "conv:layer4.0.relu_2": 2,
        "conv:layer4.1.relu_2": 3,
    }
    with pytest.raises(ablation.BadInput, match="names 'layer5', which is no site"):
        insert(model, IMAGES, sites="layer5")
    with pytest.raises(ablation.BadInput, match="oder"):
        insert(model, IMAGES, oder=2)


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        (lambda x: x if x.sum() > 0 else -x, "control flow"),
        (lambda x: x + random.random(), "random numbers"),
        (lambda x: x + torch.randn(1), "random numbers"),
        (torch.no_grad()(lambda x: x * 2), "gradients off"),
        (lambda x: x + isinstance(x, torch.Tensor), "does not do what it does"),
    ],
)
def test_a_model_that_cannot_be_traced_has_its_modules_replaced_and_is_told(habit, reason):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(3, 5, 3), nn.Conv2d(5, 6, 3)
            self.own, self.shared = nn.ReLU(inplace=True), nn.ELU()

        def forward(self, x):
            self.own(x := self.first(habit(x)))
            return self.shared(self.second(functional.relu(self.shared(x))))

    with pytest.warns(Note, match=rf"{reason}.*F\.relu.*several widths: shared"):
        changed = insert(Odd(), IMAGES)
    changed(IMAGES).sum().backward()
    assert changed.own.layer.channels == 5 and changed.own.layer.coefficients.bias.grad.any()
    assert type(changed.shared) is nn.ELU


def test_a_kind_of_ones_own_is_given_the_sizes_that_it_asks_for():
    changed = insert(Typical().double(), IMAGES.double(), lambda channels: nn.PReLU(channels))
    assert [len(slot.layer.weight) for slot in changed.site_activations.values()] == [5, 6, 7, 7]
    assert changed(IMAGES.double()).dtype == torch.float64


@pytest.fixture
def with_networks():
    torch.manual_seed(0)
    model = insert(Typical(), IMAGES)
    randomised(model.site_activations)
    return model.eval()


def test_it_survives_its_state_dict_a_copy_and_autocast(with_networks):
    (again := insert(Typical(), IMAGES).eval()).load_state_dict(with_networks.state_dict())
    assert torch.equal(again(IMAGES), with_networks(IMAGES))
    assert torch.equal(copy.deepcopy(again)(IMAGES), with_networks(IMAGES))
    with torch.autocast("cpu", torch.bfloat16):
        rough = again(IMAGES)
    rough.sum().backward()
    assert rough.dtype == torch.bfloat16
    torch.testing.assert_close(rough.float(), with_networks(IMAGES), atol=0.05, rtol=0)


def test_it_compiles_as_one_graph(with_networks):
    compiled = torch.compile(with_networks, fullgraph=True, backend="aot_eager")
    for mode in (False, True):
        with_networks.train(mode)
        torch.testing.assert_close(under_seed(compiled), under_seed(with_networks))


def test_it_exports_to_onnx(with_networks, tmp_path):
    torch.onnx.export(with_networks, (IMAGES,), tmp_path / "model.onnx", input_names=["x"])
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": IMAGES.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), with_networks(IMAGES), atol=1e-5, rtol=0)


def test_it_needs_nothing_but_pytorch():
    script = (
        "import sys, torch, ablation.nn\n"
        "ablation.nn.insert(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(2, 2)), torch.ones(1, 2))\n"
        "print({'ray', 'mlflow', 'optuna', 'pandas', 'sqlalchemy', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

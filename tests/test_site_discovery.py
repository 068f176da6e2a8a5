"""Sites and parameter counts of models that a plain trace gets wrong."""

import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import ablation
from ablation.nn import find_sites, insert
from ablation.nn.dataflow import count_used_parameters

pytestmark = pytest.mark.filterwarnings("ignore:the model cannot be traced", "ignore:.*nested tensor")


class Model(nn.Module):
    """Its forward pass is `forward(self, x)`, and its attributes are the keywords."""

    def __init__(self, forward, **layers):
        super().__init__()
        self.function = forward
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


def count_added(model, example, kind, **settings):
    changed = insert(model, example, kind, **settings)
    changed(example).sum().backward()
    return count_parameters(changed) - count_parameters(model)


def make_encoder(activation):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12, 0.0, activation, batch_first=True), 2)


PADDING = torch.arange(5) >= torch.tensor([[3], [5]])
TRANSFORMERS = {
    "relu": lambda: nn.Sequential(make_encoder("relu")),
    "module": lambda: nn.Sequential(make_encoder(nn.GELU())),
    "alone": lambda: make_encoder("gelu"),
    "padded": lambda: Model(lambda m, x: m.body(x, src_key_padding_mask=PADDING), body=make_encoder("gelu")),
    "untraceable": lambda: Model(lambda m, x: m.body(x if x.sum() else -x), body=make_encoder("gelu")),
    "with decoder": lambda: Model(lambda m, x: m.body(x, x), body=nn.Transformer(8, 2, 1, 1, 12, 0.0, batch_first=True)),
}  # fmt: skip


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformer_sites(name):
    torch.manual_seed(0)
    model, example = TRANSFORMERS[name]().eval(), torch.randn(2, 5, 8)
    sites = find_sites(model, example)
    assert len(sites) == 2 and count_added(model, example, "polynomial") == 2 * 5 * 12
    for site in sites:
        changed = insert(model, example, sites=site)
        expected = changed.train()(example)
        assert not torch.allclose(expected[1], model(example)[1], atol=1e-3)
        with torch.no_grad():  # which allows the fast path
            torch.testing.assert_close(copy.deepcopy(changed).eval()(example), expected, atol=1e-5, rtol=0)


def test_decoder_keeps_its_activation_module():
    model = Model(lambda m, x: m.body(x, x), body=nn.TransformerDecoderLayer(8, 2, 12, 0.0, nn.GELU())).eval()
    example = torch.randn(5, 2, 8)
    torch.testing.assert_close(insert(model, example, "original")(example), model(example))


@pytest.mark.parametrize("activation", [functional.relu, nn.ReLU()], ids=["function", "shared module"])
def test_sites_beside_training_branch(activation):
    def forward(m, x):
        x = m.act(m.first(x))
        auxiliary = m.act(m.auxiliary(x)).sum() if m.training else 0
        return m.last(m.act(m.second(x))) + auxiliary

    model = Model(
        forward,
        act=activation,
        first=nn.Linear(3, 4),
        auxiliary=nn.Linear(4, 9),
        second=nn.Linear(4, 6),
        last=nn.Linear(6, 2),
    )
    example = torch.randn(2, 3)
    assert count_added(model, example, "polynomial") == 5 * (4 + 6)
    torch.testing.assert_close(insert(model, example, "relu")(example), model(example))


def to_tokens(m, x):
    return m.conv(x).flatten(2).transpose(1, 2).contiguous()


@pytest.mark.parametrize("side", [4, 5], ids=["as many tokens as channels", "more tokens"])
@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (to_tokens, "dense"),
        (lambda m, x: m.norm(to_tokens(m, x)), "dense"),
        (lambda m, x: m.norm(to_tokens(m, x).clamp(min=0.3)), "dense"),
        (lambda m, x: functional.max_pool2d(m.conv(x).clamp(min=0.3), 2), "conv"),
        (lambda m, x: m.conv(x).permute(0, 2, 3, 1), "dense"),
        (lambda m, x: m.wide(to_tokens(m, x)).chunk(2, -1)[0], "dense"),
        (lambda m, x: m.linear(to_tokens(m, x)).transpose(1, 2), "conv"),
        (lambda m, x: m.norm(to_tokens(m, x)).transpose(1, 2), "conv"),
        (lambda m, x: m.conv(x).flatten(2), "conv"),
    ],
)
def test_channel_axis(compute, expected, side):
    torch.manual_seed(side)
    layers = {
        "conv": nn.Conv2d(3, 16, 1),
        "norm": nn.LayerNorm(16),
        "linear": nn.Linear(16, 16),
        "wide": nn.Linear(16, 32),
    }
    model, example = (
        Model(lambda m, x: functional.gelu(compute(m, x)) + 1, **layers),
        torch.randn(2, 3, side, side),
    )
    assert find_sites(model, example) == [f"{expected}:gelu"]
    assert count_added(model, example, "polynomial") == 5 * 16


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_neighbourhood_has_the_models_dimensions(dims):
    convolution = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[dims - 1]
    model, example = (
        nn.Sequential(convolution(2, 4, 1), nn.ReLU(), convolution(4, 1, 1)),
        torch.randn(2, 2, *[5] * dims),
    )
    assert count_added(model, example, "an", kernel=3) == 5 * (4 * 4 * 3**dims + 4)
    inhibited = insert(model, example, "inhibition", scale=0.25)[1](torch.ones(1, 4, *[5] * dims))
    assert inhibited[0, 0, *[2] * dims].item() == pytest.approx(0.75)


def test_insertion_without_effect_is_refused():
    example = torch.randn(2, 3)
    with pytest.raises(ablation.BadInput, match="no activation that could be replaced"):
        insert(nn.Sequential(nn.Linear(3, 3), nn.PReLU(), nn.Linear(3, 2)), example)
    with pytest.raises(ablation.BadInput, match="'conv', which selects no site"):
        insert(nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 2)), example, sites="conv")
    with pytest.raises(ablation.BadInput, match="'dense', which selects no site"):
        ablation.plan(
            {
                "name": "s",
                "data": {"source": "digits"},
                "model": {"family": "convnet"},
                "activation": {"sites": "dense"},
            }
        )


def test_module_called_through_a_list():
    def build(forward):
        model = Model(forward, first=nn.Linear(3, 3), act=nn.ReLU(), last=nn.Linear(3, 2))
        model.steps = [model.act]
        return model

    example = torch.randn(2, 3)
    model = build(lambda m, x: m.last(m.steps[0](m.first(x))))
    assert not torch.allclose(insert(model, example)(example), model(example))
    with pytest.raises(ablation.BadInput, match="dense:act cannot be replaced"):
        insert(build(lambda m, x: m.last(m.steps[0](m.first(x if x.sum() else -x)))), example)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_non_leaf_tensors():
    model = nn.Sequential(nn.utils.weight_norm(nn.Linear(3, 4)), nn.ReLU(), nn.Linear(4, 2))
    model.outputs = [model(example := torch.randn(2, 3))]
    assert count_added(model, example, "polynomial") == 20


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda m, x: m.a(x), 12),
        (lambda m, x: m.a(m.a(x)), 12),
        (lambda m, x: (m.a(x), m.b(x))[0], 12),
        (lambda m, x: m.a(x) + (m.b(x) if m.training else 0), 12),
        (lambda m, x: m.a(torch.no_grad()(m.b)(x)), 24),
        (lambda m, x: m.a(m.b(x).detach()), 24),
        (lambda m, x: m.a(x) if m.b(x).sum() > 0 else -m.a(x), 24),
        (lambda m, x: m.a(x) if x.sum() > 0 else m.b(x), 24),
        (lambda m, x: m.experts[int(x.sum() > 100)](x), 24),
    ],
)
def test_used_parameter_count(forward, expected):
    experts = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
    model = Model(forward, a=nn.Linear(3, 3), b=nn.Linear(3, 3).requires_grad_(False), experts=experts)
    assert count_used_parameters(model, torch.ones(2, 3), is_static=False) == expected


@pytest.mark.parametrize("name", ["googlenet", "resnet18"])
def test_torchvision_parameter_count(name):
    study = {"name": "s", "data": {"source": "digits"}, "model": {"family": f"torchvision:{name}"}}
    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    expected = count_parameters(torchvision.models.get_model(name, num_classes=10, **options))
    assert ablation.plan(study, {"activation.kind": "original"}).parameters["max"] == expected


def test_discarded_branch_has_no_site():
    def build(num_classes):
        layers = {
            "hidden": nn.Linear(1024, 5),
            "head": nn.Linear(5, num_classes),
            "extra": nn.Linear(1024, 7),
        }
        return Model(
            lambda m, x: (m.head(m.hidden(x.flatten(1)).relu()), m.extra(x.flatten(1)).tanh() + 1), **layers
        )

    plan = ablation.plan(
        {"name": "s", "data": {"source": "digits"}, "model": {"family": build}},
        {"activation.kind": "polynomial"},
    )
    assert (plan.sites, plan.parameters["max"]) == (("dense:relu",), 1025 * 5 + 60 + 25)

import math

import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from ablation.nn import ConvActivationNetwork, DenseActivationNetwork
from ablation.nn.cost import count_parameters, count_work
from ablation.nn.families import build_model
from ablation.spec.shape import DataShape
from tests.helpers import make_config

CIFAR = DataShape(3, 32, 32, 10)
FUNCTIONS = {
    "taylor_sigmoid": torch.sigmoid,
    "taylor_tanh": torch.tanh,
    "identity": lambda u: u + 0 * u.exp(),
}
LAYERS = [(ConvActivationNetwork, (2, 3, 2, 2)), (DenseActivationNetwork, (2, 3))]


@pytest.mark.parametrize(
    ("settings", "parameters"),
    [
        ({"sites": None}, 37_406),
        ({}, 45_456),
        ({"sites": None, "width": 2}, 146_802),
        ({"sites": None, "width": 3}, 328_198),
        ({"width": 2}, 165_810),
        ({"order": 1}, 41_238),
        ({"order": 7}, 49_674),
        ({"sites": ("conv1", "conv2")}, 38_976),
        ({"sites": ("dense1",)}, 43_886),
        ({"sites": None, "depth": 2}, 37_406 + (9 * 6 * 6 + 6) + (9 * 16 * 16 + 16)),
    ],
)
def test_parameter_counts(settings, parameters):
    assert count_parameters(make_config(**settings).network, CIFAR) == parameters


def test_widths_round_and_sites_keep_their_names():
    def layout(**settings):
        return make_config(**settings).network.layout

    assert (layout(width=0.01).widths, layout(width=0.01).dense) == ((1, 1), 1)
    assert (layout(width=0.6).widths, layout(width=0.6).dense) == ((4, 10), 50)
    assert "+".join(layout(depth=3).sites) == "conv1+conv1_2+conv1_3+conv2+conv2_2+conv2_3+dense1"
    assert layout(width=2, width1=5, depth=2, depth2=1, dense=0).widths == (10, 32)
    assert layout(width=2, width1=5, depth=2, depth2=1, dense=0).sites == ("conv1", "conv1_2", "conv2")


def derivatives_at_zero(function, count):
    u = torch.zeros((), dtype=torch.float64, requires_grad=True)
    value, found = function(u), []
    for _ in range(count):
        found.append(value.item())
        [value] = torch.autograd.grad(value + 0 * u.exp(), u, create_graph=True)
    return found


@pytest.mark.parametrize("init", FUNCTIONS)
@pytest.mark.parametrize("bound", ["tanh", "clamp", "none"])
@pytest.mark.parametrize("order", [1, 2, 3, 6, 9])
def test_a_new_layer_agrees_with_its_function_to_its_order(init, bound, order):
    torch.set_default_dtype(torch.float64)
    try:
        layer = DenseActivationNetwork(1, order=order, init=init, bound=bound)
    finally:
        torch.set_default_dtype(torch.float32)
    found = derivatives_at_zero(lambda u: layer(u.view(1, 1)).sum(), order + 1)
    assert found == pytest.approx(derivatives_at_zero(FUNCTIONS[init], order + 1), abs=1e-8)


@pytest.mark.parametrize(("kind", "shape"), LAYERS)
def test_unbounded_taylor_layers_are_the_papers_equation_10(kind, shape):
    u = torch.linspace(-1.5, 1.5, math.prod(shape)).view(shape)
    sigmoid = kind(3, order=5, init="taylor_sigmoid", bound="none")
    tanh = kind(3, order=7, init="taylor_tanh", bound="none")
    torch.testing.assert_close(sigmoid(u), 1 / 2 + u / 4 - u**3 / 48 + u**5 / 480)
    torch.testing.assert_close(tanh(u), u - u**3 / 3 + 2 * u**5 / 15 - 17 * u**7 / 315)


@pytest.mark.parametrize(("kind", "shape"), LAYERS)
@pytest.mark.parametrize(("bound", "function"), [("tanh", torch.tanh), ("clamp", functional.hardtanh)])
def test_the_coefficients_read_the_raw_input(kind, shape, bound, function):
    torch.manual_seed(0)
    layer, u = kind(3, order=3, init="random", bound=bound), 3 * torch.randn(shape)
    a = layer.coefficients(layer.reduce(u)).unflatten(1, (4, 3))
    torch.testing.assert_close(layer(u), sum(a[:, k] * function(u) ** k for k in range(4)))


def test_random_is_glorot_for_each_power_with_no_bias():
    torch.manual_seed(0)
    layer = ConvActivationNetwork(40, order=9, init="random")
    assert layer.coefficients.weight.abs().max().item() == pytest.approx(math.sqrt(6 / 80), rel=0.01)
    assert not layer.coefficients.bias.any()


@pytest.mark.parametrize("init", [*FUNCTIONS, "random"])
@pytest.mark.parametrize("bound", ["tanh", "clamp", "none"])
def test_every_parameter_has_had_a_gradient_by_the_second_step(init, bound):
    torch.manual_seed(0)
    model = build_model(make_config(init=init, bound=bound, depth=2).network, CIFAR)
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3)
    waiting = {name: torch.ones_like(each, dtype=torch.bool) for name, each in model.named_parameters()}
    for _ in range(2):
        optimizer.zero_grad()
        functional.cross_entropy(model(torch.randn(32, 3, 32, 32)), torch.arange(32) % 10).backward()
        optimizer.step()
        for name, parameter in model.named_parameters():
            waiting[name] &= parameter.grad == 0
    assert [name for name, elements in waiting.items() if elements.any()] == []


def test_one_seed_gives_the_other_layers_the_same_weights_whatever_is_inserted():
    def weights(**settings):
        torch.manual_seed(0)
        return build_model(make_config(**settings).network, CIFAR).state_dict()

    with_networks = weights(init="random")
    assert all(torch.equal(value, with_networks[name]) for name, value in weights(sites=None).items())


def test_flops_are_torchs_count_plus_the_polynomials():
    network = make_config(order=3).network
    with FlopCounterMode(display=False) as counter:
        build_model(network, CIFAR)(torch.zeros(1, 3, 32, 32))
    polynomials = 2 * 3 * (6 * 28 * 28 + 16 * 10 * 10 + 84)
    assert count_work(network, CIFAR).flops == counter.get_total_flops() + polynomials


@pytest.mark.parametrize("options", [{"order": 0}, {"order": 10}, {"init": "he"}, {"bound": "relu"}])
def test_a_layer_refuses_what_it_does_not_know(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ConvActivationNetwork(4, **options)

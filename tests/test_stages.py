"""One contract for the fused stages: Numba's, and Triton's on a GPU or else in the interpreter."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from ablation.nn import ConvActivationNetwork, Polynomial
from ablation.nn.batch_norm import BatchNorm
from ablation.nn.families import build_model
from ablation.nn.fusion import fuse_for_cpu, fuse_for_gpu
from ablation.nn.kernels.stage import Stage
from ablation.nn.sites import Site
from ablation.spec.shape import DataShape
from tests.helpers import assert_as_exact_as_plain, make_config, randomised

GPU = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(params=["numba", "triton"])
def backend(request):
    torch.manual_seed(0)
    if request.param == "numba":
        return fuse_for_cpu, "cpu"
    pytest.importorskip("triton")
    return fuse_for_gpu, GPU


def stages_of(model):
    return [len(each) for each in model.modules() if isinstance(each, Stage)]


def one_stage(inputs, channels, side, padding, pool, order, bound="tanh"):
    activation = ConvActivationNetwork(channels, order=order, bound=bound) if order else nn.ReLU()
    layers = [nn.Conv2d(inputs, channels, side, padding=padding), activation, *[nn.MaxPool2d(2)] * pool]
    return randomised(nn.Sequential(*layers))


def check(backend, plain, x, stages):
    fuse, device = backend
    twin = copy.deepcopy(plain.to(device))
    fused = fuse(twin)
    assert stages_of(fused) == stages
    assert [id(each) for each in fused.parameters()] == [id(each) for each in twin.parameters()]
    assert_as_exact_as_plain(fused, plain, x.to(device))


@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize(
    ("shape", "channels", "side", "padding", "order", "bound"),
    [
        ((1, 1, 2, 2), 1, 1, 0, 1, "tanh"),
        ((2, 5, 5, 7), 2, 1, 0, 0, "relu"),
        ((3, 3, 13, 16), 7, 5, 0, 4, "tanh"),
        ((17, 1, 7, 9), 5, 3, 1, 9, "clamp"),
        ((9, 6, 8, 9), 16, 5, 0, 0, "relu"),
        ((2, 19, 5, 4), 31, 3, 1, 2, "none"),
        ((5, 4, 6, 7), 3, 4, 1, 7, "tanh"),
    ],
    ids=str,
)
def test_outputs_and_all_gradients_match_the_plain_layers(
    backend, shape, channels, side, padding, pool, order, bound
):
    check(
        backend,
        one_stage(shape[1], channels, side, padding, pool, order, bound),
        torch.randn(shape),
        [2 + pool],
    )


@pytest.mark.parametrize("scale", [1e-3, 30])
def test_tanh_holds_far_from_one(backend, scale):
    plain = one_stage(2, 3, 3, 0, False, 3)
    check(backend, plain, torch.randn(4, 2, 6, 6) * scale, [2])


def test_the_first_of_equal_pixels_wins_its_window(backend):
    # Without sums over channels, whose order of adding may break the tie.
    plain = randomised(nn.Sequential(nn.Conv2d(1, 3, 1), Polynomial(3), nn.MaxPool2d(2)))
    check(backend, plain, torch.ones(2, 1, 4, 4), [3])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_whole_model_keeps_its_parameters_and_its_gradients(backend, layout):
    network = make_config(width=0.7, depth=2, sites=("conv1", "conv2_2", "dense1")).network
    plain = randomised(build_model(network, DataShape(3, 18, 21, 5))).to(memory_format=layout)
    check(backend, plain, torch.randn(3, 3, 18, 21), [2, 3, 2, 3])


@pytest.mark.parametrize(
    "make",
    [
        lambda: ConvActivationNetwork(5, order=3, constant_term=False),
        lambda: Polynomial(5),
        lambda: Polynomial(5, order=1, bound="clamp", constant_term=False),
    ],
)
def test_other_polynomials_use_the_same_kernels(backend, make):
    check(
        backend,
        randomised(nn.Sequential(nn.Conv2d(2, 5, 3), make(), nn.MaxPool2d(2))),
        torch.randn(3, 2, 7, 6),
        [3],
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("images", [2, 16, 19])
@pytest.mark.parametrize("make", [lambda: Site("conv1", 5), lambda: ConvActivationNetwork(5, order=2)])
def test_batch_norm_keeps_its_gradients_and_statistics(make, images, training):
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 5, 3, bias=False), BatchNorm(5), make(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(5, 5, 3, padding=1, bias=False), BatchNorm(5), make()]
    plain, x = randomised(nn.Sequential(*layers)), 1 + torch.randn(images, 2, 9, 8)
    fused = fuse_for_cpu(twin := copy.deepcopy(plain))
    for model in (plain, fused):
        model(2 * x)
    torch.testing.assert_close(twin.state_dict(), plain.state_dict())
    check((fuse_for_cpu, "cpu"), plain.train(training), x, [1, 3, 1, 2])


def test_a_network_after_a_wide_convolution_is_still_fused_on_a_cpu():
    torch.manual_seed(0)
    plain = randomised(nn.Sequential(nn.Conv2d(130, 4, 1), ConvActivationNetwork(4), nn.MaxPool2d(2)))
    check((fuse_for_cpu, "cpu"), plain, torch.randn(3, 130, 5, 4), [2])


def test_without_gradients_the_output_is_the_same(backend):
    fuse, device = backend
    fused, x = fuse(one_stage(3, 4, 3, 1, True, 2).to(device)), torch.randn(35, 3, 6, 6, device=device)
    with torch.no_grad():
        evaluated = fused(x)
    assert torch.equal(evaluated, fused(x))


class Doubled(nn.ReLU):
    def forward(self, input):
        return 2 * super().forward(input)


@pytest.mark.parametrize(
    ("layers", "stages"),
    [
        ([nn.Conv2d(2, 4, 3, stride=2), nn.ReLU()], []),
        ([nn.Conv2d(2, 4, 3, dilation=2), nn.ReLU()], []),
        ([nn.Conv2d(2, 4, 3, groups=2), nn.ReLU()], []),
        ([nn.Conv2d(2, 4, 3, bias=False), nn.ReLU()], [2]),
        ([nn.Conv2d(2, 4, 3), nn.Conv2d(4, 3, 3, padding=1), nn.Tanh()], [1, 1]),
        ([nn.Conv2d(2, 4, 3), ConvActivationNetwork(4, kernel=3)], [1]),
        ([nn.Conv2d(2, 4, (1, 3)), nn.ReLU()], []),
        ([nn.Conv2d(2, 4, 3, padding="same"), nn.ReLU()], []),
        ([nn.Conv2d(2, 4, 3, padding=2), nn.ReLU()], []),
        ([nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.ReLU()], []),
        ([nn.Conv2d(2, 4, 3), Doubled()], [1]),
        ([nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)], [2]),
        ([nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2, stride=1)], [2]),
        (
            [nn.Conv2d(2, 200, 3), nn.ReLU(), nn.Conv2d(200, 2, 1), nn.ReLU(), nn.Conv2d(2, 3, 1), nn.ReLU()],
            [2],
        ),
    ],
)
def test_what_the_kernels_do_not_know_stays_plain(backend, layers, stages):
    check(backend, copy.deepcopy(nn.Sequential(*layers)), torch.randn(2, 2, 7, 7), stages)


@pytest.mark.parametrize(("order", "bound"), [(0, "relu"), (2, "tanh"), (2, "clamp")])
@pytest.mark.parametrize("pixel", range(4))
def test_what_is_not_finite_stays_so_and_spares_other_images(backend, order, bound, pixel):
    fuse, device = backend
    x = torch.zeros(2, 1, 2, 2, device=device)
    x[0, 0, pixel // 2, pixel % 2] = torch.nan
    y = fuse(one_stage(1, 3, 1, 0, True, order, bound).to(device))(x)
    assert y.isfinite().flatten().tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)])
def test_low_precision_is_no_worse_than_the_plain_layers(dtype):
    # Without pooling, where rounding may pick another winner than float64 does.
    pytest.importorskip("triton")
    torch.manual_seed(0)
    check((fuse_for_gpu, GPU), one_stage(6, 16, 5, 0, False, 4), torch.randn(4, 6, 14, 14).to(dtype), [2])


def test_a_program_adds_up_several_blocks_of_rows():
    pytest.importorskip("triton")
    check((fuse_for_gpu, GPU), one_stage(2, 3, 3, 1, True, 1), torch.randn(17, 2, 12, 12), [3])


TRAIN = """
import torch
from ablation.nn.kernels import simd, stage_numba
from tests.test_stages import check, fuse_for_cpu, one_stage
from tests.test_training import make_config, outcome, run
check((fuse_for_cpu, "cpu"), one_stage(3, 7, 3, 1, True, 4), torch.randn(19, 3, 7, 8), [3])
print(simd.LANES, len(stage_numba.backward.stats.cache_hits), outcome(run(make_config(epochs=1))))
"""


def test_a_cold_and_a_warm_cache_give_the_same_bits(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", TRAIN], env=environment, text=True).split(maxsplit=2)
        for _ in range(2)
    )
    assert (cold[1], warm[1]) == ("0", "1")
    assert cold[2] == warm[2]


def test_the_vectors_of_other_processors_give_right_results_too(tmp_path):
    # LLVM splits or joins vectors to fit the registers that there are.
    other = "from ablation.nn.kernels import simd\nprint(simd.LANES)"
    here = int(subprocess.check_output([sys.executable, "-c", other]))
    flipped = "import numba.core.codegen as c, ablation.nn\nreal = c.get_host_cpu_features\n"
    flipped += f"c.get_host_cpu_features = lambda: {'+avx512f' if here == 8 else ''!r}\n"
    flipped += "import ablation.nn.kernels.simd\nc.get_host_cpu_features = real\n"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", flipped + TRAIN], env=environment)
    assert int(output.split()[0]) == 24 - here

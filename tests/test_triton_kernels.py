"""On a GPU where there is one, and in Triton's interpreter otherwise."""

import copy
import os
import subprocess
import sys

import pytest
import torch

from ablation.nn import ConvActivationNetwork, DenseActivationNetwork
from ablation.nn.fusion import fuse_for_gpu
from tests.helpers import assert_as_exact_as_plain, randomised

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check_layer(shape, order, bound, dtype=torch.float32):
    torch.manual_seed(0)
    kind = ConvActivationNetwork if len(shape) == 4 else DenseActivationNetwork
    plain = torch.nn.Sequential(randomised(kind(shape[1], order=order, bound=bound))).to(DEVICE)
    fused = fuse_for_gpu(copy.deepcopy(plain))
    assert type(fused[0]).__name__ == "FusedActivationNetwork"
    assert_as_exact_as_plain(fused, plain, torch.randn(shape, device=DEVICE).to(dtype))


@pytest.mark.parametrize("bound", ["tanh", "clamp", "none"])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((1, 1, 1, 1), 1),
        ((3, 7, 5, 9), 4),
        ((2, 16, 8, 8), 9),
        ((2, 33, 3, 7), 2),
        ((1, 131, 3, 3), 3),
        ((5, 1), 2),
        ((67, 12), 9),
        ((130, 85), 4),
    ],
    ids=str,
)
def test_outputs_and_all_gradients_match_the_plain_layer(shape, order, bound):
    check_layer(shape, order, bound)


def test_a_program_adds_up_several_blocks_of_rows(monkeypatch):
    monkeypatch.setattr("ablation.nn.kernels.polynomial._GRADIENT_PROGRAMS", 6)
    check_layer((3, 5, 11, 13), 2, "tanh")


@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [(8, 6, 7, 7), (2, 70, 5, 5), (65, 84)], ids=str)
def test_low_precision_is_no_worse_than_the_plain_layers(shape, dtype):
    check_layer(shape, 4, "tanh", dtype)


@pytest.mark.parametrize("bound", ["tanh", "clamp", "none"])
def test_what_is_not_finite_stays_so(bound):
    fused = fuse_for_gpu(torch.nn.Sequential(ConvActivationNetwork(3, bound=bound)).to(DEVICE))
    u = torch.zeros(1, 3, 1, 2, device=DEVICE)
    u[0, 1, 0, 0] = torch.nan
    assert fused(u).isfinite().all(1).flatten().tolist() == [False, True]


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = [sys.executable, "-m", "tests.compile_kernels", str(capability)]
    done = subprocess.run(script, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled = [line.split() for line in done.stdout.splitlines()]
    assert {name for name, *_ in compiled} == {
        *(
            f"stage_triton.{name}"
            for name in ("convolution", "forward", "activation_gradient", "weight_gradient")
        ),
        *(f"polynomial_triton.{name}" for name in ("forward", "input_gradient", "weight_gradient")),
    }
    assert {target.rstrip("a") for _, target, _ in compiled} == {f"sm_{capability}"}
    # The least shared memory that a block can have on any card since sm_80.
    assert max(int(shared) for *_, shared in compiled) <= 99 * 1024

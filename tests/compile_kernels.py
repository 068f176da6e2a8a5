"""Compiles the kernels for a GPU that is not here, in the background, as a runner does.

Prints each kernel of the real launches that follow, none of which may need compiling.
"""

import re
import sys
import time

import torch
import triton
from triton.backends.compiler import GPUTarget

from ablation.nn import ConvActivationNetwork
from ablation.nn.families import build_model
from ablation.nn.fusion import fuse_for_gpu
from ablation.nn.kernels.launching import compile_in_background
from ablation.spec.shape import DataShape
from ablation.train.optimizer import FlatOptimizer
from tests.helpers import make_config


class AbsentGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def rehearsal(plain, shape):
    model = fuse_for_gpu(plain.to(memory_format=torch.channels_last))
    FlatOptimizer(list(model.parameters()), make_config().train)

    def rehearse():
        with torch.autocast("cpu", torch.bfloat16):
            output = model(torch.zeros(shape, dtype=torch.bfloat16))
        output.sum().backward()

    return rehearse


def lenet(**settings):
    return rehearsal(build_model(make_config(**settings).network, DataShape(3, 32, 32, 10)), (2, 3, 32, 32))


def look_up(self, *arguments, run=triton.JITFunction.run, **options):
    kernel = run(self, *arguments, **options | {"warmup": True})
    assert kernel.asm["cubin"]
    name = f"{self.fn.__module__.rpartition('.')[2]}.{kernel.name}"
    print(name, re.search(r"\.target (\w+)", kernel.asm["ptx"])[1], kernel.metadata.shared)


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu())
    rehearsals = [
        rehearsal(torch.nn.Sequential(ConvActivationNetwork(1, order=1, bound="clamp")), (1, 1, 1, 1)),
        rehearsal(torch.nn.Sequential(ConvActivationNetwork(512, order=9, bound="none")), (2, 512, 2, 2)),
        lenet(width=2, depth=2),
        lenet(family="convnet", width=0.5),
    ]
    for ready in [compile_in_background(each) for each in rehearsals]:
        while not ready():
            time.sleep(0.05)
    triton.JITFunction.run, triton.JITFunction._do_compile = look_up, None
    # Other orders, sites and widths up to the same power of two share those kernels.
    for rehearse in [*rehearsals, lenet(width=1.5, depth=2, order=1, sites=("conv2", "dense1"))]:
        rehearse()

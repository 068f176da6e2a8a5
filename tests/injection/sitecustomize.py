"""Faults for every Python process that has this folder on its path. INJECTED holds the options, as JSON.

journal   a file that gets a line for each epoch that a run begins
pace      seconds that each epoch waits first
gpus      the bytes of each GPU to declare, by id
by_rate   what a run with this learning rate does at its second epoch, or how many bytes it needs
"""

import json
import os
import signal
import time
import weakref

import wrapt

OPTIONS = json.loads(os.environ.get("INJECTED", "{}"))
GPUS, BY_RATE = OPTIONS.get("gpus", {}), OPTIONS.get("by_rate", {})
poisoned = False
on_device = weakref.WeakKeyDictionary()


def gpu_bytes(index):
    return GPUS[os.environ["CUDA_VISIBLE_DEVICES"].split(",")[index]]


def misbehave(fault):
    global poisoned
    if fault == "raise":
        raise ArithmeticError("injected")
    if fault == "hang":
        time.sleep(1e6)
    if fault in ("SIGKILL", "SIGSTOP"):
        os.kill(os.getpid(), getattr(signal, fault))
    poisoned |= fault == "poison"


@wrapt.when_imported("ablation.api.workshop")
def declare_gpus(module):
    module.count_usable_gpus = lambda: len(GPUS)


@wrapt.when_imported("ablation.train.lanes")
def break_lanes(module):
    def check_context(wrapped, lane, arguments, keywords):
        """As on a GPU, the error is sticky, and reaches whichever run asks next."""
        if poisoned:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return wrapped(*arguments, **keywords)

    for method in ("Lane.entered", "Lane.clear"):
        wrapt.wrap_function_wrapper(module, method, check_context)
    if GPUS:
        module.gpu_bytes = gpu_bytes


@wrapt.when_imported("ablation.train.learner")
def break_learners(module):
    import torch

    class Learner(module.Learner):
        def __init__(self, config, seed, *others):
            super().__init__(config, seed, *others)
            self.name, self.fault = (config.identity, seed), BY_RATE.get(str(config.train.lr))
            if isinstance(self.fault, int):
                on_device[self] = self.fault
                if sum(on_device.values()) > gpu_bytes(0):
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

        def begin_epoch(self, epoch):
            if epoch == self._train.epochs - 1:
                on_device.pop(self, None)
            if journal := OPTIONS.get("journal"):
                place = os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")
                with open(journal, "a") as file:  # noqa: PTH123
                    file.write(json.dumps([*self.name, epoch, self._train.lr, *place]) + "\n")
            time.sleep(OPTIONS.get("pace", 0))
            if epoch == 1:
                misbehave(self.fault)
            super().begin_epoch(epoch)

    module.Learner = Learner

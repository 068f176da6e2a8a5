"""Many runs on one device: as graphs on streams on a GPU, and in turn on the CPU."""

import gc
import threading

import pytest
import torch

from ablation.train.engine import Engine
from ablation.train.job import Checkpoint, Ending, EpochReport, Job, RunFailure, RunResult
from ablation.train.lanes import Lane
from ablation.train.learner import Learner
from ablation.train.ticket import Ticket
from tests.helpers import make_config, outcome, small_dataset

DATASET = small_dataset()
MIXED = [
    make_config(epochs=3, batch_size=8),
    make_config(epochs=2, width=0.3, order=1, sites=("conv2",), batch_size=50),
    make_config(epochs=1, width=1.7, depth=2, order=9, init="random", bound="clamp"),
    make_config(epochs=2, sites=None, batch_size=33),
    make_config(epochs=3, bound="none", order=9, lr=10.0, clip=0),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


def submit(engine, config, seeds=(0,), **options):
    engine.submit(ticket := Ticket(Job(config, seeds, **options)))
    return ticket


def finish(engine, tickets):
    """Each ticket's endings, by seed."""
    endings = [{} for _ in tickets]
    while not engine.idle:
        engine.turn()
        for ticket, found in zip(tickets, endings, strict=True):
            reports = ticket.collect(timeout=0)
            found |= {each.seed: each for each in reports if isinstance(each, Ending)}
    return endings


def test_a_run_gives_the_same_bits_packed_or_alone(device):
    engine = Engine(DATASET, device, lanes=4)
    packed = finish(engine, [submit(engine, config, (0, 1)) for config in MIXED])
    assert [results[1].diverged for results in packed] == [False] * 4 + [True]
    for config, results in zip(MIXED, packed, strict=True):
        [alone] = finish(engine, [submit(engine, config, (1,))])
        assert outcome(alone[1]) == outcome(results[1])
        assert alone[1].device == device.type


def test_a_run_keeps_at_most_an_epoch_ahead_of_a_verdict_and_can_be_cancelled(device):
    engine = Engine(DATASET, device, lanes=1)
    ticket, waiting = (
        submit(engine, make_config(epochs=50), rungs=(3,)),
        submit(engine, make_config(epochs=1)),
    )
    for expected in ([1, 2, 3], [4]):
        while not ticket.is_ahead(0):
            engine.turn()
        assert not any(engine.turn() for _ in range(20))
        assert [report.number for report in ticket.collect(timeout=0)] == expected
    ticket.cancel()
    [results] = finish(engine, [waiting])
    assert isinstance(results[0], RunResult)
    assert ticket.collect(timeout=1000) == []


def test_epochs_gather_until_a_rung_an_ending_or_the_latest_checkpoint():
    ticket = Ticket(Job(make_config(), (0, 1), rungs=(2,)))
    first, second = (EpochReport(0, number, None) for number in (1, 2))
    for urgent in (second, RunFailure(0, "lost")):
        ticket.post(first)
        threading.Timer(0.05, ticket.post, [urgent]).start()
        assert ticket.collect(timeout=1000) == [first, urgent]
    saved = [Checkpoint(seed, "cpu", content) for seed, content in [(0, b"old"), (1, b"other"), (0, b"new")]]
    for checkpoint in saved:
        ticket.post(checkpoint)
    assert ticket.collect(timeout=1000) == saved[1:]


def test_a_run_that_raises_fails_alone(device, monkeypatch):
    begin_epoch = Learner.begin_epoch

    def fail_in_long_runs(self, epoch):
        if epoch == 2:
            raise MemoryError("no room")
        begin_epoch(self, epoch)

    monkeypatch.setattr(Learner, "begin_epoch", fail_in_long_runs)
    engine = Engine(DATASET, device)
    failed, fine = finish(engine, [submit(engine, make_config(epochs=epochs)) for epochs in (3, 2)])
    assert failed == {0: RunFailure(0, "MemoryError: no room")}
    assert len(fine[0].curve) == 2


@pytest.mark.parametrize(("bytes_per_run", "at_once"), [(10, 4), (400, 2), (5000, 1)])
def test_lanes_and_memory_bound_how_many_run_at_once(bytes_per_run, at_once):
    engine = Engine(DATASET, torch.device("cpu"), lanes=4)
    engine._memory = 1000
    ticket = submit(engine, make_config(epochs=2), tuple(range(6)), bytes_per_run=bytes_per_run, rungs=(1,))
    for _ in range(20):
        engine.turn()
    assert len(ticket.collect(timeout=0)) == at_once


def test_a_busy_device_is_neither_waited_for_nor_flooded(monkeypatch):
    steps = []
    monkeypatch.setattr(Lane, "capture", lambda *_: lambda: steps.append(1))
    monkeypatch.setattr(Lane, "mark", lambda _: lambda: False)
    engine = Engine(DATASET, torch.device("cpu"))
    submit(engine, make_config(batch_size=1))
    assert [engine.turn() for _ in range(6)] == [True] * 3 + [False] * 3
    assert len(steps) == 3 * Lane.steps_per_turn


@pytest.mark.gpu
def test_graphs_learn_as_well_as_the_cpu():
    means = []
    for device in ("cpu", "cuda"):
        engine = Engine(DATASET, torch.device(device))
        [results] = finish(engine, [submit(engine, make_config(epochs=8, batch_size=32), tuple(range(10)))])
        means.append(sum(result.test_score for result in results.values()) / 10)
    assert means[1] == pytest.approx(means[0], abs=0.02)


@pytest.mark.gpu
def test_device_memory_levels_off_as_runs_come_and_go():
    engine, reserved = Engine(DATASET, torch.device("cuda"), lanes=4), []
    gc.collect()
    for _ in range(4):
        finish(engine, [submit(engine, config, tuple(range(8))) for config in MIXED])
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[3] <= 1.05 * reserved[1]

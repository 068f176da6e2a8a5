import pytest

from ablation import AblationError
from ablation.cluster.placement import Placement

FOUR_GPUS = [{"CPU": 4}, {"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 2}]


@pytest.mark.parametrize(
    ("seeds", "share", "in_flight"), [(1, 0.0312, 129), (3, 0.0909, 45), (5, 0.1428, 29), (50, 1, 5)]
)
def test_a_gpu_holds_as_many_trials_as_its_lanes_hold_their_seeds(seeds, share, in_flight):
    placement = Placement.choose(FOUR_GPUS, seeds, trials=1000)
    assert placement.device == "cuda"
    assert (placement.reservation(FOUR_GPUS, 0), placement.in_flight(FOUR_GPUS)) == (
        {"GPU": share},
        in_flight,
    )


@pytest.mark.parametrize("trials", range(1, 41))
def test_a_small_sweep_fills_every_gpu_at_once(trials):
    placement = Placement.choose(FOUR_GPUS, 3, trials)
    shares = [placement.reservation(FOUR_GPUS, index)["GPU"] for index in range(trials)]
    assert sum(shares) == pytest.approx(min(trials, 4), abs=0.01)
    assert placement.in_flight(FOUR_GPUS) > trials


@pytest.mark.parametrize(("seeds", "in_flight"), [(1, 18), (3, 6), (5, 5), (50, 2)])
def test_cores_are_left_to_the_runs_of_which_there_are_more_than_enough(seeds, in_flight):
    nodes = [{"CPU": 8}, {"CPU": 4}, {}]
    placement = Placement.choose(nodes, seeds, 100)
    assert "CPU" not in placement.reservation(nodes, 0)
    assert placement.in_flight(nodes) == in_flight


def test_a_cluster_without_devices_is_refused():
    with pytest.raises(AblationError, match="no node with a GPU or a whole core"):
        Placement.choose([{"memory": 1}], 3, 10)


def test_a_device_that_is_named_is_refused_or_waited_for_and_never_replaced():
    with pytest.raises(AblationError, match="--device cuda needs a GPU"):
        Placement.choose([{"CPU": 8}], 3, 10, "cuda")
    waiting = Placement.choose([{"CPU": 8}], 1, 1000, "cuda", may_grow=True)
    assert (waiting.device, waiting.in_flight([{"CPU": 8}]), waiting.in_flight(FOUR_GPUS)) == (
        "cuda",
        40,
        160,
    )
    assert Placement.choose(FOUR_GPUS, 3, 10, "cpu").device == "cpu"

"""Takes trial steps with a user's model, so that what would fail in a worker fails in `plan`."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from ablation.data.dataset import Noise
from ablation.errors import BadInput
from ablation.nn.cost import count_work
from ablation.nn.families import build_model
from ablation.spec import own_code
from ablation.spec.config import Network
from ablation.spec.settings import TrainSettings
from ablation.spec.shape import DataShape
from ablation.train.batching import list_evaluation_sizes
from ablation.train.tasks import Classifying, Denoising

# A batch above these limits would take seconds on the driver, so a smaller one stands in for it.
_MAX_FLOPS, _MAX_OUTPUT_VALUES = 2e9, 2e7
_MAX_SIZE_COUNT = 4


def check_trainable(
    network: Network,
    shape: DataShape,
    batch_sizes: Collection[int],
    image_counts: Mapping[str, int],
    name: str,
    measures_latency: bool,
) -> None:
    """Train and evaluate `network` on random images, in the batches that a run would use.

    Raises:
        BadInput: If that fails. The message calls the model `name`.
    """
    train_sizes = {min(size, image_counts["train"]) for size in batch_sizes}
    evaluation_sizes = {
        size
        for split in ("validation", "test")
        for batch_size in train_sizes
        for size in list_evaluation_sizes(image_counts[split], batch_size)
    } | ({1} if measures_latency else set())
    task = Classifying(TrainSettings()) if shape.classes else Denoising(Noise(1, 0, 1))

    def make_batch(size: int) -> tuple[Tensor, Tensor]:
        images = torch.randn(size, shape.height, shape.width, shape.channels)
        return images.permute(0, 3, 1, 2), torch.arange(size) % shape.classes if shape.classes else images

    with torch.random.fork_rng(devices=[]):
        with own_code.blamed(name):
            work, model = count_work(network, shape), build_model(network, shape)
        max_size = max(2, int(min(_MAX_FLOPS / (work.flops or 1), _MAX_OUTPUT_VALUES / (work.outputs or 1))))
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # A small step comes first, since state that one step leaves behind can break the next.
        for size in [min(*train_sizes, 2), *_select_sizes(train_sizes)]:
            images, targets = make_batch(min(size, max_size))
            with own_code.blamed(f"training {name} on a batch of {size} (see train.batch_size)"):
                loss = task.loss(model.train()(images).float(), targets)
                torch.autograd.grad(loss, parameters, materialize_grads=True)
        for size in _select_sizes(evaluation_sizes):
            images, targets = make_batch(min(size, max_size))
            with (
                own_code.blamed(f"evaluating {name} on a batch of {size} (see train.batch_size)"),
                torch.no_grad(),
            ):
                task.totals(model.eval()(images).float(), targets)
    if others := [key for key, value in model.state_dict().items() if not isinstance(value, Tensor)]:
        raise BadInput(f"{name} has {others[0]} in its state_dict, and only tensors can be saved")


def _select_sizes(sizes: set[int]) -> list[int]:
    """Return the smallest, which are the likeliest to fail, and the largest."""
    return sorted({*sorted(sizes)[: _MAX_SIZE_COUNT - 1], max(sizes)})

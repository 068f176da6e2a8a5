"""Chooses the networks of a study that take trial steps before anything is trained."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ablation.data.loading import estimate_image_counts
from ablation.errors import BadInput
from ablation.spec import own_code
from ablation.spec.census import extreme_networks
from ablation.spec.config import Network
from ablation.spec.families import ForeignLayout, Layout
from ablation.spec.keys import FAMILY, KIND
from ablation.spec.settings import MAX_PARAMETERS

if TYPE_CHECKING:
    from ablation.api.planning import CheckedStudy


def check_training(checked: CheckedStudy) -> None:
    """Raise BadInput for a config that would fail at a training step or in validation."""
    from ablation.train.preflight import check_trainable  # late, since it loads torch

    image_counts = estimate_image_counts(checked.settings.data) or checked.dataset.image_counts
    measures_latency = checked.settings.search.cost == "latency"
    for network, batch_sizes in _select_networks(checked):
        layout, kind = network.layout, network.activation.options.kind if network.activation else ""
        if isinstance(layout, Layout) and layout.batch_norm and image_counts["train"] == 1:
            problem = "leaves 1 training image, and model.batch_norm needs 2 or more"
            raise checked.document.error("data.limit", problem)
        if isinstance(layout, ForeignLayout):
            key, name = FAMILY, str(layout)
        elif own_code.is_reference(kind):
            key, name = KIND, own_code.short_name(kind)
        else:
            continue
        try:
            check_trainable(network, checked.shape, batch_sizes, image_counts, name, measures_latency)
        except BadInput as error:
            raise checked.document.error(key, f"cannot be used: {error}") from error.__cause__


def _select_networks(checked: CheckedStudy) -> Iterator[tuple[Network, Sequence[int]]]:
    """Yield the arms, or corners of the space that cover each layout and kind, with their batch sizes."""
    if checked.arms:
        yield from dict.fromkeys((arm.config.network, (arm.config.train.batch_size,)) for arm in checked.arms)
        return
    covered: set[Any] = set()
    limit = checked.settings.search.max_parameters or MAX_PARAMETERS
    for network in sorted(extreme_networks(checked.space), key=lambda network: network.activation is None):
        options = network.activation and network.activation.options
        features = {network.layout, (network.layout.family, options and (options.kind, options.kernel))}
        if not features <= covered and checked.count_parameters(network) <= limit:
            covered |= features
            yield network, checked.space.domains["train.batch_size"].values

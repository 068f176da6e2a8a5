"""The version of the training arithmetic. Runs are reused and paired only within one version.

Any change that moves a run's curve by more than rounding needs a new entry in `TRAINING_CHANGES`.
`tests/test_reference_curves.py` fails until it has one.
"""

from collections.abc import Callable
from typing import NamedTuple

from ablation.spec.config import Config
from ablation.train.batching import fills_last_batch


class TrainingChange(NamedTuple):
    description: str  # completes the sentence that tells users why their runs are trained again
    affects: Callable[[Config, int], bool]  # takes a config and the number of training images


# By the version that introduced them. Runs that a change does not affect keep their version and stay valid.
TRAINING_CHANGES = {
    2: TrainingChange(
        "the images that do not fill a batch now get a training step",
        lambda config, image_count: fills_last_batch(image_count, config.train.batch_size),
    ),
}


def get_training_version(config: Config, image_count: int) -> int:
    changes = TRAINING_CHANGES.items()
    return max((version for version, change in changes if change.affects(config, image_count)), default=1)

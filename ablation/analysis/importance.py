"""Which settings go with the score in a search. The sampler chose the configs, so this shows no cause."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ablation.analysis.pareto import merits, scored

MIN_TRIALS = 12
_MAX_TRIALS = 2000
_FOLDS = 4
_SHUFFLES = 4


class Importance(NamedTuple):
    shares: pd.DataFrame  # setting and importance, which sums to 1, largest first
    explained: float  # R^2 of the forest on trials that it did not see


def importance(trials: pd.DataFrame, keys: list[str]) -> Importance | None:
    """How a forest's error on unseen trials grows as a setting is shuffled. None if it learns nothing."""
    rows = scored(trials)
    keys = [key for key in keys if rows[key].nunique() > 1]
    if len(rows) < MIN_TRIALS or not keys or merits(rows).nunique() == 1:
        return None
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import

    generator = np.random.default_rng(0)
    rows = rows.iloc[generator.permutation(len(rows))[:_MAX_TRIALS]]
    blocks = [_features(rows[key], generator) for key in keys]
    owners = np.repeat(np.arange(len(keys)), [block.shape[1] for block in blocks])
    x, y = np.hstack(blocks), merits(rows).to_numpy()
    error, growth = 0.0, np.zeros(len(keys))
    for fold in range(_FOLDS):
        held = np.arange(len(y)) % _FOLDS == fold
        forest = ExtraTreesRegressor(40, min_samples_leaf=1 + len(y) // 500, random_state=0).fit(
            x[~held], y[~held]
        )
        own = np.square(forest.predict(x[held]) - y[held]).sum()
        error += own
        unseen, truth = np.tile(x[held], (_SHUFFLES, 1)), np.tile(y[held], _SHUFFLES)
        for index in range(len(keys)):
            shuffled = np.where(owners == index, x[generator.integers(len(x), size=len(unseen))], unseen)
            growth[index] += np.square(forest.predict(shuffled) - truth).sum() / _SHUFFLES - own
    explained, growth = 1 - error / np.square(y - y.mean()).sum(), growth.clip(0)
    if explained <= 0 or not growth.any():
        return None
    shares = pd.DataFrame({"setting": keys, "importance": growth / growth.sum()})
    return Importance(shares.sort_values("importance", ascending=False, ignore_index=True), float(explained))


def _features(column: pd.Series[Any], generator: np.random.Generator) -> NDArray[np.float64]:
    # A setting that does nothing gets a random value, or `order` would take the credit for `kind`.
    filled = column.fillna(pd.Series(generator.choice(column.dropna().to_numpy(), len(column)), column.index))
    is_number = pd.api.types.is_numeric_dtype(filled)
    return np.asarray(
        filled.astype(float).rank().to_frame() if is_number else filled.str.get_dummies("+"), np.float64
    )

"""Recognises the common names of splits, and of image and label arrays."""

import re
from collections.abc import Iterable

from ablation.errors import BadInput

SPLITS = ("train", "val", "test")

_SPLIT_PATTERNS = {
    "train": "train(?:ing)?|trn",
    "val": "val(?:id(?:ation|ate)?)?|dev",
    "test": "test(?:ing)?|tst|eval(?:uation)?|holdout|t10k",
}
_ROLE_PATTERNS = {"x": "x|images?|imgs?|data(?:set)?|inputs?|features", "y": "y|labels?|lbls?|targets?"}
_POSITIONAL_NAMES = {"arr_0": "x_train", "arr_1": "y_train"}  # of `numpy.savez(file, images, labels)`


def parse_split_name(name: str) -> str | None:
    """Return the one split that `name` mentions, as in `training_set`, `val2017` or `SegTest`, or None."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    splits = [
        split
        for split, pattern in _SPLIT_PATTERNS.items()
        if re.search(rf"(?<![a-z])(?:{pattern})(?:ing)?(?:set|data|dataset|images|imgs)?(?![a-z])", words)
    ]
    return splits[0] if len(splits) == 1 else None


def map_array_names(names: Iterable[str]) -> dict[str, str]:
    """Return the name of the array for each of `x_train`, `y_train`, `x_val` and so on that is present.

    An array whose name has no split, such as `X`, is the training split unless another array names that.

    Raises:
        BadInput: If two arrays have the same role in the same split.
    """
    candidates: dict[str, list[str]] = {}
    unsplit: dict[str, list[str]] = {}
    for name in (names := list(names)):
        letters = re.sub(r"[\W_]", "", name.lower())
        for role, role_pattern in _ROLE_PATTERNS.items():
            if re.fullmatch(role_pattern, letters):
                unsplit.setdefault(f"{role}_train", []).append(name)
            for split, split_pattern in _SPLIT_PATTERNS.items():
                split_word, role_word = f"(?:{split_pattern})(?:set)?", f"(?:{role_pattern})"
                if re.fullmatch(f"{role_word}{split_word}|{split_word}{role_word}", letters):
                    candidates.setdefault(f"{role}_{split}", []).append(name)
    if names and set(names) <= _POSITIONAL_NAMES.keys():
        return {_POSITIONAL_NAMES[name]: name for name in names}
    if "x_train" not in candidates:
        candidates = unsplit | candidates
    for key, matches in candidates.items():
        if len(matches) > 1 and key not in matches:
            raise BadInput(f"has both {matches[0]} and {matches[1]}, and either could be {key}; rename one")
    return {key: key if key in matches else matches[0] for key, matches in candidates.items()}

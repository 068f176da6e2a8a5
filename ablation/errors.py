"""The errors that are meant for users; anything else is a bug."""

import re
import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class AblationError(Exception):
    """The work could not be done. The commands exit 1."""


class BadInput(AblationError, ValueError):
    """A file, setting or argument is wrong. The commands exit 2."""


class Note(UserWarning):
    """Something that users should hear of while the work goes on."""

    @classmethod
    def give(cls, message: str) -> None:
        # Without a registry, the same words are shown again when the same thing happens again.
        warnings.warn_explicit(without_credentials(message), cls, "ablation", 0)


def without_credentials(text: str) -> str:
    """Libraries quote whole addresses in their errors."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def suggest(word: str, known: Iterable[str]) -> str:
    """The way out of a misspelling: the nearest known word, or all of them."""
    options = list(known)
    nearest = get_close_matches(word, options, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(options)}"

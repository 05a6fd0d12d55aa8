"""The exception type for invalid input, and name suggestions for its messages."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Invalid input. The message gives the key, the value and the remedy."""


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Text that gives the closest match to a misspelt `name`, if any, and all `choices`."""
    names = list(choices)
    close = difflib.get_close_matches(name, names, n=1, cutoff=0.7)
    guess = f"Did you mean '{close[0]}'? " if close else ""
    return f"{guess}Available: {', '.join(names) or 'none'}."

"""Errors whose message is meant for the user, and helpers that word them."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the remedy."""


class DivergedError(InputError):
    """Training produced numbers that are not finite."""


def quoted(value: object, longest: int = 60) -> str:
    text = str(value)
    return repr(text if len(text) <= longest else text[:longest] + "…")


def listed(values: Iterable[object], most: int = 12) -> str:
    """`'a', 'b' and 7 more`."""
    values = list(values)
    shown = ", ".join(map(quoted, values[:most])) or "none"
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def suggestion(name: str, choices: Iterable[str]) -> str:
    close = get_close_matches(name, list(choices), n=1)
    return f" Did you mean {quoted(close[0])}?" if close else ""


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")

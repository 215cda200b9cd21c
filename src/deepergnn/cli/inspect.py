from json import dumps
from typing import Any

import deepergnn as dg
from deepergnn.cli.flags import Switch, with_flags
from deepergnn.errors import listed
from deepergnn.settings import Files, Reading

_MOST_LINES = 15


@with_flags(files=Files, columns=Reading)
def inspect(data: str, /, *, json: Switch = False, **options: Any) -> None:
    """Say what a data set holds, and how train would read it.

    Args:
        data: A file, a folder, or a public data set's name.
        json: Print one JSON object.
    """
    facts = dg.inspect(data, **options)
    if json:
        print(dumps(facts, indent=2))
        return
    labels, splits = facts.pop("labels"), facts.pop("splits")
    for name, value in facts.items():
        if value or name == "num_edges":
            _line(name.removeprefix("num_").replace("_", " "), _words(value))
    for name, details in list(labels.items())[:_MOST_LINES]:
        _line("labels", f"{name}: {_words(details)}")
    if splits:
        _line("own split", _words(splits[0]) + f" (the first of {len(splits)})" * (len(splits) > 1))


def _line(name: str, text: str) -> None:
    print(f"{name:<18}{text}")


def _words(value: Any) -> str:
    if isinstance(value, dict):
        items = list(value.items())[:_MOST_LINES]
        text = ", ".join(
            f"({_words(v)})" if isinstance(v, dict) else f"{k}: {_words(v)}" for k, v in items
        )
        return text + ", …" * (len(value) > _MOST_LINES)
    if isinstance(value, list):
        return listed(value)
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.5g}" if isinstance(value, float) else str(value)

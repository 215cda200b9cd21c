import tomllib
from typing import Any

import deepergnn as dg
from deepergnn.cli.flags import with_training_flags
from deepergnn.errors import InputError, quoted
from deepergnn.terminal import is_follower, log


@with_training_flags
def study(
    name: str,
    data: str | None = None,
    /,
    *,
    out: str,
    recipe: str | None = None,
    grid: list[str] | None = None,
    jobs: int = 1,
    **settings: Any,
) -> None:
    """Run a grid of settings, seeds and folds, and write its table and plots.

    Run the command again to go on, or beside itself to share the work.

    Args:
        name: A name from `deepergnn recipes`, or a TOML file.
        data: The data, in place of the study's own.
        out: The study's folder.
        recipe: The recipe that every cell starts from, in place of the study's own.
        grid: An axis and the values to run, such as layers=3,7; repeat it for more.
        jobs: How many cells to train at a time.
    """
    from deepergnn.studies.tables import as_markdown

    axes = dict(map(_axis, grid or []))
    table = dg.study(name, data, out=out, recipe=recipe, grid=axes, jobs=jobs, **settings)
    if not is_follower():
        print(as_markdown(table), end="")
        log.info("The tables and plots are in %s.", out)


def _axis(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.partition("=")
    if not (name and values):
        raise InputError(
            f"--grid takes an axis and values, such as layers=3,7, not {quoted(text)}."
        )
    return name.strip(), [_value(value.strip()) for value in values.split(",")]


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text

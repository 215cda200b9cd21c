"""Recipes, which are TOML files of settings."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from deepergnn.data.sources import file_source
from deepergnn.data.text import open_text
from deepergnn.errors import InputError
from deepergnn.settings import Config
from deepergnn.shipped import RECIPES
from deepergnn.tasks.architecture import STACKS, foreign_settings

Recipe = tuple[Any, dict[str, Any]]  # The data that it names, if any, and its settings.


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(open_text(file_source(path)).read())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def read_recipe(name: str | Path) -> Recipe:
    """`name` is a file, or one of the recipes that come with the package."""
    path = RECIPES.locate(name)
    return as_recipe(read_toml(path), str(path))


def as_recipe(values: dict[str, Any], where: str) -> Recipe:
    values = {name.replace("-", "_"): value for name, value in values.items()}
    data = values.pop("data", None)
    try:
        Config.from_values(values)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return None if data is None else str(data), values


def merge_recipes(recipes: list[Recipe]) -> tuple[Any, Config]:
    """The data and the settings, each from the last recipe that gives it."""
    source, values = None, dict[str, Any]()
    for named, settings in recipes:
        source = source if named is None else named
        if settings.get("conv") in STACKS:  # Earlier settings for another convolution lapse.
            lapsed = foreign_settings(settings["conv"])
            values = {name: value for name, value in values.items() if name not in lapsed}
        values |= {name: value for name, value in settings.items() if value is not None}
    config = Config.from_values(values)
    if source is None:
        raise InputError("Give the data to train on: a file, a folder or a public data set's name.")
    return source, config


def format_recipe(data: Any, config: Config) -> str:
    """Data frames have no place in a file, and are left out."""
    named = {"data": str(data)} if isinstance(data, str | Path) else {}
    values = config.values().items()
    kept = named | {k: v for k, v in values if isinstance(v, str | int | float | tuple)}
    return tomli_w.dumps(kept).encode(errors="replace").decode()

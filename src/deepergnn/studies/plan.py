"""From a study's TOML file to its cells, each of which is one run."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from deepergnn.errors import InputError, flag, listed, quoted, suggestion
from deepergnn.runs.recipe import as_recipe, merge_recipes, read_recipe, read_toml
from deepergnn.runs.resume import MACHINE_SETTINGS
from deepergnn.settings import Config
from deepergnn.shipped import STUDIES

REPEATS = ("seed", "fold")  # A table's row averages over these axes.
MOST_CELLS = 100_000
Axis = dict[str, dict[str, Any]]  # Each choice's label, and the settings that it stands for.


@dataclass(frozen=True)
class Cell:
    """`labels` has a choice from each axis; `settings` holds all that is not at its default.

    `command` is the data and the flags that were given beside the study's file.
    """

    labels: dict[str, str]
    data: str
    settings: dict[str, Any]
    command: str = ""

    @property
    def row(self) -> dict[str, str]:
        return {axis: label for axis, label in self.labels.items() if axis not in REPEATS}

    @property
    def title(self) -> str:
        return ", ".join(f"{axis} {label}" for axis, label in self.labels.items()) or "the run"

    @property
    def name(self) -> str:
        """For its folder. The digest tells apart labels that are spelled alike here."""
        digest = hashlib.sha256(json.dumps(self.labels, sort_keys=True).encode()).hexdigest()
        words = re.sub(r"[^A-Za-z0-9+.]+", "-", "-".join(self.labels.values())).strip("-.")
        return f"{words[:80] or 'run'}-{digest[:8]}"


@dataclass(frozen=True)
class Plan:
    """`order` lists each axis's labels as the file does, even those that were not asked for."""

    cells: list[Cell]
    order: dict[str, list[str]]
    analysis: str | None


def plan_study(
    name: str | Path, grid: Mapping[str, Sequence[Any]], flags: Mapping[str, Any]
) -> Plan:
    """A recipe is beaten by the file's own settings, those by its axes, and all by `flags`."""
    path = STUDIES.locate(name)
    shared = read_toml(path)
    written, analysis = shared.pop("grid", {}), shared.pop("analysis", None)
    if not isinstance(written, dict):
        raise InputError(f"{path}: grid must be a table, as in [grid] layers = [3, 7].")
    whole = {_key(axis): _axis(_key(axis), values, str(path)) for axis, values in written.items()}
    axes = whole | {
        _key(axis): _chosen(_key(axis), values, whole.get(_key(axis), {}))
        for axis, values in grid.items()
    }
    flags = {setting: value for setting, value in flags.items() if value is not None}
    for setting in flags.keys() & axes.keys() - grid.keys():
        axes[setting] = _axis(setting, [flags.pop(setting)], flag(setting))
    _check_one_source(axes, flags)
    if (count := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise InputError(f"{path} has {count:,} cells, and the limit is {MOST_CELLS:,}.")
    cells, own_data = [], set()
    for labels in product(*axes.values()):
        values = {_key(setting): value for setting, value in shared.items()}
        for choices, label in zip(axes.values(), labels, strict=True):
            values |= choices[label]
        if "data" in flags and "recipe" in values and "data" not in values:
            own_data.add(read_recipe(str(values["recipe"]))[0])
        cells.append(_cell(dict(zip(axes, labels, strict=True)), values, flags, str(path)))
    if len(own_data) > 1:
        raise InputError(
            f"{path} is about several data sets, and DATA can stand for only one. Choose it with "
            "--grid."
        )
    order = {axis: list(whole.get(axis, {}) | choices) for axis, choices in axes.items()}
    return Plan(cells, order, analysis)


def _key(name: str) -> str:
    return name.replace("-", "_")


def _label(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(_label, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _axis(name: str, values: Any, where: str) -> Axis:
    """A list of one setting's values, or a table of labelled settings."""
    if isinstance(values, dict) and values and all(isinstance(v, dict) for v in values.values()):
        return {label: {_key(k): v for k, v in own.items()} for label, own in values.items()}
    if not isinstance(values, list) or not values:
        raise InputError(
            f"{where}: the axis {quoted(name)} must be a list of values, or a table of labelled "
            "settings such as shape.deep = { layers = 28 }."
        )
    return {_label(value): {name: value} for value in values}


def _chosen(name: str, values: Sequence[Any], written: Axis) -> Axis:
    values = list(values) if isinstance(values, list | tuple | range) else [values]
    if values and all(_label(value) in written for value in values):
        return {_label(value): written[_label(value)] for value in values}
    if any(list(settings) != [name] for settings in written.values()):
        raise InputError(f"--grid {name} takes {listed(written)}, not {listed(values)}.")
    if name not in (known := [*Config.names(), "data", "recipe"]):
        raise InputError(f"--grid {name}: no such axis or setting.{suggestion(name, known)}")
    return _axis(name, values, "--grid")


def _check_one_source(axes: dict[str, Axis], flags: Mapping[str, Any]) -> None:
    """Otherwise cells with different labels could be the same run."""
    sources = {setting: "DATA" if setting == "data" else flag(setting) for setting in flags}
    for axis, choices in axes.items():
        for setting in sorted({setting for settings in choices.values() for setting in settings}):
            if setting in sources:
                raise InputError(
                    f"{quoted(setting)} is set both by the axis {quoted(axis)} and by "
                    f"{sources[setting]}. To run only some of an axis, use --grid {axis}=A,B."
                )
            sources[setting] = f"the axis {quoted(axis)}"


def _cell(
    labels: dict[str, str], values: dict[str, Any], flags: Mapping[str, Any], where: str
) -> Cell:
    given = dict(flags)
    recipe, data = given.pop("recipe", values.pop("recipe", None)), given.pop("data", None)
    recipes = [] if recipe is None else [read_recipe(str(recipe))]
    data, config = merge_recipes([*recipes, as_recipe(values, where), (data, given)])
    unset = Config().values()
    settings = {name: value for name, value in config.values().items() if value != unset[name]}
    shown = {name: value for name, value in sorted(flags.items()) if name not in MACHINE_SETTINGS}
    command = " ".join(f"{name}={_label(value)}" for name, value in shown.items())
    return Cell(labels, str(data), json.loads(json.dumps(settings)), command)

"""Recipes, which are TOML files of settings; and the defaults for what is still open."""

import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from deepergnn.data.prepare import Prepared
from deepergnn.data.sources import file_source
from deepergnn.data.text import open_text
from deepergnn.errors import InputError, flag
from deepergnn.settings import Config
from deepergnn.tasks import TASKS
from deepergnn.tasks.metrics import check_metric, suitable_metrics
from deepergnn.tasks.network import STACKS, foreign_settings
from deepergnn.terminal import log

Recipe = tuple[Any, dict[str, Any]]  # The data that it names, if any, and its settings.

_ONLY_FOR = {
    "parts": ("node",),
    "eval_parts": ("node",),
    "partition": ("node",),
    "votes": ("node",),
    "batch_size": ("graph", "link"),
    "pool": ("graph",),
    "class_weights": ("node", "graph"),
}


def read_recipe(path: str | Path) -> Recipe:
    try:
        values = tomllib.loads(open_text(file_source(path)).read())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    values = {name.replace("-", "_"): value for name, value in values.items()}
    data = values.pop("data", None)
    try:
        Config.from_values(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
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


def with_defaults(config: Config, data: Prepared) -> Config:
    task, targets, plain = data.dataset.task, data.encoding.targets, Config()
    for name, tasks in _ONLY_FOR.items():
        if task not in tasks and getattr(config, name) != getattr(plain, name):
            hint = " It trains on the whole graph, or on --parts." if task == "node" else ""
            raise InputError(f"{flag(name)} does not apply to a {task} task.{hint}")
    if config.class_weights != "none" and config.target_type == "number":
        raise InputError("--class-weights applies to classes, and these targets are numbers.")
    defaults: dict[str, Any] = TASKS[task].defaults | {"learn_t": "softmax_sg" not in config.aggr}
    foreign = foreign_settings(config.conv)
    if config.conv != "gen":
        defaults["norm"] = "graph" if task == "graph" else defaults["norm"]
    still_open = {
        k: v for k, v in defaults.items() if getattr(config, k) is None and k not in foreign
    }
    own = data.dataset.metric
    own = own if own and (not targets or own in suitable_metrics(targets)) else None
    metric = check_metric(config.metric or own or suitable_metrics(targets)[0], targets)
    labels = data.labels[data.split.valid]
    both_classes = ((labels == 0).any(0) & (labels == 1).any(0)).any()
    if targets and metric in ("rocauc", "ap") and not both_classes:
        problem = f"The {len(labels)} validation row(s) hold one class, so {metric} is not defined"
        if config.metric:
            raise InputError(f"{problem}. Use --split stratified, or a larger --valid-fraction.")
        log.warning("%s on them; accuracy takes its place.", problem)
        metric = "accuracy"
    return replace(config, metric=metric, **still_open)

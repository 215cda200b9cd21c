"""The values of the settings that are still open."""

from dataclasses import replace
from typing import Any

from deepergnn.data.prepare import Prepared
from deepergnn.errors import InputError, flag
from deepergnn.runs.tuned import tuned_defaults
from deepergnn.settings import Config
from deepergnn.tasks.architecture import foreign_settings
from deepergnn.tasks.metrics import check_metric, suitable_metrics
from deepergnn.terminal import log

_ONLY_FOR = {
    "parts": ("node",),
    "eval_parts": ("node",),
    "partition": ("node",),
    "votes": ("node",),
    "batch_size": ("graph", "link"),
    "pool": ("graph",),
    "class_weights": ("node", "graph"),
    "smoothing": ("node",),
    "pair_features": ("link",),
    "hide_links": ("link",),
}
_ALWAYS = {
    "aggr": ("softmax",),
    "t": 1.0,
    "update": "add",
    "input_dropout": 0.0,
    "weight_decay": 0.0,
    "average": 1,
}
_PLAIN: dict[str, dict[str, Any]] = {
    "graph": {
        "layers": 7, "hidden": 96, "norm": "batch", "mlp_layers": 1, "dropout": 0.1, "pool": "mean",
        "final_activation": False, "epochs": 60, "batch_size": 32, "lr": 1e-3, "clip": 0.0,
    },
    "node": {
        "layers": 7, "hidden": 64, "norm": "layer", "mlp_layers": 2, "dropout": 0.2,
        "final_activation": True, "epochs": 200, "lr": 3e-3, "clip": 0.0, "smoothing": 0,
    },
    "link": {
        "layers": 3, "hidden": 64, "norm": "batch", "mlp_layers": 1, "dropout": 0.0,
        "final_activation": True, "epochs": 200, "batch_size": 65_536, "lr": 1e-2, "clip": 1.0,
    },
}  # fmt: skip
_FEWEST_STEPS_WITH_HIDDEN_LINKS = 6


def with_defaults(config: Config, data: Prepared) -> Config:
    task = data.dataset.task
    _check_applicable(config, task)
    defaults: dict[str, Any] = _ALWAYS | _PLAIN[task] | {"learn_t": "softmax_sg" not in config.aggr}
    if config.conv != "gen" and task == "graph":
        defaults["norm"] = "graph"
    if config.hide_links:
        share = -(-len(data.split.train) // _FEWEST_STEPS_WITH_HIDDEN_LINKS)
        defaults["batch_size"] = min(share, defaults["batch_size"])
    if config.defaults == "tuned":
        kind, tuned = tuned_defaults(config, data)
        defaults |= tuned
        if kind and None in (config.layers, config.lr, config.epochs):
            log.info("The defaults are those for %s.", kind)
    foreign = foreign_settings(config.conv)
    still_open = {
        k: v for k, v in defaults.items() if getattr(config, k) in (None, ()) and k not in foreign
    }
    return replace(config, metric=_metric(config, data), **still_open)


def _check_applicable(config: Config, task: str) -> None:
    unset = Config()
    for name, tasks in _ONLY_FOR.items():
        value = getattr(config, name)
        if task not in tasks and value and value != getattr(unset, name):
            hint = " It trains on the whole graph, or on --parts." if task == "node" else ""
            raise InputError(f"{flag(name)} does not apply to a {task} task.{hint}")
    if config.class_weights != "none" and config.target_type == "number":
        raise InputError("--class-weights applies to classes, and these targets are numbers.")


def _metric(config: Config, data: Prepared) -> str:
    targets, own = data.encoding.targets, data.dataset.metric
    own = own if own and (not targets or own in suitable_metrics(targets)) else None
    metric = check_metric(config.metric or own or suitable_metrics(targets)[0], targets)
    labels = data.labels[data.split.valid]
    both_classes = ((labels == 0).any(0) & (labels == 1).any(0)).any()
    if targets and metric in ("rocauc", "ap") and not both_classes:
        problem = f"The {len(labels)} validation row(s) hold one class, so {metric} is not defined"
        if config.metric:
            raise InputError(f"{problem}. Use --split stratified, or a larger --valid-fraction.")
        log.warning("%s on them; accuracy takes its place.", problem)
        return "accuracy"
    return metric

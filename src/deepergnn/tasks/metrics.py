"""Scores, defined as the Open Graph Benchmark's evaluators define them."""

import re
from dataclasses import dataclass

import numpy as np

from deepergnn.data.arrays import Array
from deepergnn.data.targets import UNSEEN, Target
from deepergnn.errors import InputError, listed, quoted


def suitable_metrics(targets: tuple[Target, ...]) -> list[str]:
    """The default comes first. A link task has no targets."""
    if not targets:
        return ["hits@50", "hits@20", "hits@100", "mrr", "rocauc", "ap"]
    if not targets[0].classes:
        return ["rmse", "mae"]
    binary = all(len(target.classes) == 2 for target in targets)
    return ["rocauc", "ap", "accuracy"] if binary else ["accuracy"]


def check_metric(metric: str, targets: tuple[Target, ...]) -> str:
    name = metric.lower().replace("-", "").replace("_", "")
    name = "accuracy" if name == "acc" else name
    choices = suitable_metrics(targets)
    if name in choices or (not targets and re.fullmatch(r"hits@[1-9]\d*", name)):
        return name
    raise InputError(f"--metric {quoted(metric)} does not suit this task; use {listed(choices)}.")


def direction(metric: str) -> int:
    """1 if a higher score is better, and −1 if a lower one is."""
    return -1 if metric in ("rmse", "mae") else 1


def is_better(metric: str, score: float, best: float) -> bool:
    return direction(metric) * score > direction(metric) * best


def ranking_score(metric: str, positive: Array, scores: Array) -> float | None:
    """ROC-AUC or average precision; None unless both classes occur."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    if positive.all() or not positive.any():
        return None
    return float(
        (roc_auc_score if metric == "rocauc" else average_precision_score)(positive, scores)
    )


@dataclass(frozen=True)
class Labelled:
    """Outputs `[rows, outputs]` beside labels `[rows, targets]`, for nodes or graphs."""

    targets: tuple[Target, ...]
    outputs: Array
    labels: Array

    def score(self, metric: str) -> float | None:
        """The mean over the targets that can be scored, each on its labelled rows."""
        scores = [score for score in self.scores(metric) if score is not None]
        return float(np.mean(scores)) if scores else None

    def scores(self, metric: str) -> list[float | None]:
        return [_score(metric, *column) for column in self.columns()]

    def columns(self) -> list[tuple[Target, Array, Array]]:
        """For each target, the outputs and labels of its labelled rows."""
        columns = zip(
            self.targets, by_target(self.targets, self.outputs), self.labels.T, strict=True
        )
        return [(t, out[~np.isnan(y)], y[~np.isnan(y)]) for t, out, y in columns]


@dataclass(frozen=True)
class Ranked:
    """The scores of links, and of non-edges: shared `[n]`, or each link's own `[links, n]`."""

    positive: Array
    negative: Array

    def score(self, metric: str) -> float | None:
        if not len(self.positive) or not self.negative.size:
            return None
        if metric in ("rocauc", "ap"):
            return ranking_score(metric, *self.pooled())
        above, not_below = self.counts()
        if metric == "mrr":  # A tie counts half.
            return float(np.mean(1 / (1 + (above + not_below) / 2)))
        return float(np.mean(not_below < int(metric.removeprefix("hits@"))))

    def pooled(self) -> tuple[Array, Array]:
        scores = np.concatenate([self.positive, self.negative.ravel()])
        return np.arange(len(scores)) < len(self.positive), scores

    def counts(self) -> tuple[Array, Array]:
        """For each link, how many non-edges score above it, and how many at least as high."""
        if self.negative.ndim == 2:
            positive = self.positive[:, None]
            return (self.negative > positive).sum(1), (self.negative >= positive).sum(1)
        ordered = np.sort(self.negative)
        return (
            len(ordered) - np.searchsorted(ordered, self.positive, side="right"),
            len(ordered) - np.searchsorted(ordered, self.positive, side="left"),
        )


Outcome = Labelled | Ranked


def all_scores(outcome: Outcome, metric: str) -> dict[str, float | None]:
    targets = outcome.targets if isinstance(outcome, Labelled) else ()
    return {
        name: outcome.score(name) for name in dict.fromkeys([metric, *suitable_metrics(targets)])
    }


def by_target(targets: tuple[Target, ...], outputs: Array) -> list[Array]:
    return np.split(outputs, np.cumsum([target.width for target in targets])[:-1], axis=-1)


def predicted(target: Target, outputs: Array) -> Array:
    """A value in the user's units, or a class's position."""
    if not target.classes:
        return outputs[:, 0].astype(np.float64) * target.scale + target.mean
    return (outputs[:, 0] > 0).astype(np.int64) if target.width == 1 else outputs.argmax(1)


def probabilities(target: Target, outputs: Array) -> Array:
    """`[rows, classes]`."""
    logits = outputs.astype(np.float64)
    logits = np.pad(logits, ((0, 0), (len(target.classes) - target.width, 0)))
    weights = np.exp(logits - logits.max(1, keepdims=True))
    shares: Array = weights / weights.sum(1, keepdims=True)
    return shares


def _score(metric: str, target: Target, outputs: Array, labels: Array) -> float | None:
    if not len(labels):
        return None
    if metric in ("rocauc", "ap"):
        seen = labels != UNSEEN
        return ranking_score(metric, labels[seen] == 1, outputs[seen, 0])
    errors = predicted(target, outputs) - labels
    if metric == "accuracy":
        return float(np.mean(errors == 0))
    return float(np.sqrt(np.mean(errors**2)) if metric == "rmse" else np.mean(np.abs(errors)))

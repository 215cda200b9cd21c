"""What the report shows of the held-out rows, small enough to keep with the run."""

from typing import Any

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.data.prepare import Prepared, skipped_rows
from deepergnn.data.targets import UNSEEN, Target
from deepergnn.tasks.metrics import Labelled, Outcome, Ranked, by_target, predicted, probabilities
from deepergnn.training.checkpoint import Record

_MOST_TARGETS_DRAWN = 12
_MOST_CLASSES = 50
_MOST_POINTS = 2_000
_CURVE_POINTS = 300
_WORST_ERRORS = 20
_MOST_SKIPPED = 1_000


def analyse(
    data: Prepared, part: str, outcome: Outcome, metric: str, record: Record
) -> dict[str, Any]:
    skipped = skipped_rows(data.dataset)
    rows = getattr(data.split, part)
    epochs = _spaced(len(record.history), _CURVE_POINTS)
    analysis = {
        "description": data.dataset.description,
        "part": part,
        "num_skipped": skipped.height,
        "skipped": _table(skipped.head(_MOST_SKIPPED)),
        "learned_epochs": (epochs + 1).tolist(),
        "learned": {
            name: {
                "by_epoch": _rounded(values.numpy()[epochs]),
                "best": _rounded(values.numpy()[record.best_epoch - 1]),
            }
            for name, values in record.learned.items()
        },
    }
    if isinstance(outcome, Ranked):
        return analysis | _of_links(data, rows, outcome)
    return analysis | _of_labels(data, rows, outcome, metric)


def _of_links(data: Prepared, rows: Array, outcome: Ranked) -> dict[str, Any]:
    above = outcome.counts()[1]
    worst = np.argsort(-above, kind="stable")[:_WORST_ERRORS]
    names = data.dataset.node_names()
    first, second = (names.gather(end) for end in data.dataset.edges[:, rows[worst]])
    table = pl.DataFrame(
        {"node": first, "linked to": second, "non-edges ranked as high": above[worst]}
    )
    return {"curves": _curves("link", *outcome.pooled()), "worst": _table(table)}


def _of_labels(data: Prepared, rows: Array, outcome: Labelled, metric: str) -> dict[str, Any]:
    found: dict[str, Any] = {"curves": [], "confusions": [], "scatters": []}
    for target, outputs, labels in outcome.columns()[:_MOST_TARGETS_DRAWN]:
        guesses = predicted(target, outputs)
        if not len(labels):
            continue
        if not target.classes:
            shown = _spaced(len(labels), _MOST_POINTS)
            points = {"measured": labels[shown].tolist(), "predicted": guesses[shown].tolist()}
            found["scatters"].append({"name": target.name} | points)
            continue
        found["confusions"].append(_confusion(target, labels.astype(np.int64), guesses))
        seen = labels != UNSEEN
        if target.width == 1:
            name = f"{target.name} = {target.classes[1]}"
            found["curves"] += _curves(name, labels[seen] == 1, outputs[seen, 0])
        elif len(outcome.targets) == 1:
            shares = probabilities(target, outputs)
            commonest = np.argsort(-np.bincount(labels[seen].astype(np.int64)), kind="stable")
            for code in np.sort(commonest[:_MOST_TARGETS_DRAWN]):
                found["curves"] += _curves(target.classes[code], labels == code, shares[:, code])
    found["targets"] = [
        {"name": target.name, "labelled": len(labels), "score": score}
        for (target, _, labels), score in zip(
            outcome.columns(), outcome.scores(metric), strict=True
        )
    ]
    return found | {"worst": _worst(data, rows, outcome)}


def _curves(name: str, positive: Array, scores: Array) -> list[dict[str, Any]]:
    from sklearn.metrics import precision_recall_curve, roc_curve

    if positive.all() or not positive.any():
        return []
    false_rate, true_rate, _ = roc_curve(positive, scores)
    precision, recall, _ = precision_recall_curve(positive, scores, drop_intermediate=True)
    roc, pr = np.stack([false_rate, true_rate]), np.stack([recall, precision])
    roc, pr = (curve[:, _spaced(curve.shape[1], _CURVE_POINTS)] for curve in (roc, pr))
    return [{"name": name, "roc": _rounded(roc), "pr": _rounded(pr)}]


def _confusion(target: Target, labels: Array, guesses: Array) -> dict[str, Any]:
    """The commonest classes; the rest, and those that training never saw, share a last row."""
    counts = np.bincount(labels[labels != UNSEEN], minlength=len(target.classes))
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
    place = np.full(len(target.classes) + 1, len(kept))
    place[kept] = np.arange(len(kept))
    matrix = np.zeros((len(kept) + 1,) * 2, np.int64)
    np.add.at(matrix, (place[labels], place[guesses]), 1)
    names = [target.classes[code] for code in kept] + ["(other)"]
    size = len(names) if matrix[-1].any() or matrix[:, -1].any() else len(kept)
    return {"name": target.name, "classes": names[:size], "counts": matrix[:size, :size].tolist()}


def _worst(data: Prepared, rows: Array, outcome: Labelled) -> dict[str, Any]:
    """The largest errors, in training deviations; or the wrong classes held most firmly."""
    found = []
    own_outputs = by_target(outcome.targets, outcome.outputs)
    for target, outputs, labels in zip(outcome.targets, own_outputs, outcome.labels.T, strict=True):
        guesses = predicted(target, outputs)
        wrong = np.flatnonzero(~np.isnan(labels) & (guesses != labels))
        size = np.abs(guesses - labels)[wrong] / target.scale
        if target.classes:
            size = probabilities(target, outputs[wrong]).max(1)
        for place in np.argsort(-size, kind="stable")[:_WORST_ERRORS]:
            label, guess = labels[wrong[place]], guesses[wrong[place]]
            cells = [f"{label:.6g}", f"{guess:.4g}", f"{guess - label:+.4g}"]
            if target.classes:
                actual = "(new class)" if label == UNSEEN else target.classes[int(label)]
                cells = [actual, target.classes[guess], f"{size[place]:.3f}"]
            found.append((-size[place], int(rows[wrong[place]]), [target.name, *cells]))
    found = sorted(found)[:_WORST_ERRORS]
    table = _table(data.dataset.ids[np.array([row for _, row, _ in found], np.int64)])
    is_class = bool(outcome.targets[0].classes)
    added = (
        ["actual", "predicted", "probability"] if is_class else ["measured", "predicted", "error"]
    )
    skip = int(len(outcome.targets) == 1)
    return {
        "columns": table["columns"] + ["target", *added][skip:],
        "rows": [
            ids + cells[skip:] for ids, (_, _, cells) in zip(table["rows"], found, strict=True)
        ],
    }


def _table(frame: pl.DataFrame) -> dict[str, Any]:
    rows = [["" if cell is None else str(cell)[:500] for cell in row] for row in frame.rows()]
    return {"columns": frame.columns, "rows": rows}


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _rounded(values: Array) -> Any:
    return np.nan_to_num(values.astype(np.float64)).round(5).tolist()

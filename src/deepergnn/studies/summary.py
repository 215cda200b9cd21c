"""A study's table: for each row, the mean and standard deviation over seeds and folds."""

from typing import Any

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array
from deepergnn.errors import InputError
from deepergnn.runs.output import write_table
from deepergnn.studies import figures
from deepergnn.studies.folder import Stored, StudyFolder
from deepergnn.studies.tables import write_summary
from deepergnn.tasks.metrics import direction


def summarise(folder: StudyFolder, order: dict[str, list[str]]) -> pl.DataFrame:
    """Of every ended cell in the folder that has these axes, whichever command trained it."""

    def place(stored: Stored) -> list[tuple[int, str]]:
        labels = stored.cell.labels
        return [
            ([*known, labels[axis]].index(labels[axis]), labels[axis])
            for axis, known in order.items()
        ]

    ended = [
        s for s in folder.stored() if s.state != "started" and s.cell.labels.keys() == order.keys()
    ]
    ended.sort(key=place)
    rows: dict[tuple[str, ...], list[Stored]] = {}
    for stored in ended:
        rows.setdefault(tuple(stored.cell.row.values()), []).append(stored)
    runs = [
        _beside(s.cell.labels, {"state": s.state, **_scores(s), "folder": s.run.path.name})
        for s in ended
    ]
    write_table([pl.DataFrame(runs, infer_schema_length=None)], folder.path / "runs.csv")
    summaries = [_summary(group) for group in rows.values()]
    labelled = [_beside(g[0].cell.row, s) for g, s in zip(rows.values(), summaries, strict=True)]
    axes = list(ended[0].cell.row)
    finished = {row: [s.run for s in group if s.state == "finished"] for row, group in rows.items()}
    figures.draw_scores(folder.path, axes, dict(zip(rows, summaries, strict=True)))
    figures.draw_runs(folder.path, axes, {row: runs for row, runs in finished.items() if runs})
    table = pl.DataFrame(labelled, infer_schema_length=None)
    commands = pl.Series("given", [group[0].cell.command for group in rows.values()])
    if commands.n_unique() > 1:
        table = table.with_columns(commands)
    if not table["diverged"].sum():
        table = table.drop("diverged")
    return write_summary(table, folder.path)


def _beside(labels: dict[str, str], results: dict[str, Any]) -> dict[str, Any]:
    """An axis may share its name with a result, as `epochs` does."""
    return {f"{k} asked" if k in results else k: label for k, label in labels.items()} | results


def _scores(stored: Stored) -> dict[str, Any]:
    names = ("parameters", "epochs", "best_epoch", "metric", "valid", "test")
    if stored.state != "finished":
        return dict.fromkeys((*names, "train_loss", "seconds"))
    metrics, history = stored.run.metrics(), stored.run.history()
    spent = {"train_loss": history["train_loss"][-1], "seconds": round(history["seconds"].sum(), 1)}
    return {name: metrics[name] for name in names} | spent


def _summary(group: list[Stored]) -> dict[str, Any]:
    finished = [stored for stored in group if stored.state == "finished"]
    if len({stored.run.manifest["examples"] for stored in finished}) > 1:
        raise InputError(
            f"{group[0].cell.data} changed between the runs of one row, so they cannot be "
            "averaged. Run the study again with another --out."
        )
    scores = [_scores(stored) for stored in finished or group]
    summary = {"runs": len(finished), "diverged": len(group) - len(finished)}
    summary |= {name: scores[0][name] for name in ("parameters", "epochs", "metric")}
    if finished:
        summary["epochs"] = max(score["epochs"] for score in scores)
    for name in ("train_loss", "valid", "test"):
        summary |= _spread(name, np.array([s[name] for s in scores if s[name] is not None]))
    histories = [stored.run.history() for stored in finished]
    if histories and all("test" in history.columns for history in histories):
        epochs = min(map(len, histories))
        curves = np.array([history["test"].cast(pl.Float64)[:epochs] for history in histories])
        sign = direction(scores[0]["metric"])
        curves = curves[~np.isnan(curves).any(1)]  # The test rows of a fold may hold one class.
        summary |= _spread("optimistic_test", curves[:, np.argmax(sign * curves.sum(0))])
    return summary


def _spread(name: str, values: Array) -> dict[str, Any]:
    return {
        name: float(values.mean()) if len(values) else None,
        f"{name}_std": float(values.std(ddof=1)) if len(values) > 1 else None,
    }

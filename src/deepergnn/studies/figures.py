"""A study's plots. A row is named by its labels, one from each axis but the seed and the fold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from deepergnn.files import replacing
from deepergnn.runs.folder import RunFolder, read_json
from deepergnn.runs.report.plots import drawing

Row = tuple[str, ...]
_PANEL = (4.0, 3.0)
_MOST_PANELS = 12


class _DecimalLogFormatter(LogFormatter):
    """Labels the same ticks, as 0.7 and not 7e-01."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


@contextmanager
def picture(path: Path, rows: int, columns: int) -> Iterator[Any]:
    """A `[rows, columns]` array of axes, which is saved when the block ends."""
    with drawing():
        figure = Figure((_PANEL[0] * columns, _PANEL[1] * rows), layout="constrained")
        yield figure.subplots(rows, columns, squeeze=False)
        with replacing(path) as scratch:
            figure.savefig(scratch, format="png", dpi=100, metadata={"Software": None})


def draw_scores(folder: Path, axes: list[str], summaries: dict[Row, dict[str, Any]]) -> None:
    """The last axis runs across, and the others make the lines."""
    across = list(dict.fromkeys(row[-1:] for row in summaries))
    metrics = ", ".join(sorted({summary["metric"] or "" for summary in summaries.values()} - {""}))
    with picture(folder / "scores.png", 1, 2) as panels:
        for panel, part, title in zip(
            panels[0], ("valid", "test"), ("Validation", "Test"), strict=True
        ):
            for line in dict.fromkeys(row[:-1] for row in summaries):
                points = [summaries.get(line + end, {}) for end in across]
                means, spreads = (
                    np.array([p.get(k) for p in points], float) for k in (part, f"{part}_std")
                )
                panel.errorbar(
                    range(len(across)),
                    means,
                    np.nan_to_num(spreads),
                    marker="o",
                    label=", ".join(line),
                )
            panel.set_xticks(range(len(across)), ["".join(end) for end in across])
            panel.set(title=title, xlabel="".join(axes[-1:]), ylabel=metrics)
        _legend(panels[0, 0], axes[:-1])


def draw_runs(folder: Path, axes: list[str], runs: dict[Row, list[RunFolder]]) -> None:
    if runs:
        _draw_curves(folder / "curves.png", axes, runs)
        _draw_learned(folder / "learned.png", runs)


def _draw_curves(path: Path, axes: list[str], runs: dict[Row, list[RunFolder]]) -> None:
    """The mean over a row's runs. The last axis makes the lines, and the others the panels."""
    groups = list(dict.fromkeys(row[:-1] for row in runs))[:_MOST_PANELS]
    with picture(path, 2, len(groups)) as panels:
        for (loss, score), group in zip(panels.T, groups, strict=True):
            for row in (row for row in runs if row[:-1] == group):
                histories = [run.history()["train_loss", "valid"].to_numpy() for run in runs[row]]
                epochs = min(map(len, histories))
                means = np.mean([history[:epochs] for history in histories], axis=0)
                for panel, curve in zip((loss, score), means.T, strict=True):
                    panel.plot(np.arange(epochs) + 1, curve, linewidth=1.1, label="".join(row[-1:]))
            loss.set(title=", ".join(group), ylabel="training loss", yscale="log")
            loss.yaxis.set_major_formatter("{x:g}")  # The default needs maths, which is off.
            loss.yaxis.set_minor_formatter(_DecimalLogFormatter())
            score.set(xlabel="epoch", ylabel="validation score")
            _legend(loss, axes[-1:])


def _draw_learned(path: Path, runs: dict[Row, list[RunFolder]]) -> None:
    """From each row's first run: one line a layer, from dark at the input to light."""
    found = [
        (row, name, analysis["learned_epochs"], np.array(values["by_epoch"]))
        for row, own in runs.items()
        for analysis in [read_json(own[0].analysis_file)]
        for name, values in analysis["learned"].items()
    ][:_MOST_PANELS]
    if not found:
        return
    columns = min(len(found), 4)
    with picture(path, -(-len(found) // columns), columns) as panels:
        for panel in panels.flat[len(found) :]:
            panel.remove()
        for panel, (row, name, epochs, values) in zip(panels.flat, found, strict=False):
            shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.95, values.shape[1]))
            panel.set_prop_cycle(color=list(shades))
            panel.plot(epochs, values, linewidth=1)
            panel.set(
                title=", ".join(row), xlabel="epoch", ylabel=f"{name}, dark to light by layer"
            )


def _legend(panel: Axes, axes: list[str]) -> None:
    if axes and panel.get_legend_handles_labels()[0]:
        panel.legend(title=", ".join(axes), fontsize=7.5)

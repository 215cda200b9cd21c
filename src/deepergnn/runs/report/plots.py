"""The report's figures, each as a data address for an `<img>`."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Names are the user's text, dollar signs and all.
    "svg.fonttype": "none",  # The browser's fonts cover more scripts than Matplotlib's.
    "svg.hashsalt": "deepergnn",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.frameon": False,
}
_COLOURS = [*matplotlib.color_sequences["tab10"], *matplotlib.color_sequences["Dark2"]]
_GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.9, "linestyle": "--"}
_PANEL = (4.6, 3.3)
LEARNED = {
    "t": "t, the softmax's inverse temperature",
    "p": "p, the power mean's exponent",
    "y": "y, the degree exponent",
    "s": "s, MsgNorm's scale",
    "alpha": "α, GraphNorm's share of the mean",
}


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def learning_curves(history: pl.DataFrame, metrics: dict[str, Any]) -> list[str]:
    loss, score = (
        _axes("Loss", "epoch", "loss"),
        _axes("Validation score", "epoch", metrics["metric"]),
    )
    _lines(
        loss,
        {"training": history["epoch", "train_loss"], "validation": history["epoch", "valid_loss"]},
    )
    _lines(score, {"model": history["epoch", "valid"]})
    score.axhline(metrics["baseline"]["valid"], label=metrics["baseline"]["name"], **_GUIDE)
    score.plot(
        metrics["best_epoch"], metrics["valid"], "o", color=_COLOURS[3], label="chosen epoch"
    )
    score.legend()
    return [_address(loss), _address(score)]


def compared_curves(histories: dict[str, pl.DataFrame], column: str, title: str, unit: str) -> str:
    axes = _axes(title, "epoch", unit)
    _lines(axes, {name: history["epoch", column] for name, history in histories.items()})
    return _address(axes)


def learned(name: str, values: dict[str, Any], epochs: list[int]) -> list[str]:
    by_epoch, symbol = np.array(values["by_epoch"]), LEARNED[name].partition(",")[0]
    layers = by_epoch.shape[1]
    over_time = _axes(LEARNED[name], "epoch", symbol)
    shades = matplotlib.cm.ScalarMappable(matplotlib.colors.Normalize(0.5, layers + 0.5), "viridis")
    for layer in np.unique(np.linspace(0, layers - 1, min(layers, 112)).astype(int)):
        colour = shades.to_rgba(layer + 1)
        over_time.plot(epochs, by_epoch[:, layer], color=colour, linewidth=1, marker=_dot(epochs))
    over_time.figure.colorbar(shades, ax=over_time, label="layer", ticks=_whole_numbers())
    by_layer = _axes(f"{symbol} at the chosen epoch", "layer", symbol)
    by_layer.plot(range(1, layers + 1), values["best"], "o-", markersize=3, color=_COLOURS[0])
    return [_address(over_time), _address(by_layer)]


def ranking_curves(curves: list[dict[str, Any]]) -> list[str]:
    roc = _axes("ROC", "false positive rate", "true positive rate")
    pr = _axes("Precision and recall", "recall", "precision")
    roc.plot([0, 1], [0, 1], **_GUIDE)
    for axes, key, style in ((roc, "roc", "default"), (pr, "pr", "steps-post")):
        lines = [axes.plot(*c[key], drawstyle=style, linewidth=1.3)[0] for c in curves]
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        if axes is roc:
            names = [_short(curve["name"]) for curve in curves]
            axes.legend(lines, names, fontsize=7.5, loc="lower right")
    return [_address(roc), _address(pr)]


def scatter(points: dict[str, Any]) -> str:
    axes = _axes(_short(points["name"], 55), "measured", "predicted")
    both = points["measured"] + points["predicted"]
    axes.plot([min(both), max(both)], [min(both), max(both)], **_GUIDE)
    axes.plot(points["measured"], points["predicted"], "o", markersize=3.5, alpha=0.6, mew=0)
    return _address(axes)


def _axes(title: str, across: str, up: str) -> Axes:
    axes = Figure(_PANEL, layout="constrained").add_subplot(title=title, xlabel=across, ylabel=up)
    axes.set_prop_cycle(color=_COLOURS)
    if across in ("epoch", "layer"):
        axes.xaxis.set_major_locator(_whole_numbers())
    return axes


def _lines(axes: Axes, series: dict[str, pl.DataFrame]) -> None:
    lines = [
        axes.plot(*frame.to_numpy().T, linewidth=1.3, marker=_dot(frame))[0]
        for frame in series.values()
    ]
    values = np.concatenate([frame.to_numpy()[:, 1] for frame in series.values()])
    if values.min() > 0 and values.max() > 20 * np.median(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    if len(series) > 1:
        axes.legend(lines, [_short(name) for name in series])


def _whole_numbers() -> MaxNLocator:
    return MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])


def _dot(points: Any) -> str:
    return "o" if len(points) == 1 else ""


def _short(text: str, longest: int = 32) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 :]}"


def _address(axes: Axes) -> str:
    picture = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()

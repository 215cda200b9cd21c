"""Writing a study's tables."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from deepergnn.files import write_atomically
from deepergnn.runs.output import write_table


def write_summary(table: pl.DataFrame, folder: Path) -> pl.DataFrame:
    write_table([table], folder / "summary.csv")
    write_atomically(folder / "summary.md", as_markdown(table))
    return table


def as_markdown(table: pl.DataFrame) -> str:
    """A column `x_std` joins the column `x`, after a ±."""
    names = [
        name
        for name in table.columns
        if name.removesuffix("_std") not in set(table.columns) - {name}
    ]
    lines = [[_text(name.replace("_", " ")) for name in names], ["---"] * len(names)]
    for row in table.iter_rows(named=True):
        lines.append([_with_spread(row[name], row.get(f"{name}_std")) for name in names])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _with_spread(value: Any, spread: float | None) -> str:
    return _text(value) if spread is None else f"{_text(value)} ± {_text(spread)}"


def _text(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.4f}" if 0.001 <= abs(value) < 1000 else f"{value:.4g}"
    return re.sub(r"([|<>\[\]\\`*&])", r"\\\1", " ".join(str(value).split()))

"""One self-contained HTML page for a run, or for several side by side."""

from pathlib import Path
from typing import Any

import jinja2

from deepergnn.data.sources import reading
from deepergnn.files import write_atomically
from deepergnn.runs.folder import RunFolder, read_json
from deepergnn.runs.report import plots
from deepergnn.tasks.metrics import is_better
from deepergnn.version import __version__


def write_report(folders: list[RunFolder], path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"score": _score, "setting": _setting}
    names = [folder.path.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [f"{position + 1}: {folder.path}" for position, folder in enumerate(folders)]
    with reading(", ".join(str(folder.path) for folder in folders), "a run"), plots.drawing():
        runs = [_gather(folder, name) for folder, name in zip(folders, names, strict=True)]
        template, content = (
            ("run", _one(runs[0])) if len(runs) == 1 else ("comparison", _several(runs))
        )
        page = environment.get_template(f"{template}.html").render(version=__version__, **content)
    write_atomically(path, page.encode(errors="replace"))


def _gather(folder: RunFolder, name: str) -> dict[str, Any]:
    metrics = folder.metrics()
    data, settings = folder.recipe()
    return {
        "name": name,
        "data": Path(data).name if data else "a table",
        "metrics": metrics,
        "settings": settings,
        "history": folder.history(),
        "analysis": read_json(folder.analysis_file),
        "fingerprint": (folder.manifest["examples"], folder.split_file.read_bytes()),
    }


def _one(run: dict[str, Any]) -> dict[str, Any]:
    analysis = run["analysis"]
    learned = analysis["learned"]
    return run | {
        "seconds": run["history"]["seconds"].sum(),
        "learning": plots.learning_curves(run["history"], run["metrics"]),
        "ranking": plots.ranking_curves(analysis["curves"]) if analysis["curves"] else [],
        "scatters": [plots.scatter(points) for points in analysis.get("scatters", [])],
        "learned": [
            figure
            for name in plots.LEARNED
            if name in learned
            for figure in plots.learned(name, learned[name], analysis["learned_epochs"])
        ],
    }


def _several(runs: list[dict[str, Any]]) -> dict[str, Any]:
    histories = {run["name"]: run["history"] for run in runs}
    figures = [plots.compared_curves(histories, "train_loss", "Training loss", "loss")]
    metrics = dict.fromkeys(run["metrics"]["metric"] for run in runs)
    for metric in metrics:
        alike = {run["name"]: run["history"] for run in runs if run["metrics"]["metric"] == metric}
        figures.append(plots.compared_curves(alike, "valid", "Validation score", metric))
    comparable = len(metrics) == 1 and len({run["fingerprint"] for run in runs}) == 1
    best = runs[0]
    for run in runs:
        if is_better(run["metrics"]["metric"], run["metrics"]["valid"], best["metrics"]["valid"]):
            best = run
    names = dict.fromkeys(name for run in runs for name in run["settings"])
    return {
        "runs": runs,
        "figures": figures,
        "best": best["name"] if comparable else None,
        "differing": [n for n in names if len({str(run["settings"].get(n)) for run in runs}) > 1],
    }


def _score(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 10_000 else f"{value:.4g}"


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "–"
    return "–" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

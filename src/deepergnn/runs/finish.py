"""The end of a run: the best weights are tested once, and the results written."""

from typing import Any

from deepergnn.data.dataset import PARTS
from deepergnn.runs.folder import RunFolder, write_json
from deepergnn.runs.links import SavedGraph
from deepergnn.runs.report.analysis import analyse
from deepergnn.runs.report.page import write_report
from deepergnn.tasks import Task
from deepergnn.tasks.link import LinkTask
from deepergnn.tasks.metrics import Outcome, all_scores
from deepergnn.tasks.network import Network
from deepergnn.terminal import log
from deepergnn.training.checkpoint import Record, save_tensors


def finish(folder: RunFolder, task: Task, network: Network, record: Record) -> None:
    network.load_state_dict(record.best)
    parts = [part for part in PARTS[1:] if len(getattr(task.data.split, part))]
    outcomes = {part: task.outcome(network.eval(), part) for part in parts}
    task.team.by_leader(lambda: _write_results(folder, task, network, record, outcomes))


def _write_results(
    folder: RunFolder, task: Task, network: Network, record: Record, outcomes: dict[str, Outcome]
) -> None:
    metric, split, parts = str(task.config.metric), task.data.split, list(outcomes)
    baselines = {part: task.baseline(part) for part in parts}
    scores = {part: all_scores(outcome, metric) for part, outcome in outcomes.items()}
    baseline: dict[str, Any] = {"name": baselines["valid"][0], "test": None}
    baseline |= {part: outcome.score(metric) for part, (_, outcome) in baselines.items()}
    metrics = {
        "metric": metric,
        "valid": scores["valid"][metric],
        "test": scores.get("test", {}).get(metric),
        "best_epoch": record.best_epoch,
        "epochs": len(record.history),
        "baseline": baseline,
        "scores": scores,
        "rows": dict(zip(PARTS, map(len, split), strict=True)),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
    }
    if "test" in parts and metrics["test"] is None:
        log.warning("The test rows hold only one class, so %s is not defined on them.", metric)
    save_tensors(folder.model_file, record.best)
    if isinstance(task, LinkTask):
        SavedGraph.of(task, network).save(folder)
    analysis = analyse(task.data, parts[-1], outcomes[parts[-1]], metric, record)
    write_json(folder.analysis_file, analysis, indent=None)
    write_json(folder.metrics_file, metrics)
    write_report([folder], folder.report_file)

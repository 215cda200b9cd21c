"""Scoring a trained model: on its own split if the data is its own, otherwise on every label."""

from dataclasses import replace
from typing import Any

import numpy as np

from deepergnn.data.dataset import PARTS, Dataset, Split
from deepergnn.data.encoding import encode, keep_edges
from deepergnn.data.prepare import Prepared, non_edges, report_unreadable
from deepergnn.data.readers.recognise import read_dataset
from deepergnn.data.targets import encode_labels
from deepergnn.errors import InputError
from deepergnn.runs.folder import RunFolder
from deepergnn.runs.identity import saved_split
from deepergnn.runs.inference import Predictor
from deepergnn.runs.links import SavedGraph, rank_new_links
from deepergnn.settings import Reading
from deepergnn.tasks import TASKS
from deepergnn.tasks.metrics import Outcome, Ranked, all_scores
from deepergnn.terminal import log


def evaluate(
    folder: RunFolder, predictor: Predictor, data: Any, options: Reading
) -> dict[str, Any]:
    config, metric = predictor.config, str(predictor.config.metric)
    dataset = read_dataset(data, options)
    report_unreadable(dataset)
    labels = encode_labels(dataset, predictor.encoding.targets, config.censored)
    split = saved_split(folder, dataset, labels)
    if split is not None:
        outcomes = _outcomes(predictor, dataset, labels, split)
    elif dataset.task == "link":
        graph = SavedGraph.load(folder, predictor.device)
        outcomes = {"test": rank_new_links(predictor.network, graph, dataset, config)}
    else:
        log.warning(
            "This is not the data that the run was split on, so every labelled row is scored. "
            "Any that it trained on will flatter the score."
        )
        rows = np.flatnonzero(dataset.readable() & ~np.isnan(labels).all(1))
        if not len(rows):
            raise InputError(f"{dataset.name} has no label in a row that can be read.")
        outcomes = _outcomes(predictor, dataset, labels, Split(rows[:0], rows[:0], rows))
    scores = {part: all_scores(outcome, metric) for part, outcome in outcomes.items()}
    return {
        "metric": metric,
        **{part: scores.get(part, {}).get(metric) for part in PARTS[1:]},
        "same_data": split is not None,
        "scores": scores,
        "rows": {
            part: len(outcome.positive if isinstance(outcome, Ranked) else outcome.labels)
            for part, outcome in outcomes.items()
        },
    }


def _outcomes(
    predictor: Predictor, dataset: Dataset, labels: np.ndarray, split: Split
) -> dict[str, Outcome]:
    config = replace(predictor.config, class_weights="none")
    carrying = keep_edges(dataset, split.train) if dataset.task == "link" else dataset
    tensors = encode(carrying, predictor.encoding, config)
    data = Prepared(dataset, predictor.encoding, tensors, split, labels, non_edges(dataset, config))
    task = TASKS[dataset.task](data, config, predictor.device)
    parts = [part for part in PARTS[1:] if len(getattr(split, part))]
    return {part: task.outcome(predictor.network, part) for part in parts}

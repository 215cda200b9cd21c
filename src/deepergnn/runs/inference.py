"""A trained model applied to new data, a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch

from deepergnn.data.arrays import Array
from deepergnn.data.batches import whole
from deepergnn.data.dataset import Dataset
from deepergnn.data.encoding import Encoding, encode
from deepergnn.data.readers.molecules import find_structures, identifying_columns, molecule_graphs
from deepergnn.data.readers.recognise import read_dataset, read_packaged
from deepergnn.data.tables.read import stream_table
from deepergnn.errors import InputError, listed
from deepergnn.runs.links import SavedGraph
from deepergnn.runs.output import embedding_columns, prediction_columns, with_gaps
from deepergnn.settings import Config, Files, Reading
from deepergnn.tasks.base import NetworkCall, Runner
from deepergnn.tasks.graph import GraphRunner
from deepergnn.tasks.network import Network
from deepergnn.tasks.node import NodeRunner
from deepergnn.terminal import log, progress

MOLECULES_IN_A_CHUNK = 20_000
# How the run's columns were named carries over to new files; which files they were does not.
_INHERITED = (
    "smiles", "id", "graph_id", "sender", "receiver", "row_numbers", "task", "target",
    "target_type", "censored", "feature",
)  # fmt: skip


@dataclass(frozen=True)
class Predictor:
    network: Network
    encoding: Encoding
    config: Config
    device: torch.device

    def reading(self, files: dict[str, Any]) -> Reading:
        given = {k: v for k, v in Files.from_values(files).values().items() if v is not None}
        inherited = {name: getattr(self.config, name) for name in _INHERITED}
        time = self.config.time if self.config.task == "link" else None
        return Reading.from_values(inherited | given | {"time": time, "split": "random"})

    def runner(self, dataset: Dataset, lenient: bool) -> Runner:
        tensors = encode(dataset, self.encoding, self.config, lenient)
        kind = GraphRunner if dataset.task == "graph" else NodeRunner
        return kind(tensors, self.config, self.device)

    def predictions(self, data: Any, options: Reading) -> Iterator[pl.DataFrame]:
        targets = self.encoding.targets
        shape = len(self.network.members), sum(target.width for target in targets)

        def to_columns(outputs: Array) -> list[pl.Series]:
            return prediction_columns(targets, outputs.reshape(-1, *shape).swapaxes(0, 1))

        model = self.network.outputs_by_member
        return self._tables(data, options, model, shape[0] * shape[1], to_columns)

    def embeddings(self, data: Any, options: Reading) -> Iterator[pl.DataFrame]:
        if self.config.task == "link":
            graph = self.graph_of(data, options)
            columns = embedding_columns(graph.states.cpu().numpy())
            return iter(
                [with_gaps(graph.names.to_frame("node"), columns, np.full(len(graph.names), None))]
            )
        return self._tables(
            data, options, self.network.embed, self.network.width, embedding_columns
        )

    @torch.no_grad()
    def graph_of(self, data: Any, options: Reading) -> SavedGraph:
        """For a link model: the states of a graph's nodes, with messages along all its edges."""
        dataset = read_dataset(data, options, labelled=False)
        if not dataset.num_nodes:
            raise InputError(f"{dataset.name} has no rows of data.")
        self._report_new_nodes(dataset)
        batch = whole(encode(dataset, self.encoding, self.config)).to(self.device)
        known = np.ones(dataset.num_examples, bool)
        return SavedGraph(dataset.node_names(), self.network.embed(batch), dataset.edges, known)

    def _tables(
        self,
        data: Any,
        options: Reading,
        model: NetworkCall,
        width: int,
        to_columns: Callable[[Array], list[pl.Series]],
    ) -> Iterator[pl.DataFrame]:
        with progress("Rows") as meter:
            for dataset in self._datasets(data, options):
                self._report_new_nodes(dataset)
                runner = self.runner(dataset, lenient=True)
                problems = runner.tensors.problems
                rows = np.flatnonzero(np.equal(problems, None))  # type: ignore[call-overload]
                outputs = (
                    runner.apply(model, rows) if len(rows) else np.zeros((0, width), np.float32)
                )
                finite = np.isfinite(outputs).all(1)
                problems[rows[~finite]] = "the model's output is not finite; check the features"
                yield with_gaps(dataset.ids, to_columns(outputs[finite]), problems)
                meter.advance(dataset.num_examples)

    def _datasets(self, data: Any, options: Reading) -> Iterator[Dataset]:
        """Molecules are independent, so a table of them never has to fit in memory."""
        if not self.encoding.nodes.fixed_sizes:
            yield read_dataset(data, options, labelled=False)
        elif packaged := read_packaged(data, options, labelled=False):
            yield packaged
        else:
            yield from self._molecules(data, options)

    def _molecules(self, data: Any, options: Reading) -> Iterator[Dataset]:
        names: list[str] | None = None
        for table in stream_table(data, options.sheet, options.decimal):
            if names is None:
                if options.smiles == self.config.smiles and not table.find(options.smiles or ""):
                    options = replace(options, smiles=None)
                found = find_structures(table, options)
                if found is None and len(table.names) > 1:
                    raise InputError(
                        f"{table.file} has no column of SMILES; its columns are "
                        f"{listed(table.names)}. Name one with --smiles."
                    )
                table, structures = found or (table, table.names[0])
                names, ids = table.names, identifying_columns(table, structures, options)
            table.frame.columns = names
            for start in range(0, max(len(table), 1), MOLECULES_IN_A_CHUNK):
                chunk = table.take(np.arange(start, min(start + MOLECULES_IN_A_CHUNK, len(table))))
                yield molecule_graphs(chunk, structures, options, once=True, ids=ids)

    def _report_new_nodes(self, dataset: Dataset) -> None:
        known = self.encoding.node_ids
        if known is not None and (new := (~dataset.node_names().is_in(known)).sum()):
            log.warning("%d nodes are new to the model, which knows only their edges.", new)

"""A finished run, as Python sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from rdkit import __version__ as rdkit_version

from deepergnn.data.encoding import Encoding
from deepergnn.data.readers.recognise import read_packaged
from deepergnn.data.sources import reading
from deepergnn.data.tables.read import stream_table
from deepergnn.errors import InputError
from deepergnn.runs import links
from deepergnn.runs.evaluation import evaluate
from deepergnn.runs.folder import RunFolder
from deepergnn.runs.inference import Predictor
from deepergnn.runs.output import check_destination, write_table
from deepergnn.settings import Config
from deepergnn.tasks.architecture import build_network
from deepergnn.tasks.network import Network
from deepergnn.terminal import log
from deepergnn.training.checkpoint import load_tensors
from deepergnn.training.device import choose_device
from deepergnn.training.loop import seeded


class Run:
    """A trained model and its results.

    The methods take `data` as `train` does, or as a list of SMILES. Their `**options` are
    `batch_size` and the keywords that name and describe files, such as `edges` and `sheet`.
    """

    def __init__(self, path: str | Path, device: str = "auto") -> None:
        self._folder = RunFolder(path)
        self.path, self._device = self._folder.path, choose_device(device)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return self._folder.metrics()

    @property
    def config(self) -> dict[str, Any]:
        """The resolved settings, by name."""
        return self._config.values()

    @cached_property
    def _config(self) -> Config:
        return self._folder.config()

    @cached_property
    def _encoding(self) -> Encoding:
        return self._folder.encoding()

    def __repr__(self) -> str:
        scores = ", ".join(
            f"{key}={self.metrics.get(key)!r}" for key in ("metric", "valid", "test")
        )
        return f"Run({str(self.path)!r}, {scores})"

    @cached_property
    def model(self) -> Network:
        """The weights of the best validation epoch, in evaluation mode."""
        weights = load_tensors(self._folder.model_file)
        with reading(str(self._folder.model_file), "the model in config.toml"):
            with seeded(0, 0, self._device):
                network = build_network(self._encoding, self._config)
            network.load_state_dict(weights)
        return network.to(self._device).eval()

    @property
    def history(self) -> pl.DataFrame:
        """One row an epoch."""
        return self._folder.history()

    def predict(
        self, data: Any, *, top: int | None = None, node: Sequence[str] = (), **options: Any
    ) -> pl.DataFrame:
        """One row for each row of `data`, in its order.

        For a link model `data` holds pairs of nodes. With `top` it is a graph, and the result
        lists that many new links for each of its nodes, or for those in `node`.
        """
        return pl.concat(self._predictions(data, top, node, options))

    def predict_to(
        self,
        out: str | Path | None,
        data: Any,
        *,
        top: int | None = None,
        node: Sequence[str] = (),
        **options: Any,
    ) -> None:
        """`predict`, streamed to a CSV, TSV or Parquet file; or with None, to standard output."""
        _write(self._predictions(data, top, node, options), out, data, options)

    def embed(self, data: Any, **options: Any) -> pl.DataFrame:
        """The vector that the model's head sees, for each node or graph."""
        return pl.concat(self._embeddings(data, options))

    def embed_to(self, out: str | Path | None, data: Any, **options: Any) -> None:
        """`embed`, streamed as `predict_to` streams."""
        _write(self._embeddings(data, options), out, data, options)

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """`valid` and `test` scores on the run's own data; on other data, `test` is all rows."""
        predictor = self._predictor(options)
        return evaluate(self._folder, predictor, data, predictor.reading(_files(options)))

    def _predictor(self, options: dict[str, Any]) -> Predictor:
        trained_with = self._folder.manifest.get("rdkit_version")
        if self._config.descriptors and trained_with != rdkit_version:
            log.warning(
                "The run's descriptors came from RDKit %s, and those of %s may differ a little.",
                *(trained_with, rdkit_version),
            )
        size = options.get("batch_size")
        config = self._config if size is None else replace(self._config, batch_size=size)
        return Predictor(self.model, self._encoding, config, self._device)

    def _embeddings(self, data: Any, options: dict[str, Any]) -> Iterator[pl.DataFrame]:
        predictor = self._predictor(options)
        yield from predictor.embeddings(data, predictor.reading(_files(options)))

    def _predictions(
        self, data: Any, top: int | None, node: Sequence[str], options: dict[str, Any]
    ) -> Iterator[pl.DataFrame]:
        predictor = self._predictor(options)
        files = predictor.reading(_files(options))
        if top is not None and (self._config.task != "link" or top < 1):
            raise InputError("--top needs a link model, and a number of at least 1.")
        if node and top is None:
            raise InputError("--node chooses whose links --top lists; give --top too.")
        if self._config.task != "link":
            yield from predictor.predictions(data, files)
        elif top is not None:
            wanted = (node,) if isinstance(node, str) else tuple(map(str, node))
            yield from links.top_links(self.model, predictor.graph_of(data, files), top, wanted)
        else:
            if read_packaged(data, files, labelled=False):
                raise InputError("Give a table of pairs to score, or list new links with --top K.")
            if files.edges is None:
                graph = links.SavedGraph.load(self._folder, self._device)
            else:
                other = replace(files, edges=None, sheet=files.edge_sheet)
                graph = predictor.graph_of(files.edges, other)
            pairs = stream_table(data, files.sheet, files.decimal)
            yield from links.predict_pairs(self.model, graph, pairs, files)


def load(path: str | Path, device: str = "auto") -> Run:
    """The run in a folder that `train` wrote. Nothing in the folder is unpickled or run."""
    run = Run(path, device)
    _ = run.metrics, run._config, run._encoding  # A bad folder is reported now.
    return run


def report(*runs: Run | str | Path, out: str | Path | None = None) -> Path:
    """Write one run's page, by default into its folder; or a comparison, to `comparison.html`."""
    from deepergnn.runs.report.page import write_report  # Prediction need not load Matplotlib.

    if not runs:
        raise InputError("Give at least one run folder.")
    folders = [RunFolder(run.path if isinstance(run, Run) else run) for run in runs]
    path = Path(out or (folders[0].report_file if len(folders) == 1 else "comparison.html"))
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path} must end in .html.")
    write_report(folders, path)
    return path


def _files(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name != "batch_size"}


def _write(
    chunks: Iterator[pl.DataFrame], out: str | Path | None, data: Any, options: dict[str, Any]
) -> None:
    if out is not None:
        check_destination(out, [data, *options.values()])
    rows, unread = write_table(chunks, out)
    if unread:
        log.warning("%d of %d rows could not be read; pred_error says why.", unread, rows)
    if out is not None:
        log.info("Wrote %s rows to %s.", f"{rows:,}", out)

"""The files of a run folder. None is a pickle, and each is replaced atomically."""

import csv
import io
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout
from rdkit import __version__ as rdkit_version

from deepergnn.data.encoding import Encoding
from deepergnn.data.sources import reading
from deepergnn.errors import InputError
from deepergnn.files import PARTIAL, write_atomically
from deepergnn.runs.recipe import read_recipe
from deepergnn.settings import Config
from deepergnn.version import __version__

FORMAT_VERSION = 1


class RunFolder:
    """`manifest` is the last file written at the start, and `metrics` marks a finished run."""

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path).expanduser()
        self.manifest_file = path / "run.json"
        self.config_file = path / "config.toml"
        self.split_file = path / "split.safetensors"
        self.checkpoint_file = path / "checkpoint.safetensors"
        self.history_file = path / "history.csv"
        self.model_file = path / "model.safetensors"
        self.graph_file = path / "graph.safetensors"
        self.analysis_file = path / "analysis.json"
        self.metrics_file = path / "metrics.json"
        self.report_file = path / "report.html"
        self.tensorboard = path / "tensorboard"

    def _files(self) -> list[Path]:
        return [file for name, file in vars(self).items() if name.endswith("_file")]

    def check_free(self, overwrite: bool, resume: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file; a run needs a folder.")
        # A run that died before its manifest was written holds nothing worth keeping.
        harmless = (self.config_file, self.split_file) if resume else ()
        if not overwrite and any(f.exists() for f in self._files() if f not in harmless):
            raise InputError(
                f"{self.path} already holds a run. Go on with it with --resume, replace it with "
                "--overwrite, or choose another --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second command from training here. The system frees the lock of a dead one."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".training")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Another command is training in {self.path}. Wait for it, or choose another --out."
            ) from None
        except (OSError, NotImplementedError):
            pass  # A file system without locks can still hold a run.
        try:
            yield
        finally:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    def clear(self) -> None:
        """Remove a run's own files, and nothing else that the folder holds."""
        for file in (self.metrics_file, *self._files()):
            file.unlink(missing_ok=True)
        shutil.rmtree(self.tensorboard, ignore_errors=True)

    def remove_leftovers(self) -> None:
        for file in self._files():
            for scratch in self.path.glob(f".{file.name}.*{PARTIAL}"):
                scratch.unlink(missing_ok=True)

    def write_manifest(self, facts: dict[str, Any]) -> None:
        versions = {
            "format_version": FORMAT_VERSION,
            "deepergnn_version": __version__,
            "rdkit_version": rdkit_version,
        }
        write_json(self.manifest_file, versions | facts, indent=None)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        if not self.manifest_file.is_file():
            raise InputError(
                f"{self.path} is not a run folder: it has no {self.manifest_file.name}."
            )
        manifest = read_json(self.manifest_file)
        with reading(str(self.manifest_file), "a run's manifest"):
            if manifest["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has run format version {manifest['format_version']}, which is "
                    f"newer than the {FORMAT_VERSION} that deepergnn {__version__} reads. "
                    "Upgrade deepergnn."
                )
        return manifest

    def recipe(self) -> tuple[str | None, dict[str, Any]]:
        _ = self.manifest  # A newer format may have settings that this version does not know.
        return read_recipe(self.config_file)

    def config(self) -> Config:
        return Config.from_values(self.recipe()[1])

    def encoding(self) -> Encoding:
        with reading(str(self.manifest_file), "a run's manifest"):
            return Encoding.from_json(self.manifest["encoding"])

    def metrics(self) -> dict[str, Any]:
        _ = self.manifest
        if not self.metrics_file.exists():
            raise InputError(
                f"{self.path} has not finished training. Go on with: "
                f"deepergnn train --out {self.path} --resume"
            )
        return read_json(self.metrics_file)

    def history(self) -> pl.DataFrame:
        with reading(str(self.history_file), "a history"):
            return pl.read_csv(self.history_file.read_bytes(), infer_schema_length=None)

    def write_history(self, history: list[dict[str, float]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(history[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
        write_atomically(self.history_file, text.getvalue())


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    write_atomically(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    with reading(str(path), "JSON"):
        return dict(json.loads(path.read_bytes()))

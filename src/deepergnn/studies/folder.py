"""A study's folder: one run folder a cell, each with a `cell.json` that says what it is."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock, FileLock

from deepergnn.data.sources import reading
from deepergnn.errors import InputError, flag, quoted
from deepergnn.files import check_unused, write_atomically
from deepergnn.runs.folder import RunFolder, read_json, write_json
from deepergnn.runs.resume import MACHINE_SETTINGS
from deepergnn.studies.plan import REPEATS, Cell

_RECORD, _MARK = "cell.json", ".deepergnn-study"
_PLOTS = ("scores", "curves", "learned", "spectrum", "noise")
_OUTPUTS = ("summary.csv", "summary.md", "runs.csv", *(f"{plot}.png" for plot in _PLOTS))


class Stored(NamedTuple):
    """`state` is `started`, `finished` or `diverged`."""

    cell: Cell
    run: RunFolder
    state: str


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file; a study needs a folder.")

    def claim(self) -> None:
        """Marks the folder as a study's, whose tables and plots may be written again."""
        if not (self.path / _MARK).exists():
            check_unused(self.path, _OUTPUTS)
            write_atomically(self.path / _MARK, "")

    def run(self, cell: Cell) -> RunFolder:
        return RunFolder(self.path / "runs" / cell.name)

    def lock(self, cell: Cell) -> BaseFileLock:
        """The system frees it when its holder dies."""
        self.run(cell).path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.run(cell).path / ".lock")

    def mark(self, cell: Cell, state: str) -> None:
        write_json(self.run(cell).path / _RECORD, asdict(cell) | {"state": state})

    def has_ended(self, cell: Cell) -> bool:
        record = self.run(cell).path / _RECORD
        return record.exists() and _read(record).state != "started"

    def stored(self) -> list[Stored]:
        return [_read(record) for record in sorted(self.path.glob(f"runs/*/{_RECORD}"))]

    def check_agrees(self, cells: list[Cell]) -> None:
        """A row must not average runs that were asked for with different settings."""
        wanted = {frozenset(cell.row.items()): _essentials(cell) for cell in cells}
        # A cell that was refused before it began binds nobody.
        for cell in (each.cell for each in self.stored() if each.run.manifest_file.exists()):
            old = _essentials(cell)
            new = wanted.get(frozenset(cell.row.items()), old)
            for name in sorted(old.keys() | new.keys()):
                if old.get(name) != new.get(name):
                    before, now = (quoted(each.get(name, "the default")) for each in (old, new))
                    raise InputError(
                        f"{self.path} holds {cell.title} with "
                        f"{'the data' if name == 'data' else flag(name)} {before}, not {now}. "
                        "Repeat the earlier command, or choose another --out."
                    )


def _essentials(cell: Cell) -> dict[str, Any]:
    free = MACHINE_SETTINGS | set(REPEATS) & cell.labels.keys()
    return {"data": cell.data} | {k: v for k, v in cell.settings.items() if k not in free}


def _read(record: Path) -> Stored:
    saved = read_json(record)
    with reading(str(record), "a study's cell"):
        state = saved.pop("state")
        return Stored(Cell(**saved), RunFolder(record.parent), state)

"""A first run that needs no download, on activities that come with RDKit."""

from itertools import count
from pathlib import Path

import polars as pl
from rdkit import RDConfig

from deepergnn.data.tables.read import read_table
from deepergnn.errors import InputError
from deepergnn.files import write_atomically
from deepergnn.runs.folder import RunFolder
from deepergnn.runs.run import Run
from deepergnn.runs.train import train
from deepergnn.team import join_team


def demo_table() -> pl.DataFrame:
    """The 1,017 compounds of ChEMBL assay CHEMBL2321810, with their measured activities."""
    folder = Path(RDConfig.RDContribDir) / "FreeWilson" / "data"
    if not (folder / "CHEMBL2321810.smi").exists():
        raise InputError(f"This RDKit lacks the demo's data in {folder}; the one on PyPI has it.")
    molecules = read_table(folder / "CHEMBL2321810.smi").frame
    activities = read_table(folder / "CHEMBL2321810_act.csv").frame
    molecules.columns, activities.columns = ["smiles", "name"], ["name", "activity"]
    joined = molecules.join(activities, on="name", maintain_order="left")
    return joined.select("name", "smiles", "activity")


def run_demo(out: str | None, epochs: int) -> tuple[Run, Path]:
    """The run and the table it trained on. The default folder is the first free `runs/demo-N`."""
    table = join_team().by_leader(lambda: _write_table(out))
    return train(table, out=table.parent, target="activity", layers=14, epochs=epochs), table


def _write_table(out: str | None) -> Path:
    names = (Path("runs") / f"demo-{number}" for number in count(1))
    folder = RunFolder(out or next(name for name in names if not name.exists()))
    folder.check_free(overwrite=False, resume=False)
    table = folder.path / "CHEMBL2321810.csv"
    write_atomically(table, demo_table().write_csv())
    return table

"""A table of SMILES, or an SD file: one graph a row."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from deepergnn.data.arrays import offsets_of
from deepergnn.data.chemistry import parse
from deepergnn.data.dataset import Dataset, Features, Molecules
from deepergnn.data.featurising import featurise_all
from deepergnn.data.readers import roles
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.sdf import STRUCTURE
from deepergnn.data.tables.table import Table, name_key
from deepergnn.errors import InputError, listed, quoted
from deepergnn.nn.encoders import ATOM_FEATURE_SIZES, BOND_FEATURE_SIZES
from deepergnn.settings import Reading

_NAMES_A_MOLECULE = re.compile(
    r"(^|_)(c?id|\w*blid|name|title|num|number|no|idx|index|cas|compound|molecule|#)$"
)
_SAMPLE_ROWS = 30


def find_structures(table: Table, options: Reading) -> tuple[Table, str] | None:
    """The table with its header settled, and its column of molecules: by name, else by content."""
    if STRUCTURE in table.names:
        return table, STRUCTURE
    if name := table.choose(options.smiles, "--smiles", ["smiles"]):
        return table, name
    names = [name for name in table.names if "smiles" in name.casefold()]
    names = names or [name for name in table.names if _holds_smiles(table[name])]
    if len(names) > 1:
        raise InputError(f"{table.file} has SMILES in {listed(names)}. Choose one with --smiles.")
    if not names and len(table.names) == 1 and not len(table):  # One molecule, and no header.
        names = [name for name in table.names if parse(name, "smiles")[0]]
    if not names:
        return None
    position = table.names.index(names[0])
    if parse(names[0], "smiles")[0] is not None:
        table = table.without_header()
    return table, table.names[position]


def identifying_columns(table: Table, structures: str, options: Reading) -> list[str]:
    """The SMILES, and whatever looks like a name: text, or numbers under a heading such as `ID`."""
    chosen = table.find(options.id) if options.id else None
    others = {STRUCTURE, *table.repeated, table.find("split")}
    others |= {name for target in options.target for name in table.matching(target)}
    return [
        name
        for name in table.names
        if name not in others
        and not table.frame[name].dtype.is_nested()
        and (
            name in (structures, chosen)
            or _NAMES_A_MOLECULE.search(name_key(name))
            or (name == "column_2" and table.header_row is None)
            or not table[name].holds_numbers()
        )
    ]


def read_molecules(table: Table, structures: str, options: Reading, labelled: bool) -> Dataset:
    if not labelled:
        return molecule_graphs(table, structures, options, once=False)
    roles.check_named_columns([table], options)
    if options.id:
        table.require(options.id, "--id")
    features = table.select(options.feature, "--feature")
    split, time = roles.split_column(table, options), roles.time_column(table, options)
    taken = {structures, split, time, *features, *table.select(options.ignore, "--ignore")}
    candidates = [name for name in table.names if name not in taken]
    targets = table.select(options.target, "--target") or _obvious_targets(table, candidates)
    if both := set(targets) & {*features, structures}:
        raise InputError(f"{quoted(both.pop())} cannot be both a target and an input.")
    dataset = molecule_graphs(
        table, structures, replace(options, target=tuple(targets)), once=False
    )
    # Whatever else stands in a row without a molecule, such as a line of units, is not read.
    readable = np.where(dataset.readable(), np.arange(len(table)), -1)
    return replace(
        dataset,
        graph_features=roles.named_features(table, features, options).take(readable),
        labels=tuple(table[name].take(readable) for name in targets),
        candidates=tuple(candidates),
        splits=roles.own_splits(table[split].take(readable) if split else None, options),
        times=table[time].take(readable) if time else None,
    )


def molecule_graphs(
    table: Table, structures: str, options: Reading, *, once: bool, ids: list[str] | None = None
) -> Dataset:
    """The graphs, without labels. `once` marks a chunk of a stream that is only predicted."""
    from_sdf = structures == STRUCTURE
    molecules = featurise_all(
        table[structures].text().to_list(),
        "molblock" if from_sdf else "smiles",
        identify=from_sdf or not once,
        once=once,
    )
    problems, canonical, scaffolds = pl.DataFrame(
        molecules.texts, schema=dict.fromkeys("pcs", pl.String), orient="row"
    )
    node_counts, bond_counts = molecules.counts.T
    frame = table.frame.select(
        identifying_columns(table, structures, options) if ids is None else ids
    )
    if from_sdf and not table.find("smiles"):
        frame = frame.with_columns(smiles=canonical.replace("", None))
    features = table.select(options.feature, "a feature of this model")
    return Dataset(
        name=table.file,
        description=f"molecules in {'an SD file' if from_sdf else f'column {quoted(structures)}'}",
        task="graph",
        node_counts=node_counts,
        edges=molecules.bonds[:, :2].T + np.repeat(offsets_of(node_counts)[:-1], bond_counts),
        ids=frame,
        node_features=Features(codes=molecules.atoms, sizes=tuple(ATOM_FEATURE_SIZES)),
        edge_features=Features(codes=molecules.bonds[:, 2:], sizes=tuple(BOND_FEATURE_SIZES)),
        graph_features=roles.named_features(table, features, options),
        problems=problems.replace("", None),
        rows=table.rows,
        molecules=Molecules(canonical, scaffolds),
        smiles=canonical if from_sdf else table[structures].text(),
    )


def _holds_smiles(column: Column) -> bool:
    if column.values.dtype != pl.String:
        return False
    cells = column.values.drop_nulls().head(_SAMPLE_ROWS).to_list()
    valid = [cell for cell in cells if parse(cell, "smiles")[0] is not None]
    # Node ids and classes such as "B" or "CI" are valid SMILES too.
    return 2 * len(valid) > len(cells) and max(map(len, valid)) > 2


def _obvious_targets(table: Table, candidates: list[str]) -> list[str]:
    """The only column that does not name the molecule, or all of them if each has two classes."""
    rest = [name for name in candidates if not _NAMES_A_MOLECULE.search(name_key(name))]
    if len(rest) == 1 or all(table[name].categories.drop_nulls().n_unique() == 2 for name in rest):
        return rest
    usual = table.find(*roles.TARGET_NAMES)
    return [usual] if usual in rest else []

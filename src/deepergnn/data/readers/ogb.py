"""The Open Graph Benchmark's layouts: nodes, graphs and links, as text or binary."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from deepergnn.data.arrays import Array, offsets_of
from deepergnn.data.catalogue import OGB, ogb_name
from deepergnn.data.dataset import PARTS, Dataset, Features, Split, numbered
from deepergnn.data.limits import check_limit, check_memory
from deepergnn.data.readers import numeric
from deepergnn.data.sources import Source, reading
from deepergnn.data.tables.column import Column
from deepergnn.data.tables.delimited import Delimited
from deepergnn.data.text import open_text
from deepergnn.errors import InputError
from deepergnn.nn.encoders import ATOM_FEATURE_SIZES, BOND_FEATURE_SIZES

Members = dict[str, Source]

_MARKERS = ("raw/edge.csv.gz", "raw/edge.csv", "raw/num-node-list.csv.gz", "raw/data.npz")
_OPTIONAL = ("node-feat", "edge-feat", "node-label", "graph-label", "node_year", "node_species")


def ogb_roots(members: Members) -> list[str]:
    """The prefixes under which a data set lies."""
    roots = (path.removesuffix(m) for path in members for m in _MARKERS if path.endswith(m))
    return sorted(set(roots))


def read_ogb(members: Members, root: str, name: str, folder: str) -> Dataset:
    members = {path[len(root) :]: file for path, file in members.items() if path.startswith(root)}
    known = ogb_name(folder) or ogb_name(root.rstrip("/").rpartition("/")[2])
    arrays = _read_arrays(members, name)
    node_counts, edges = _structure(arrays, name)
    if known == "ogbl-collab":  # It lists a pair once a year, either way round.
        edges = np.sort(edges, axis=0)
    num_nodes = int(node_counts.sum())
    nodes, bonds = _features(arrays, num_nodes, edges.shape[1], name, known)
    dataset = Dataset(
        name=name,
        description=f"the OGB data set {known}" if known else "a data set in OGB's layout",
        task="link",
        node_counts=node_counts,
        edges=edges,
        ids=numbered("node", num_nodes),
        node_features=nodes,
        edge_features=bonds,
        metric=OGB[known].metric if known else None,
        target_type=OGB[known].target_type if known else None,
        published=True,
    )
    kinds = sorted({path.split("/")[0] for path in _under(members, "split/") if "/" in path})
    folders = [_under(members, f"split/{kind}/") for kind in kinds]
    dataset = replace(dataset, split_name=kinds[0] if kinds else "official")
    if "graph_label" in arrays:
        names, ids = _mapping(members, dataset.num_graphs)
        dataset = replace(
            dataset, task="graph", ids=ids, smiles=ids.get_column("smiles", default=None)
        )
    elif "node_label" in arrays:
        names, dataset = None, replace(dataset, task="node")
    else:
        return _with_held_out_links(dataset, folders[0]) if folders else dataset
    what, count = f"{name}: the {dataset.task} labels", dataset.num_examples
    labels = numeric.as_matrix(arrays[f"{dataset.task}_label"], count, what, gaps=True)
    years = arrays.get("node_year") if dataset.task == "node" else None
    if years is not None:
        years = numeric.as_matrix(years, count, f"{name}: node_year", gaps=True)[:, 0]
    return replace(
        dataset,
        labels=numeric.label_columns(labels, name, names),
        splits=tuple(read_split_folder(files, count, name) for files in folders if files),
        times=None if years is None else Column.of("year", years, name),
    )


def read_split_folder(files: Members, count: int, name: str) -> Split:
    """`train`, `valid` and `test` files of positions, or one `split_dict.pt`."""
    if "split_dict.pt" in files:
        saved = numeric.read_pt(files["split_dict.pt"])
        parts = [np.asarray(numeric.need(saved, part, name)) for part in PARTS]
    else:
        parts = [numeric.read_numbers(_csv(files, part, name), np.int64, width=1) for part in PARTS]
    return numeric.checked_split(parts, count, f"{name}: the split")


def as_molecules(nodes: Array | None, edges: Array | None) -> tuple[Features, Features] | None:
    """The features as codes, if they are OGB's atom and bond features."""
    if nodes is None or edges is None:
        return None
    edges = edges if len(edges) else np.zeros((0, len(BOND_FEATURE_SIZES)))
    atoms, bonds = _as_codes(nodes, ATOM_FEATURE_SIZES), _as_codes(edges, BOND_FEATURE_SIZES)
    return (atoms, bonds) if atoms and bonds else None


def _under(members: Members, prefix: str) -> Members:
    return {path[len(prefix) :]: file for path, file in members.items() if path.startswith(prefix)}


def _find_csv(members: Members, stem: str) -> Source | None:
    return members.get(f"{stem}.csv.gz") or members.get(f"{stem}.csv")


def _csv(members: Members, stem: str, name: str) -> Source:
    if source := _find_csv(members, stem):
        return source
    raise InputError(f"{name} lacks the file {stem}.csv.gz, which OGB's layout needs.")


def _read_arrays(members: Members, name: str) -> dict[str, Array]:
    """Either form, under the keys of the binary one."""
    if "raw/data.npz" in members:
        arrays = numeric.read_npz(members["raw/data.npz"])
        for level in ("node", "graph"):
            if source := members.get(f"raw/{level}-label.npz"):
                key = f"{level}_label"
                arrays[key] = numeric.need(numeric.read_npz(source), key, source.name)
        return arrays
    arrays = {}
    for unit in ("node", "edge"):
        source = _csv(members, f"raw/num-{unit}-list", name)
        counts = arrays[f"num_{unit}s_list"] = numeric.read_numbers(source, np.int64, width=1)[:, 0]
        check_limit(f"{unit}s", int(counts.sum(dtype=np.float64)), name)
    edges = _csv(members, "raw/edge", name)
    arrays["edge_index"] = numeric.read_numbers(edges, np.int32, unit="edges", width=2).T
    for stem in _OPTIONAL:
        # The published zip has `species`, which the ogb package renames.
        published = _find_csv(members, f"raw/{stem.removeprefix('node_')}")
        if source := _find_csv(members, f"raw/{stem}") or published:
            dtype = np.float32 if stem.endswith("feat") else np.float64
            arrays[stem.replace("-", "_")] = numeric.read_numbers(
                source, dtype, gaps="label" in stem
            )
    return arrays


def _structure(arrays: dict[str, Array], name: str) -> tuple[Array, Array]:
    counts = []
    for unit in ("nodes", "edges"):
        listed = np.ravel(numeric.need(arrays, f"num_{unit}_list", name))
        listed = numeric.check_indices(listed, 2**62, f"{name}: the numbers of {unit}", unit)
        check_limit(unit, int(listed.sum(dtype=np.float64)), name)
        counts.append(listed.astype(np.int64))
    node_counts, edge_counts = counts
    check_memory(64 * int(node_counts.sum()), f"The nodes of {name}")
    numeric.check_shape(edge_counts, (len(node_counts),), f"{name}: the list of edge counts")
    what = f"{name}: the edge list"
    edges = numeric.need(arrays, "edge_index", name)
    numeric.check_shape(edges.T, (int(edge_counts.sum()), 2), what)
    if len(node_counts) == 1:
        return node_counts, numeric.check_indices(edges.T, int(node_counts[0]), what, "nodes").T
    sizes = np.repeat(node_counts, edge_counts)[:, None]
    local = numeric.check_indices(edges.T, sizes, what, "nodes in that graph").T
    return node_counts, local + np.repeat(offsets_of(node_counts)[:-1], edge_counts)


def _features(
    arrays: dict[str, Array], num_nodes: int, num_edges: int, name: str, known: str | None
) -> tuple[Features, Features]:
    nodes, edges, species = (
        numeric.as_matrix(arrays[key], count, f"{name}: {key}") if key in arrays else None
        for key, count in (
            ("node_feat", num_nodes), ("edge_feat", num_edges), ("node_species", num_nodes)
        )
    )  # fmt: skip
    if molecules := as_molecules(nodes, edges):
        return molecules
    if known and "-mol" in known:
        raise InputError(f"{name}: the atom or bond features are missing or out of range.")
    columns = () if species is None else (Column.of("species", species[:, 0], name),)
    # ogbn-proteins is split by species, so training does not see them all.
    every = {c.name: c.categories.drop_nulls().unique().sort().to_list() for c in columns}
    return Features(columns, frozenset(every), nodes, vocabularies=every), Features(matrix=edges)


def _as_codes(matrix: Array, sizes: Any) -> Features | None:
    if matrix.shape[1] != len(sizes) or not ((matrix >= 0) & (matrix < np.array(sizes))).all():
        return None
    codes = matrix.astype(np.uint8)
    return Features(codes=codes, sizes=tuple(sizes)) if (codes == matrix).all() else None


def _mapping(members: Members, count: int) -> tuple[list[str] | None, pl.DataFrame]:
    """The targets' names and the SMILES, which molecule sets keep beside the graphs."""
    ids = numbered("graph", count)
    if source := _find_csv(members, "mapping/mol"):
        frame = pl.concat(table.frame for table in Delimited(open_text(source)).tables(None))
        if frame.height == count and "smiles" in frame.columns:
            names = [name for name in frame.columns if name not in ("smiles", "mol_id")]
            return names, ids.with_columns(frame["smiles"])
    return None, ids


def _with_held_out_links(dataset: Dataset, files: Members) -> Dataset:
    """The graph holds the training links; the split adds the others, and their non-edges."""
    saved = numeric.read_pt(files["split_dict.pt"]) if "split_dict.pt" in files else {}
    links, non_edges = [dataset.edges], {}
    for part in PARTS[1:]:
        what = f"{dataset.name}: the {part} links"
        if part not in saved and (source := files.get(f"{part}.npz")):
            saved[part] = numeric.read_npz(source)
        elif part not in saved:
            saved[part] = numeric.read_pt(numeric.need(files, f"{part}.pt", f"{what}' folder"))
        with reading(what, "pairs of nodes"):
            positive, negative = _pairs(saved[part], what)
        links.append(numeric.check_indices(positive, dataset.num_nodes, what, "nodes").T)
        negative = numeric.check_indices(negative, dataset.num_nodes, what, "nodes")
        non_edges[part] = np.moveaxis(negative, -1, 0)
    bounds = offsets_of(np.array([part.shape[1] for part in links]))
    return replace(
        dataset,
        edges=np.concatenate(links, axis=1),
        edge_features=Features(),
        splits=(Split(*(np.arange(bounds[i], bounds[i + 1]) for i in range(3))),),
        non_edges=non_edges,
    )


def _pairs(saved: dict[str, Array], what: str) -> tuple[Array, Array]:
    if "source_node" in saved:  # Each link has its own non-edges.
        sources, others = saved["source_node"], numeric.need(saved, "target_node_neg", what)
        positive = np.stack([sources, numeric.need(saved, "target_node", what)], axis=1)
        return positive, np.stack([np.broadcast_to(sources[:, None], others.shape), others], axis=2)
    positive, negative = (
        numeric.check_shape(numeric.need(saved, key, what), (None, 2), f"{what}' {key}")
        for key in ("edge", "edge_neg")
    )
    return positive, negative

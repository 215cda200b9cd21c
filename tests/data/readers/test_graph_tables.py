import json

import numpy as np
import polars as pl
import pytest

from deepergnn.errors import InputError
from tests import samples
from tests.samples import named_edges, prepared, read, write


@pytest.fixture
def graph(tmp_path):
    def reader(nodes, edges, **files):
        paths = {k: write(tmp_path / f"{k}.csv", v) for k, v in files.items() if "\n" in str(v)}
        edges = write(tmp_path / "edges.csv", edges)
        return read(write(tmp_path / "nodes.csv", nodes), edges=edges, **files | paths)

    return reader


@pytest.mark.parametrize(
    ("ids", "edges", "expected"),
    [
        (["ann", "bob", "cy"], "cy,ann", ("cy", "ann")),
        (["5", "1000000000000", "70"], "70,1000000000000", ("70", "1000000000000")),
        (["007", "7", "07"], "007,7", ("007", "7")),
        (["012", "5", "3"], "12.0,3.0", ("012", "3")),
        (["12", "100000", "3"], "1.2e+01,1e+05", ("12", "100000")),
        (["12.0", "5.0", "3.0"], "12,3", ("12.0", "3.0")),
        (["e\u0301", "b", "c"], "é,c", ("e\u0301", "c")),
        (
            ["9007199254740993", "9007199254740992", "1"],
            "9007199254740993,1",
            ("9007199254740993", "1"),
        ),
    ],
)
def test_ids_are_matched_and_kept_as_given(graph, ids, edges, expected):
    dataset = graph("id,x\n" + "".join(f"{i},1\n" for i in ids), f"source,target\n{edges}\n")
    assert named_edges(dataset) == [expected]
    assert dataset.ids["id"].to_list() == ids


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (
            "id,x\na,1\nb,2\n",
            "source,target\na,b\nb,z\n",
            r"edges\.csv.*row 3 \('z'\): no such node",
        ),
        (
            "id,x\na,1\nb,2\na,3\n",
            "source,target\na,b\n",
            r"nodes\.csv.*row 4 \('a'\).*already used",
        ),
        ("id,x\na,1\n,2\n", "source,target\na,a\n", "row 3: the cell is empty"),
        ("id,x\na,1\nb,2\n", "source,target\na,b\nb,\n", "row 3: the cell is empty"),
        ("id,x\n007,1\n07,2\n", "source,target\n7,07\n", r"row 2 \('7'\): no such node"),
        ("id,new\n70,0\n80,1\n", "from,to\n0,1\n", "match column 'new'.*--id 'new'"),
        ("id,x\n70,5\n80,5\n", "from,to\n0,1\n", "no such node"),
        ("name\na\nb\nc\nd\n", "from,to\n1,2\n", "--row-numbers"),
    ],
)
def test_ids_that_do_not_fit_name_the_row_or_the_flag(graph, nodes, edges, message):
    with pytest.raises(InputError, match=message):
        graph(nodes, edges)


def test_twitch_is_told_which_column_its_edges_mean(real_data):
    folder = real_data / "nodes/twitch_engb"
    with pytest.raises(InputError, match="--id 'new_id'"):
        read(folder / "ENGB_target.csv", edges=folder / "ENGB_edges.csv", target="mature")


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        ("a\nb\nc\n", "a,b\nb,c\n"),
        ("x,person\n1,a\n1,b\n2,c\n", "who,knows\na,b\nb,c\n"),
        ("ID,x\na,1\nb,2\nc,3\n", "w,Target,Source\n1,b,a\n2,c,b\n"),
        ("id,x\na,1\nb,2\nc,3\n", ",who,knows\n0,a,b\n1,b,c\n"),
        ("name\na\nb\nc\n", "n1,n2\n0,1\n1,2\n"),
        ("name\na\nb\nc\n", "1,2\n2,3\n"),
    ],
)
def test_columns_are_recognised_in_many_layouts(graph, nodes, edges):
    assert named_edges(graph(nodes, edges)) == [("a", "b"), ("b", "c")]


def test_a_node_table_may_have_no_ids(graph):
    dataset = graph("age,label\n31,u\n45,v\n52,u\n", "source,target\n0,1\n1,2\n")
    assert dataset.edges.T.tolist() == [[0, 1], [1, 2]]
    assert dataset.node_features.names() == ["age"]


def test_every_other_column_is_a_feature(graph):
    nodes = "id,b,split,label,a,note\nx,1,train,u,2,hi\ny,1,test,v,2,ho\n"
    dataset = graph(nodes, "source,target,kind\nx,y,k\n", ignore="note")
    assert dataset.node_features.names() == ["a", "b"]
    assert dataset.edge_features.names() == ["kind"]
    with pytest.raises(InputError, match=r"'nose' \(--ignore\)\. Did you mean 'note'"):
        graph(nodes, "source,target\nx,y\n", ignore="nose")


NODES, EDGES = "id\n10\n20\n30\n", "source,target\n10,20\n"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("id,y\n30,c\n10,a\n", {"y": ["a", None, "c"]}),
        ("30,2\n10,1\n20,1\n", {"label": ["1", "1", "2"]}),
        ("0,1\n1,1\n1,0\n", {"label_1": ["0", "1", "1"], "label_2": ["1", "1", "0"]}),
        ("y\na\nb\nc\n", {"y": ["a", "b", "c"]}),
        ("a\nb\na\n", {"label": ["a", "b", "a"]}),
        ("node,tag\n10,u\n10,v\n30,v\n", {"u": ["1", None, "0"], "v": ["1", None, "1"]}),
        ("10,1\n10,2\n30,2\n", {"label_1": ["1", None, "0"], "label_2": ["1", None, "1"]}),
    ],
)
def test_labels_come_as_rows_or_as_pairs(graph, labels, expected):
    found = graph(NODES, EDGES, labels=labels).labels
    assert {column.name: column.text().to_list() for column in found} == expected


def test_a_target_never_leaks_in_from_another_table(graph):
    table = "id,Y,x\n10,a,1\n20,b,2\n30,a,3\n"
    labels = "id,y\n10,a\n20,b\n"
    assert graph(table, EDGES, labels=labels).node_features.names() == ["x"]
    assert graph(NODES, EDGES, labels=labels, features=table).node_features.names() == ["x"]


def test_labels_of_the_wrong_length_are_refused(graph):
    with pytest.raises(InputError, match=r"has 2 rows and .* has 3 nodes"):
        graph(NODES, EDGES, labels="0.5\n1.5\n")


def test_features_come_as_rows_or_as_lists(graph, tmp_path):
    [keyed] = graph(NODES, EDGES, features="id,f\n30,3\n10,1\n20,2\n").node_features.columns
    [ordered] = graph(NODES, EDGES, features="1\n2\n3\n").node_features.columns
    assert keyed.numbers("").tolist() == ordered.numbers("").tolist() == [1, 2, 3]
    lists = write(tmp_path / "f.json.gz", json.dumps({"30": [10**12, 4], "10": [4]}))
    bags = graph(NODES, EDGES, features=lists).node_features.bags
    assert bags.to_list() == [["4"], [], ["1000000000000", "4"]]


def test_cora_as_tables_equals_cora_as_arrays(real_data):
    folder = real_data / "nodes"
    tables = prepared(folder / "cora/nodes.csv.gz", edges=folder / "cora/edges.csv")
    arrays = prepared(folder / "cora.npz")
    assert tables.tensors.nodes.numbers.equal(arrays.tensors.nodes.numbers)
    assert tables.tensors.edge_index.equal(arrays.tensors.edge_index)
    np.testing.assert_array_equal(tables.labels, arrays.labels)
    assert [part.tolist() for part in tables.split] == [part.tolist() for part in arrays.split]


def test_many_graphs_take_labels_from_either_table():
    nodes, edges = samples.rings_and_paths()
    shuffled = nodes.sample(fraction=1, shuffle=True, seed=0)
    labels = nodes.select("graph_id", "label").unique()
    for dataset in (
        read(shuffled, edges=edges),
        read(shuffled.drop("label"), edges=edges, labels=labels),
    ):
        assert (dataset.task, dataset.num_graphs, dataset.node_features.names()) == (
            "graph",
            40,
            [],
        )
        graphs = dataset.graphs_of_nodes()[dataset.edges]
        np.testing.assert_array_equal(*graphs)
        is_ring = np.bincount(graphs[0]) == dataset.node_counts
        assert dataset.labels[0].text().to_list() == np.where(is_ring, "ring", "path").tolist()


def test_labels_that_vary_inside_graphs_are_the_nodes():
    nodes, edges = samples.rings_and_paths()
    nodes = nodes.with_columns(label=pl.col("id") % 2)
    assert read(nodes, edges=edges).task == "node"
    with pytest.raises(InputError, match="differs from an earlier row of its graph"):
        read(nodes, edges=edges, task="graph")
    with pytest.raises(InputError, match="needs the column 'graph_id'"):
        read(nodes, edges=edges.drop("graph_id"))


@pytest.mark.parametrize(
    "written",
    [
        "source,target\n1,2\n2,1000000000000\n",
        "# A graph\n# From\tTo\n1\t2\n2\t1\n1000000000000\t2\n2\t1000000000000\n",
        "% sym\n1 2\n# halfway\n2.0 1000000000000\n2 2\n1 2\n",
    ],
)
def test_an_edge_list_gives_each_pair_once(tmp_path, written):
    dataset = read(write(tmp_path / "e.txt", written))
    assert (dataset.task, dataset.num_nodes) == ("link", 3)
    assert named_edges(dataset) == [("1", "2"), ("2", "1000000000000")]


def test_a_first_edge_between_names_is_not_a_header(tmp_path):
    assert read(write(tmp_path / "e.txt", "ann bob\nbob cy\n")).num_examples == 2


def test_an_edge_list_may_have_weights_and_times(tmp_path):
    dataset = read(
        write(tmp_path / "e.txt", "1 2 0.5 1082040999\n2 1 2.5 1082040961\n2 3 1 1082050000\n")
    )
    assert dataset.times.times().tolist() == [1082040961, 1082050000]
    assert [column.numbers("").tolist() for column in dataset.edge_features.columns] == [[2.5, 1]]


def test_a_node_table_alone_is_not_taken_for_edges():
    with pytest.raises(InputError, match="--edges"):
        read(pl.DataFrame({"id": [0, 1, 2], "target": [1, 0, 1]}))

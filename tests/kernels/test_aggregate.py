"""Each back end's aggregation in float32 against the reference in float64."""

from functools import partial

import pytest
import torch
from hypothesis import strategies as st

import deepergnn as dg
from tests.support import (
    assert_all_close,
    assert_matches_reference,
    channel_counts,
    given_for_each_backend,
    graphs,
    is_interpreted,
    on,
    on_grid,
    random_graph,
    seeds,
    with_gradients,
)

FORMS = ["none", "full", "dense", "table", "weight"]
# Moderate values take the direct kernels, and the rest the shifted ones.
NUMBERS = {
    "t": st.sampled_from([1.0, 0.1, -2.0, 0.0, 30.0, 1e4, -1e4]),
    "p": st.sampled_from([1.0, 2.0, -1.0, 0.5, 0.0, 1e-6, -1e-3, 0.3, 10.0, 50.0, -20.0, 1e3]),
}


def edge_inputs(form, edges, channels, with_bias):
    if form == "full":
        return {"edge_attr": on_grid(edges, channels)}
    if form == "dense":
        bias = {"edge_bias": on_grid(channels)} if with_bias else {}
        return {"edge_attr": on_grid(edges, 3), "edge_matrix": on_grid(3, channels), **bias}
    if form == "table":
        rows = torch.randint(6, (edges, 3), dtype=torch.int32)
        return {"edge_attr": rows, "edge_matrix": on_grid(6, channels)}
    return {"edge_weight": on_grid(edges)} if form == "weight" else {}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "aggr",
    [
        "sum",
        "mean",
        "max",
        "min",
        "softmax",
        "softmax_sg",
        "softmax_sum",
        "powermean",
        "powermean_sum",
    ],
)
@given_for_each_backend(edges=graphs(), channels=channel_counts, seed=seeds, data=st.data())
def test_output_and_gradients(aggr, form, edges, channels, seed, data, device):
    torch.manual_seed(seed)
    inputs = {"x": on_grid(edges.num_senders, channels)}
    inputs |= edge_inputs(form, edges.num_edges, channels, data.draw(st.booleans()))
    symbol = "t" if aggr.startswith("softmax") else "p" if aggr.startswith("power") else None
    if symbol:
        value = data.draw(NUMBERS[symbol])
        forms = [torch.tensor(value), value * (1 + on_grid(channels).abs() / 4), value]
        inputs[symbol] = data.draw(st.sampled_from(forms))
    if aggr.endswith("_sum"):
        inputs["y"] = data.draw(st.sampled_from([torch.tensor(0.4), 0.0, 1.0]))
    options = {
        "graph": dg.Graph(edges.edge_index, edges.size),
        "aggr": aggr,
        "relu": symbol == "p" or data.draw(st.booleans()),
        "add_self": edges.num_senders == edges.num_receivers and data.draw(st.booleans()),
        "eps": data.draw(st.sampled_from([1e-7, 0.0])),
    }
    assert_matches_reference(partial(on(device, dg.ops.aggregate), **options), inputs, 5e-5)


@pytest.mark.parametrize(("aggr", "number"), [("softmax", "t"), ("powermean", "p")])
@pytest.mark.parametrize("value", [0.0, 1e-3, 0.7, 3.0, 40.0, -40.0])
def test_continuous_inputs_on_a_graph_of_many_tasks(aggr, number, value, device):
    nodes = 100 if is_interpreted() else 2000
    graph = dg.Graph(random_graph(nodes, 6 * nodes), nodes)
    inputs = {"x": 2 * torch.randn(nodes, 45), number: torch.tensor([value])}
    assert_matches_reference(partial(on(device, dg.ops.aggregate), graph=graph, aggr=aggr), inputs)


def test_softmax_gradient_survives_a_large_own_row(device):
    """The direct kernel recovers its result by subtracting the node's own row."""
    graph = dg.Graph(torch.tensor([[0, 1], [2, 2]]), 3)
    inputs = {"x": torch.tensor([[0.3], [1.1], [3e6]])}
    options = {"graph": graph, "aggr": "softmax", "add_self": True}
    assert_matches_reference(partial(on(device, dg.ops.aggregate), **options), inputs, 1e-6)


@pytest.mark.parametrize("aggr", ["mean", "softmax", "powermean"])
def test_a_hub_of_a_million_edges_keeps_its_digits(aggr):
    graph = dg.Graph(torch.zeros(2, 10**6, dtype=torch.int32), 1)
    inputs = {"x": torch.full((1, 1), 0.1)}
    result = with_gradients(lambda x: dg.ops.aggregate(x, graph, aggr=aggr, p=2.0), inputs)
    expected = with_gradients(lambda x: x + 1e-7, inputs)
    for name, value in expected.items():
        torch.testing.assert_close(result[name], value, rtol=5e-5, atol=0)


def test_wide_edge_features_are_encoded_before_the_kernel():
    graph = dg.Graph(random_graph(), 30)
    inputs = {"x": on_grid(30, 5), "a": on_grid(120, 40), "w": on_grid(40, 5), "b": on_grid(5)}
    assert_all_close(
        with_gradients(
            lambda x, a, w, b: dg.ops.aggregate(
                x, graph, a, aggr="max", edge_matrix=w, edge_bias=b
            ),
            inputs,
        ),
        with_gradients(
            lambda x, a, w, b: dg.ops.aggregate(x, graph, a @ w + b, aggr="max"), inputs
        ),
    )


def test_results_do_not_depend_on_the_number_of_threads():
    graph = dg.Graph(random_graph(3000, 20_000), 3000)
    inputs = {
        "x": torch.randn(3000, 40),
        "t": torch.ones(1),
        **edge_inputs("dense", 20_000, 40, True),
    }
    results, threads = [], torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(
                with_gradients(
                    lambda **given: dg.ops.aggregate(graph=graph, aggr="softmax", **given), inputs
                )
            )
    finally:
        torch.set_num_threads(threads)
    assert_all_close(*results, tolerance=0)

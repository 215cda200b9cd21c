import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import deepergnn as dg
from deepergnn.nn.encoders import ATOM_FEATURE_SIZES, BOND_FEATURE_SIZES
from deepergnn.nn.learned import learned_values
from deepergnn.nn.linear import Linear
from deepergnn.nn.norms import make_norm
from deepergnn.ops.linear import linear
from tests.support import assert_all_close, random_graph, randomise, with_gradients


def wrapped_norm(name):
    return nn.Sequential(make_norm(name, 5) or nn.Identity(), nn.ReLU())


PER_GRAPH_MODELS = {
    "block": lambda norm: dg.nn.DeeperGCN(5, 6, 3, 2, norm=norm),
    "mlp": lambda norm: dg.nn.GENConv(5, 6, norm=norm),
    "reversible": lambda norm: dg.nn.DeeperGCN(
        5, 6, 2, 2, norm=norm, block="reversible", mlp_layers=2
    ),
    "virtual node": lambda norm: dg.nn.DeeperGCN(5, 6, 3, 2, norm=norm, virtual_node=True),
    "nested": lambda norm: dg.nn.DeepGCNLayer(
        dg.nn.GINConv(nn.Sequential(nn.Sequential(nn.Linear(5, 5), *wrapped_norm(norm)))),
        wrapped_norm(norm),
    ),
    "gin": lambda norm: dg.nn.GINModel(5, 6, 3, 2, norm=norm),
    "gcn": lambda norm: dg.nn.GCNModel(5, 6, 3, 2, norm=norm),
}


@pytest.mark.parametrize("norm", ["graph", "instance"])
@pytest.mark.parametrize("name", PER_GRAPH_MODELS)
def test_a_graph_does_not_depend_on_its_batch_mates(name, norm):
    model = randomise(PER_GRAPH_MODELS[name](norm))
    x, edge_index = torch.randn(30, 5), random_graph()
    both = torch.cat([x, 9 * torch.randn(30, 5)]), torch.cat([edge_index, 30 + random_graph()], 1)
    together = model(*both, batch=torch.arange(60) // 30)
    torch.testing.assert_close(together[:30], model(x, edge_index), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("norm", ["batch", "layer", "instance", "graph", "none"])
@pytest.mark.parametrize("name", PER_GRAPH_MODELS)
@pytest.mark.parametrize("batch", [[4, 0, 4, 2, 0], [0], []])
def test_odd_batches_without_edges_give_finite_gradients(name, norm, batch):
    model, batch = PER_GRAPH_MODELS[name](norm), torch.tensor(batch, dtype=torch.int64)
    inputs = {
        "x": torch.randn(len(batch), 5),
        "edge_index": torch.zeros(2, 0).long(),
        "batch": batch,
    }
    results = with_gradients(model, inputs, module=model)
    assert len(results["out"]) == len(batch)
    assert all(value.isfinite().all() for value in [*results.values(), *model.buffers()])


def test_a_norm_that_batch_cannot_reach_is_an_error():
    class Opaque(nn.ModuleList):
        def forward(self, x):
            return self[0](x)

    layer = dg.nn.DeepGCNLayer(norm=Opaque([dg.nn.GraphNorm(4)]))
    with pytest.raises(ValueError, match="Opaque holds a per-graph norm"):
        layer(torch.ones(3, 4), batch=torch.tensor([0, 0, 1]))


def test_batch_norm_on_a_lone_virtual_node_warns():
    with pytest.warns(UserWarning, match="use norm='layer'"):
        dg.nn.DeeperGCN(4, 4, 2, 2, virtual_node=True)(torch.ones(30, 4), random_graph())


def test_batch_norm_of_one_row_uses_and_keeps_its_running_statistics():
    norm = nn.BatchNorm1d(3)
    norm(torch.randn(9, 3))
    x, before = torch.randn(1, 3), copy.deepcopy(norm).eval()
    torch.testing.assert_close(dg.nn.DeepGCNLayer(None, norm, block="plain")(x), before(x))
    assert_all_close(norm.state_dict(), before.state_dict(), tolerance=0)


@pytest.mark.parametrize("block", ["res+", "res", "plain", "dense"])
def test_dropout_acts_in_training_only(block):
    layer, x = dg.nn.DeepGCNLayer(nn.Identity(), block=block, dropout=0.5), torch.ones(500, 40)
    dropped, kept = layer(x), layer.eval()(x)
    assert kept.unique().numel() == 1
    assert dropped.unique().numel() == 2
    assert dropped.mean().item() == pytest.approx(kept.mean().item(), rel=0.03)


def test_hooks_on_fused_modules_are_called():
    conv, calls = dg.nn.GENConv(4, 4), []
    layer = dg.nn.DeepGCNLayer(conv, nn.LayerNorm(4), nn.ReLU())
    inputs = torch.randn(30, 4), random_graph()
    expected = layer(*inputs)
    modules = [layer.norm, layer.act, conv.aggr_module, *conv.mlp, conv.mlp, conv]
    for module in modules:
        module.register_forward_hook(lambda module, *_: calls.append(module))
    torch.testing.assert_close(layer(*inputs, batch=torch.arange(30) // 10), expected)
    assert calls == modules


def test_concat_gives_the_node_and_its_neighbours_their_own_weights():
    conv = dg.nn.GENConv(4, 4, num_layers=1, update="concat")
    x, edge_index = torch.randn(30, 4), random_graph()
    own, others = conv.mlp[0].weight.split(4, dim=1)
    expected = x @ own.T + dg.ops.aggregate(x, edge_index, aggr="softmax") @ others.T
    torch.testing.assert_close(conv(x, edge_index), expected)


def test_a_list_of_aggregators_learns_each_number_for_each_channel():
    aggrs = ["softmax_sum", "powermean", "max"]
    learn = {"learn_t": True, "learn_p": True, "learn_y": True, "per_channel": True}
    conv = dg.nn.GENConv(4, 4, aggrs, t=2.0, p=3.0, num_layers=1, **learn)
    x, edge_index = torch.randn(30, 4), random_graph()
    joined = dg.ops.aggregate(x, edge_index, aggr=aggrs, t=2.0, p=3.0, y=0.5)
    out = conv(x, edge_index)
    torch.testing.assert_close(out, conv.mlp(x + conv.lin_aggr_out(joined)))
    out.sum().backward()
    softmax, power, _ = conv.aggr_module.aggrs
    assert [int(value.grad.count_nonzero()) for value in (softmax.t, power.p, softmax.y_logit)] == [
        4,
        4,
        1,
    ]
    assert learned_values(conv) == {"t": [2.0], "y": [0.5], "p": [3.0]}


def test_embeddings_sum_one_vector_a_column():
    encoder = dg.nn.AtomEncoder(33)
    codes = torch.stack([torch.randint(size, (50,)) for size in ATOM_FEATURE_SIZES], 1)

    def lookup():
        tables = encoder.weight.split(ATOM_FEATURE_SIZES)
        return sum(table[column] for table, column in zip(tables, codes.T, strict=True))

    ours = with_gradients(lambda: encoder(codes), {}, module=encoder)
    assert_all_close(ours, with_gradients(lookup, {}, module=encoder))
    codes[7, 1] = 5
    with pytest.raises(ValueError, match="feature 1 holds 5 in row 7, but has 5 categories"):
        encoder(codes)


def test_bonds_embedded_in_the_kernel_equal_bonds_embedded_first():
    fused = dg.nn.GENConv(6, 6, norm="layer", edge_categories=BOND_FEATURE_SIZES)
    plain, bonds = copy.deepcopy(fused), dg.nn.BondEncoder(6)
    bonds.load_state_dict(plain.lin_edge.state_dict())
    del plain.lin_edge
    x, edge_index, codes = torch.randn(30, 6), random_graph(), torch.randint(2, (120, 3))
    torch.testing.assert_close(fused(x, edge_index, codes), plain(x, edge_index, bonds(codes)))


def test_node_features_summed_from_edges():
    edge_index, inputs = random_graph(), {"edge_attr": torch.randn(120, 8)}
    graph = dg.Graph(edge_index, 31)
    assert_all_close(
        with_gradients(lambda edge_attr: dg.nn.sum_edge_features(graph, edge_attr), inputs),
        with_gradients(
            lambda edge_attr: torch.zeros(31, 8).index_add(0, edge_index[1], edge_attr), inputs
        ),
    )


@pytest.mark.parametrize("extras", [(), ("bias",), ("residual",), ("bias", "residual")])
def test_a_large_linear(extras):
    shapes = {"x": (33_000, 32), "weight": (5, 32), "bias": (5,), "residual": (33_000, 5)}
    inputs = {name: torch.randn(shapes[name]) for name in ("x", "weight", *extras)}
    assert_all_close(
        with_gradients(
            lambda x, weight, bias=None, residual=None: linear(x, weight, bias, residual), inputs
        ),
        with_gradients(
            lambda x, weight, bias=0, residual=0: x @ weight.T + bias + residual, inputs
        ),
    )


def test_the_link_predictor_is_a_symmetric_mlp():
    predictor, (first, second) = dg.nn.LinkPredictor(4, 8), torch.randn(2, 9, 4)
    one, two, three = (module for module in predictor.modules() if isinstance(module, Linear))
    expected = three(two(one(first * second).relu()).relu())[:, 0]
    torch.testing.assert_close(predictor(second, first), expected)


class Predictions(torch.utils.data.Dataset):
    def __init__(self, predict):
        self.predict = predict

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.predict().detach()


@pytest.mark.parametrize("make", [dg.nn.DeeperGCN, dg.nn.GINModel, dg.nn.GCNModel])
def test_inference_mode_copies_workers_and_threads(make):
    model = make(5, 32, 2, 2, norm="graph")
    x, edge_index, batch = torch.randn(900, 5), random_graph(900, 4000), torch.arange(900) // 30

    def predict(model=model):
        return model(x, edge_index, batch=batch)

    with torch.inference_mode():
        expected = predict()
        results = [model(x.clone(), edge_index.clone(), batch=batch.clone())]
    predict().sum().backward()  # on the graph that was sorted in inference mode
    results += [predict(copy.deepcopy(model)), predict(pickle.loads(pickle.dumps(model)))]
    if sys.platform != "win32":
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
        results += torch.utils.data.DataLoader(Predictions(predict), batch_size=None, **options)
    # After the fork: an ending thread holds a lock in MKL, which a child would inherit.
    with ThreadPoolExecutor(2) as pool:
        results += pool.map(lambda _: predict(), range(8))
    assert len(results) == 13
    for result in results:
        torch.testing.assert_close(result, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dg.nn.GENConv(4, 4, aggr="median"), "aggr must be one of"),
        (lambda: dg.nn.GENConv(4, 4, aggr="softmax_sg", learn_t=True), "no learned t"),
        (lambda: dg.nn.GENConv(4, 4, aggr="softmax_sum", y=1.0, learn_y=True), r"inside \(0, 1\)"),
        (lambda: dg.nn.GENConv(4, 4, norm="group"), "norm must be one of"),
        (lambda: dg.nn.GENConv(4, 4, update="mul"), "update must be"),
        (lambda: dg.nn.GENConv(4, 4, edge_dim=2, edge_categories=[2]), "not both"),
        (
            lambda: dg.nn.GENConv(4, 4)(torch.ones(30, 5), random_graph()),
            "5 channels, .* expects 4",
        ),
        (
            lambda: dg.nn.GENConv(3, 4)(torch.ones(30, 5), random_graph()),
            "5 channels, .* expects 3",
        ),
        (lambda: dg.nn.GENConv(4, 4)(torch.ones(30), random_graph()), r"\[nodes, channels\]"),
        (lambda: dg.nn.GENConv(4, 4)(torch.ones(30, 4), random_graph(), size=(9, 9)), "size is"),
        (
            lambda: dg.nn.GINEConv(nn.Identity())(torch.ones(30, 4), random_graph()),
            "needs edge_attr",
        ),
        (lambda: dg.nn.DeepGCNLayer(block="highway"), "block must be one of"),
        (lambda: dg.nn.DeeperGCN(4, 4, 0, 2), "num_layers must be at least 1"),
        (lambda: dg.nn.DeeperGCN(4, 5, 2, 2, block="reversible"), "even width"),
        (lambda: dg.nn.DeeperGCN(4, 4, 2, 2, dropout=2.0), "between 0 and 1"),
        (
            lambda: dg.nn.DeeperGCN(4, 4, 2, 2, edge_dim=3)(torch.ones(30, 4), random_graph()),
            "is None",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()

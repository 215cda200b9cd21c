import copy
import logging

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn

import deepergnn as dg
from tests.support import assert_all_close, random_graph, randomise, with_gradients


class Zoo(nn.Module):
    """Every layer that can be swapped, with each place where our defaults differ from PyG's."""

    def __init__(self):
        super().__init__()
        inner = nn.Sequential(nn.Linear(6, 6), pyg.GraphNorm(6), nn.ReLU())
        self.first = pyg.GCNConv(5, 6)
        self.convs = nn.ModuleList(
            [
                pyg.GENConv(6, 6, aggr="powermean", p=3.0, learn_p=True, norm="instance"),
                pyg.GENConv(6, 6, aggr=["softmax", "mean"], t=9.0, learn_t=True, msg_norm=True),
                pyg.GINConv(inner, train_eps=True),
            ]
        )
        self.with_edges = pyg.GINEConv(nn.Linear(6, 6), edge_dim=3)
        conv = pyg.GENConv(6, 6, learn_t=True, edge_dim=3, bias=True)
        self.block = pyg.DeepGCNLayer(conv, pyg.GraphNorm(6), torch.tanh)
        self.again = self.block
        self.norm = pyg.InstanceNorm(6, affine=True, track_running_stats=True)
        self.readout = pyg.PowerMeanAggregation(2.0, learn=True)

    def forward(self, x, edge_index, edge_attr, batch):
        x = self.first(x, edge_index)
        for conv in self.convs:
            x = x + conv(5 * x, edge_index)
        x = self.with_edges(x, edge_index, edge_attr)
        x = self.again(self.block(x, edge_index, edge_attr), edge_index, edge_attr=edge_attr)
        return self.readout(self.norm(x, batch), batch)


@pytest.mark.parametrize("training", [True, False])
def test_same_parameters_outputs_and_gradients(training, caplog):
    model = randomise(Zoo()).train(training)
    original, parameters = copy.deepcopy(model).double(), list(model.parameters())
    random_state = torch.get_rng_state()
    with caplog.at_level(logging.INFO, "deepergnn"):
        assert dg.accelerate(model) is model

    assert torch.equal(torch.get_rng_state(), random_state)
    assert [type(m) for m in model.modules() if "torch_geometric" in type(m).__module__] == []
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == list(original.state_dict())
    assert model.again is model.block
    assert all(module.training == training for module in model.modules())
    assert "3 GENConv" in caplog.text

    inputs = {"x": torch.randn(30, 5), "edge_attr": torch.randn(120, 3)}
    inputs |= {"edge_index": random_graph(), "batch": torch.arange(30) // 10}
    expected = with_gradients(original, inputs, torch.float64, original)
    assert_all_close(with_gradients(model, inputs, module=model), expected, 2e-4)


def test_a_layer_that_is_the_whole_model_is_returned_replaced():
    theirs = pyg.GENConv(4, 4)
    theirs.note = "kept"
    ours = dg.accelerate(theirs)
    assert type(ours) is dg.nn.GENConv
    assert ours.mlp[0].weight is theirs.mlp[0].weight
    assert ours.note == "kept"
    assert dg.accelerate(ours) is ours


@pytest.mark.parametrize("name", ["GIN", "GCN"])
def test_pygs_own_models(name):
    model = getattr(pyg, name)(5, 8, 3, 2, norm="graph_norm")
    inputs = torch.randn(30, 5), random_graph()
    batch = torch.arange(30) // 10
    expected = model(*inputs, batch=batch)
    dg.accelerate(model)
    assert type(model.convs[0]) is getattr(dg.nn, f"{name}Conv")
    torch.testing.assert_close(model(*inputs, batch=batch), expected, rtol=1e-4, atol=1e-4)


class Doubled(pyg.GENConv):
    def message(self, x_j, edge_attr):
        return 2 * super().message(x_j, edge_attr)


class ReadsBatch(nn.Module):
    def forward(self, x, **options):
        return x


def hooked(register):
    conv = pyg.GENConv(4, 4)
    getattr(conv, register)(lambda *_: None)
    return conv


def with_cache():
    conv = pyg.GCNConv(4, 4, cached=True)
    conv(torch.randn(30, 4), random_graph())
    return conv


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubled(4, 4), "subclass"),
        (lambda: pyg.GENConv(4, 4, aggr="median"), "no kernel for its aggregator, median"),
        (lambda: pyg.GENConv(4, 4, flow="target_to_source"), "flow"),
        (lambda: pyg.GENConv(-1, 4), "widths are not known"),
        (lambda: hooked("register_forward_hook"), "hooks"),
        (lambda: hooked("register_message_forward_hook"), "hooks"),
        (with_cache, "cached a graph"),
        (lambda: pyg.PowerMeanAggregation(2.0, clamp_min=None), "no lower clamp"),
        (lambda: pyg.DeepGCNLayer(ReadsBatch(), pyg.GraphNorm(4)), "takes batch"),
        (lambda: pyg.DeepGCNLayer(nn.Identity(), None, nn.ReLU(inplace=True)), "overwrites"),
    ],
)
def test_what_cannot_be_matched_is_left_and_logged(make, reason, caplog):
    layer = make()
    model = dg.accelerate(nn.ModuleDict({"odd": layer}))
    assert model["odd"] is layer
    assert any("left odd" in text and reason in text for text in caplog.messages)

import copy

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import functional

import deepergnn as dg
from deepergnn.nn.encoders import BOND_FEATURE_SIZES
from tests.support import assert_all_close, random_graph, randomise, with_gradients


def count_parameters(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())


def test_parameter_counts_are_the_leaderboards():
    assert count_parameters(dg.nn.DeeperGCN(128, 128, 28, 40, aggr="softmax_sg")) == 491_176
    assert count_parameters(dg.nn.DeeperGCN(100, 128, 14, 47, aggr="softmax_sg")) == 253_743
    atoms, bonds = dg.nn.AtomEncoder(256), {"edge_categories": BOND_FEATURE_SIZES}
    newer_atom_row = 256
    hiv = dg.nn.DeeperGCN(None, 256, 7, 1, learn_t=True, **bonds)
    assert count_parameters(atoms, hiv) == 531_976 + newer_atom_row
    pcba = dg.nn.DeeperGCN(None, 256, 14, 128, mlp_layers=2, virtual_node=True, **bonds)
    assert count_parameters(atoms, pcba) == 5_550_208 + newer_atom_row


@pytest.mark.parametrize("options", [{}, {"recompute": True}, {"block": "reversible"}], ids=str)
def test_a_shared_edge_encoder_is_composed_with_each_layers_own(options):
    options = {"edge_dim": 3, "shared_edge_encoder": True, "norm": "layer", **options}
    model = randomise(dg.nn.DeeperGCN(5, 8, 3, 2, **options))
    inputs = {"x": torch.randn(30, 5), "edge_index": random_graph()}
    inputs["edge_attr"] = torch.randn(120, 3)
    listed, widths = copy.deepcopy(model), []
    shared = {module.shared for module in listed.modules() if hasattr(module, "shared")}
    assert len(shared) == 1
    shared.pop().register_forward_hook(lambda module, given, out: widths.append(out.shape))
    composed, plain = (with_gradients(m, inputs, torch.float32, m) for m in (model, listed))
    assert widths[0] == (120, 8)
    assert_all_close(composed, plain, 2e-4)


def pyg_conv(conv):
    theirs = pyg.GENConv(conv.in_channels, 6, num_layers=1, bias=True)
    theirs.load_state_dict(conv.state_dict())
    return theirs


@pytest.mark.parametrize("block", ["res+", "res", "plain", "dense"])
def test_deepergcn_is_the_papers_stack(block):
    model = randomise(dg.nn.DeeperGCN(5, 6, 4, 2, block=block, norm="layer"))
    x, edge_index = torch.randn(30, 5), random_graph()
    h = model.encoder(x)
    for index, layer in enumerate(model.layers):
        conv, norm = pyg_conv(layer.conv), layer.norm
        if block == "res+":
            h = h + conv(norm(h).relu(), edge_index) if index else conv(h, edge_index)
            continue
        new = norm(conv(h, edge_index)).relu()
        h = (
            new
            if not index or block == "plain"
            else h + new
            if block == "res"
            else torch.cat([h, new], 1)
        )
    h = model.final_norm(h).relu() if block == "res+" else h
    torch.testing.assert_close(model(x, edge_index), model.head(h))


def test_the_virtual_node_speaks_before_each_later_convolution():
    options = {"norm": "layer", "virtual_node": True, "final_activation": False, "pool": "mean"}
    model = randomise(dg.nn.DeeperGCN(None, 6, 3, 2, **options))
    x, edge_index, batch = torch.randn(30, 6), random_graph(), torch.arange(30) % 3
    state = model.virtual_start.expand(3, 6)
    h = model.layers[0].conv(x + state[batch], edge_index)
    for layer in model.layers[1:]:
        active = layer.norm(h).relu()
        state = layer.exchange.mlp(state + pyg.global_add_pool(active, batch))
        h = h + layer.conv(active + state[batch], edge_index)
    expected = model.head(pyg.global_mean_pool(model.final_norm(h), batch))
    torch.testing.assert_close(model(x, edge_index, batch=batch), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("make", [dg.nn.GINModel, dg.nn.GCNModel])
def test_graphnorm_models_add_residuals_from_the_second_layer(make):
    model = randomise(make(5, 6, 3, 2, pool="sum", logit_dropout=0.5)).eval()
    x, edge_index, batch = torch.randn(30, 5), random_graph(), torch.arange(30) // 10
    h = x
    for index, layer in enumerate(model.layers):
        if make is dg.nn.GINModel:
            first, norm, _, second = layer.conv.nn
            summed = h.index_add(0, edge_index[1], h[edge_index[0]])
            new = second(norm(first(summed), batch).relu())
        else:
            new = layer.conv(h, edge_index)
        h = layer.norm(new, batch).relu() + (h if index else 0)
    expected = model.head(pyg.global_add_pool(h, batch))
    torch.testing.assert_close(model(x, edge_index, batch=batch), expected, rtol=1e-4, atol=1e-4)
    assert (model.train()(x, edge_index, batch=torch.arange(30)) == 0).any()


MODELS = {
    "res+": lambda: dg.nn.DeeperGCN(
        5, 34, 3, 2, learn_t=True, edge_dim=3, dropout=0.2, mlp_layers=2
    ),
    "dense": lambda: dg.nn.DeeperGCN(
        5, 6, 3, 2, block="dense", aggr="powermean_sum", learn_p=True, learn_y=True, edge_dim=3
    ),
    "virtual": lambda: dg.nn.DeeperGCN(
        5, 6, 3, 2, virtual_node=True, msg_norm=True, norm="layer", dropout=0.2, edge_dim=3
    ),
    "gin": lambda: dg.nn.GINModel(5, 6, 3, 2, learn_eps=True, dropout=0.2, edge_dim=3, pool="max"),
    "gcn": lambda: dg.nn.GCNModel(5, 6, 3, 2, norm="instance", edge_dim=3, pool="mean"),
}


@pytest.mark.parametrize("name", MODELS)
def test_whole_models_match_the_reference_and_repeat_bit_for_bit(name):
    model = randomise(MODELS[name]())
    inputs = {"x": torch.randn(300, 5), "edge_attr": torch.randn(900, 3)}
    inputs |= {"edge_index": random_graph(300, 900), "batch": torch.arange(300) // 30}

    def run(dtype):
        torch.manual_seed(3)
        own = copy.deepcopy(model).to(dtype)
        return with_gradients(own, inputs, dtype, own) | dict(own.named_buffers())

    assert_all_close(run(torch.float32), run(torch.float64), 2e-4)
    assert_all_close(run(torch.float32), run(torch.float32), tolerance=0)


def test_reset_parameters_redraws_everything():
    model = MODELS["virtual"]()
    snapshots = []
    for _ in range(2):
        randomise(model)
        torch.manual_seed(5)
        model.reset_parameters()
        snapshots.append(copy.deepcopy(model.state_dict()))
        torch.manual_seed(6)
    assert_all_close(*snapshots, tolerance=0)


@pytest.mark.parametrize("block", ["res+", "reversible"])
def test_a_model_learns_to_count_marked_neighbours(block):
    edge_index, x = random_graph(200, 600), torch.randint(2, (200, 1)).float()
    labels = torch.zeros(200).index_add(0, edge_index[1], x[edge_index[0], 0]).clamp(max=2).long()
    model = dg.nn.DeeperGCN(1, 16, 4, 3, block=block, aggr="softmax_sum", learn_y=True)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(80):
        optimiser.zero_grad()
        functional.cross_entropy(model(x, edge_index), labels).backward()
        optimiser.step()
    assert (model(x, edge_index).argmax(1) == labels).float().mean() > 0.95

"""Recomputation and reversible blocks: the same gradients from fewer kept activations."""

import copy

import pytest
import torch
from torch import nn

import deepergnn as dg
from tests.support import assert_all_close, random_graph, randomise, with_gradients

NODES, CHANNELS = 200, 16


@pytest.fixture
def inputs():
    features = {"x": torch.randn(NODES, CHANNELS), "edge_attr": torch.randn(4000, 3)}
    return features | {"edge_index": random_graph(NODES, 4000), "batch": torch.arange(NODES) // 20}


def model_of(layers=3, **options):
    defaults = {"dropout": 0.3, "edge_dim": 3, "learn_t": True}
    return dg.nn.DeeperGCN(CHANNELS, CHANNELS, layers, 2, **defaults | options)


def step(model, inputs):
    """Everything that a training step leaves behind, the generator's state included."""
    torch.manual_seed(7)
    results = with_gradients(model, inputs, module=model)
    return results | dict(model.named_buffers()) | {"next draw": torch.rand(1)}


@pytest.mark.parametrize("options", [{"mlp_layers": 2}, {"virtual_node": True}, {"block": "res"}])
def test_recomputation_changes_no_bit(options, inputs):
    stored, recomputed = randomise(model_of(**options)), model_of(recompute=True, **options)
    recomputed.load_state_dict(stored.state_dict())
    assert_all_close(step(recomputed, inputs), step(stored, inputs), tolerance=0)


@pytest.mark.parametrize("block", ["res+", "res"])
def test_a_checkpointed_block_with_edge_attr_by_keyword(block, inputs):
    conv = dg.nn.GENConv(CHANNELS, CHANNELS, edge_dim=3)
    stored = dg.nn.DeepGCNLayer(conv, nn.BatchNorm1d(CHANNELS), nn.ReLU(), block, dropout=0.3)
    recomputed = copy.deepcopy(stored)
    recomputed.ckpt_grad = True
    assert_all_close(step(recomputed, inputs), step(stored, inputs), tolerance=0)


def reversible_pair(layers=3, **options):
    model = model_of(layers, block="reversible", **options)
    stored = copy.deepcopy(model)
    stored.reversible.keep_activations = True
    return model, stored


@pytest.mark.parametrize(
    ("layers", "options"),
    [(3, {"mlp_layers": 2}), (3, {"norm": "graph", "aggr": "max"}), (112, {"norm": "layer"})],
)
def test_reversible_gradients_equal_stored_ones(layers, options, inputs):
    model, stored = reversible_pair(layers, **options)
    assert_all_close(step(model, inputs), step(stored, inputs), 1e-5)


def test_reversible_under_autocast_and_with_frozen_parameters(inputs):
    results = []
    for model in reversible_pair(norm="layer"):
        model.reversible.branches[1].requires_grad_(False)
        model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
        results.append(step(model, inputs))
    assert_all_close(*results, tolerance=0.05)


@pytest.mark.parametrize("mode", ["recompute", "reversible"])
def test_the_backward_pass_uses_the_weights_and_mode_of_the_forward_pass(mode, inputs):
    lean, stored = (
        reversible_pair(norm="layer")
        if mode == "reversible"
        else (model_of(recompute=True), model_of())
    )
    weights = dict(randomise(copy.deepcopy(stored)).named_parameters())

    def gradients(model):
        torch.manual_seed(7)
        loss = torch.func.functional_call(model, weights, (), inputs).square().sum()
        model.eval()
        return dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))

    assert_all_close(gradients(lean), gradients(stored), 1e-5)
    assert not any(module.training for module in lean.modules())


def kept_activations(model, inputs):
    """What autograd holds after the forward pass, in units of nodes × channels floats."""
    given = {
        tensor.untyped_storage().data_ptr() for tensor in [*model.parameters(), *inputs.values()]
    }
    kept = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        if tensor.is_floating_point() and storage.data_ptr() not in given:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        out = model(**inputs)
    assert out.requires_grad
    return sum(kept.values()) / (4 * NODES * CHANNELS)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 4), ({"recompute": True}, 1), ({"block": "reversible"}, 0)]
)
def test_activations_kept_for_each_layer(options, expected, inputs):
    shallow, deep = (kept_activations(model_of(layers, **options), inputs) for layers in (3, 13))
    assert (deep - shallow) / 10 == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("changed", ["edge_index", "edge_attr", "batch"])
def test_an_input_changed_before_its_replay_is_an_error(changed, inputs):
    conv = dg.nn.GENConv(CHANNELS, CHANNELS, edge_dim=3)
    out = dg.nn.DeepGCNLayer(conv, dg.nn.GraphNorm(CHANNELS), ckpt_grad=True)(**inputs)
    inputs[changed].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_parameters_hook_runs_once_in_a_reversible_stack(inputs):
    models = reversible_pair(norm="layer")
    for model in models:
        model.reversible.branches[0].conv.mlp[0].weight.register_hook(lambda grad: 2 * grad)
    assert_all_close(*(step(model, inputs) for model in models), 1e-5)

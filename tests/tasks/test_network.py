import numpy as np
import pytest
import torch
from torch_geometric.nn import APPNP

from deepergnn.data.batches import GraphBatches, whole
from deepergnn.data.features import Inputs
from deepergnn.runs.set_up import set_up
from deepergnn.settings import Config
from deepergnn.tasks.input_encoder import InputEncoder
from tests import samples


@pytest.mark.parametrize("precision", ["32", "bf16"])
@pytest.mark.parametrize(
    "settings",
    [
        {"layers": 1, "virtual_node": True},
        {"virtual_node": True, "recompute": True, "feature": "size", "pool": "max"},
        {"block": "reversible", "norm": "instance"},
        {"block": "dense", "norm": "graph", "aggr": ["max", "powermean_sum"], "learn_y": True},
        {"block": "res", "aggr": "sum", "learn_p": True, "learn_y": True, "norm": "none"},
        {"block": "plain", "msg_norm": True, "learn_msg_scale": True, "update": "concat"},
        {"aggr": "softmax_sg", "learn_msg_scale": True, "mlp_layers": 2, "norm": "layer"},
        {"conv": "gin", "learn_eps": True},
        {"conv": "gcn", "norm": "batch"},
    ],
    ids=str,
)
def test_a_batch_of_no_graphs_gives_every_parameter_a_zero_gradient(settings, precision):
    """A process with no share of a step relies on this, since the others wait for its gradients."""
    config = Config(target="active", device="cpu", precision=precision, **samples.TINY | settings)
    task, network = set_up(samples.molecules(), config)
    network(GraphBatches(task.data.tensors).of(np.zeros(0, int))).sum().backward()
    trained = {name: p.grad for name, p in network.named_parameters() if p.requires_grad}
    assert [name for name, grad in trained.items() if grad is None or grad.any()] == []


def test_smoothing_is_appnp_of_the_outputs():
    nodes, edges = samples.communities()

    def outputs(smoothing):
        config = Config(edges=edges, smoothing=smoothing, device="cpu", **samples.TINY)
        task, network = set_up(nodes, config)
        return network.eval()(whole(task.data.tensors)), task.data.tensors.edge_index.long()

    torch.testing.assert_close(outputs(4)[0], APPNP(4, 0.1)(*outputs(0)))


def test_input_dropout_spares_evaluation_and_keeps_the_mean():
    encoder = InputEncoder(1000, [], ["a", "b"], 1, dropout=0.5)
    inputs = Inputs(torch.ones(400, 1000), torch.zeros(400, 0), torch.tensor([[1, 2] * 20] * 400))
    exact, dropped = encoder.eval()(inputs), encoder.train()(inputs)
    assert exact.std() < 1e-6 < 0.1 < dropped.std()
    assert dropped.mean().item() == pytest.approx(exact.mean().item(), abs=0.1)

import numpy as np
import pytest

from deepergnn.data.batches import GraphBatches
from deepergnn.runs.set_up import set_up
from deepergnn.settings import Config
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

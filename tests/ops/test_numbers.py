"""Values that other tools get wrong, through the kernels (float32) and the reference (float64)."""

import math

import pytest
import torch

import deepergnn as dg
from deepergnn.ops.aggregation import AGGREGATORS
from deepergnn.ops.backends import is_asynchronous


@pytest.fixture(params=["numba", "triton", "reference"])
def dtype(request):
    """New tensors are made on the back end's device."""
    device = request.getfixturevalue("triton_device") if request.param == "triton" else "cpu"
    with torch.device(device):
        yield torch.float64 if request.param == "reference" else torch.float32


def column(values, dtype):
    return torch.tensor(values, dtype=dtype)[:, None].requires_grad_()


@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize(
    ("values", "p", "expected"),
    [
        ([1, 5, 9], 3, 6.580844),
        ([1, 5, 9], 50, 8.804406),
        ([150, 150, 150], 2, 150),
        ([0.01, 0.02, 0.03], 5, 0.02470345),
        ([1, 4, 16], 1e-6, 4.000003),
        ([1, 4, 16], 0, 4),
        ([1, 4, 16], -1, 16 / 7),
        ([1e-30, 3e-30], 4, 41**0.25 * 1e-30),
        ([1e30, 3e30], 4, 41**0.25 * 1e30),
        ([0, 3, 4], 2, 5 / math.sqrt(3)),
        ([0, 3, 4], 0, 0),
        ([0, 3, 4], -1, 0),
        ([0, 0], 2, 0),
    ],
)
def test_power_mean(values, p, expected, learn, dtype):
    x, module = column(values, dtype), dg.nn.PowerMeanAggregation(p, learn).to(dtype)
    out = module(x)
    # A logarithm near 69 has fewer digits after the point.
    tolerance = 5e-7 if 1e-3 < max(values) < 1e3 else 1e-5
    tolerance *= 4 if x.is_cuda else 1  # A GPU's exp and division are approximate.
    assert out.item() == pytest.approx(expected, rel=tolerance, abs=0)
    assert all(
        grad.isfinite().all() for grad in torch.autograd.grad(out, [x, *module.parameters()])
    )


def test_the_gradient_of_p_at_zero(dtype):
    module = dg.nn.PowerMeanAggregation(0.0, learn=True).to(dtype)
    module(column([1, 4, 16], dtype)).backward()
    variance_of_logs = 2 / 3 * math.log(4) ** 2
    assert module.p.grad.item() == pytest.approx(4 * variance_of_logs / 2, rel=1e-5)


def test_negative_input_to_the_power_mean(dtype):
    x = column([-2, 1, 4], dtype)
    if is_asynchronous(x.device):
        assert dg.nn.PowerMeanAggregation(2)(x).isnan().all()
    else:
        with pytest.raises(ValueError, match="negative inputs such as -2"):
            dg.nn.PowerMeanAggregation(2)(x)
    assert dg.nn.PowerMeanAggregation(1)(x).item() == pytest.approx(1)
    assert dg.nn.PowerMeanAggregation(2, clamp_min=0)(x).item() == pytest.approx(math.sqrt(17 / 3))


@pytest.mark.parametrize("aggr", AGGREGATORS)
def test_a_node_with_no_neighbours_gets_zero(aggr, dtype):
    x = column([2, 3], dtype)
    out = dg.ops.aggregate(x, torch.tensor([[0], [1]]), aggr=aggr, p=-1.0, y=-1.0)
    assert out.flatten().tolist() == [0, pytest.approx(2)]
    assert torch.autograd.grad(out.sum(), x)[0].flatten().tolist() == pytest.approx([1, 0])


@pytest.mark.parametrize(
    ("values", "t", "expected", "x_grad", "t_grad"),
    [
        ([1, 5, 9], 1e4, 9, [0, 0, 1], 0),
        ([1, 5, 9], -1e4, 1, [1, 0, 0], 0),
        ([1, 5, 9], 0, 5, [1 / 3] * 3, 32 / 3),
        ([0.7, 0.1, 0.7, 0.7], 1e8, 0.7, [1 / 3, 0, 1 / 3, 1 / 3], 0),
    ],
)
def test_softmax(values, t, expected, x_grad, t_grad, dtype):
    x, module = column(values, dtype), dg.nn.SoftmaxAggregation(t, learn=True).to(dtype)
    out = module(x)
    out.backward()
    assert out.item() == pytest.approx(expected, rel=1e-6)
    assert x.grad.flatten().tolist() == pytest.approx(x_grad, abs=1e-6)
    assert module.t.grad.item() == pytest.approx(t_grad, abs=1e-5)


@pytest.mark.parametrize("aggr", ["max", "min"])
def test_ties_share_the_gradient(aggr, dtype):
    x = column([0, 0, -1 if aggr == "max" else 1], dtype)
    dg.ops.pool(x, None, aggr).backward()
    assert x.grad.flatten().tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("values", "half"), [([0, 400, 800], True), ([10000, 10001, 10002], False)]
)
def test_graph_norm(values, half, dtype):
    x = column(values, torch.float16 if half else dtype)
    out = dg.nn.GraphNorm(1).to(x.dtype)(x)
    assert out.dtype == x.dtype
    assert out.flatten().tolist() == pytest.approx([-1.2247, 0, 1.2247], abs=5e-4 if half else 5e-5)


@pytest.mark.parametrize("extreme", [False, True])
@pytest.mark.parametrize("position", [0, 1, 2])
@pytest.mark.parametrize("aggr", AGGREGATORS)
def test_nan_reaches_just_the_outputs_that_depend_on_it(aggr, position, extreme, dtype):
    x = torch.rand(4, 2, dtype=dtype)
    x[position, 0] = torch.nan
    edge_index = torch.tensor([[0, 1, 2, 3], [0, 0, 0, 1]])
    numbers = {"t": 1e4, "p": 0.0} if extreme else {"p": 2.0}
    out = dg.ops.aggregate(x, edge_index, aggr=aggr, **numbers)
    assert out.isnan().nonzero().tolist() == [[0, 0]]


def test_nan_stays_in_its_graph_and_channel(dtype):
    x = torch.rand(4, 2, dtype=dtype)
    x[1, 0] = torch.nan
    out = dg.nn.DeepGCNLayer(None, dg.nn.GraphNorm(2), torch.nn.ReLU(), "plain")(
        x, batch=torch.tensor([0, 0, 1, 1])
    )
    assert out.isnan().nonzero().tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("values", "p", "upstream"), [([1e-7, 2e-7], -4, 1e-10), ([20, 25], 20, 1e-20)]
)
def test_small_gradients_survive_large_powers(values, p, upstream, dtype):
    x = column(values, dtype)
    out = dg.nn.PowerMeanAggregation(p)(x)
    (upstream * out).backward()
    expected = [upstream / 2 * (value / out.item()) ** (p - 1) for value in values]
    assert x.grad.flatten().tolist() == pytest.approx(expected, rel=1e-4, abs=0)

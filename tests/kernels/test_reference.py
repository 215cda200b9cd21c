"""The reference against the papers' formulas in 60-digit arithmetic."""

import mpmath
import pytest
import torch

import deepergnn as dg

VALUES = [0.02, 1.0, 1.25, 5.0]
STAR = dg.Graph(torch.tensor([[0, 1, 2, 3], [0, 0, 0, 0]]), (4, 1))


def softmax(t, *messages):
    weights = [mpmath.exp(t * message) for message in messages]
    return mpmath.fdot(weights, messages) / mpmath.fsum(weights)


def power_mean(p, *messages):
    return (mpmath.fsum(message**p for message in messages) / len(messages)) ** (1 / p)


@pytest.mark.parametrize("value", [0.0, 1e-9, -1e-4, 0.02, 0.5, 1.0, -3.0, 60.0, -500.0])
@pytest.mark.parametrize(
    ("aggr", "symbol", "formula"), [("softmax", "t", softmax), ("powermean", "p", power_mean)]
)
def test_value_and_two_derivatives(aggr, symbol, formula, value):
    def ours(point):
        options = {"aggr": aggr, symbol: point[0], "eps": 0.0}
        return dg.ops.aggregate(point[1:, None], STAR, **options).sum()

    point = torch.tensor([value, *VALUES], dtype=torch.float64)
    gradient = torch.autograd.functional.jacobian(ours, point)
    hessian = torch.autograd.functional.hessian(ours, point)
    with mpmath.workdps(60):
        exact = [mpmath.mpf(value or 1e-18), *map(mpmath.mpf, VALUES)]

        def derivative(*variables):
            orders = [variables.count(index) for index in range(5)]
            return pytest.approx(float(mpmath.diff(formula, exact, orders)), rel=1e-8, abs=1e-11)

        assert ours(point).item() == derivative()
        for index in range(5):
            assert gradient[index].item() == derivative(index)
            assert hessian[0, index].item() == derivative(0, index)
            assert hessian[2, index].item() == derivative(2, index)

import numpy as np
import pytest
import torch
from torch.nn import functional

from deepergnn.data.targets import Target
from deepergnn.tasks.loss import LabelLoss

TWO, THREE = Target("a", ("n", "y")), Target("b", ("u", "v", "w"))


def test_missing_labels_add_no_loss_and_no_gradient():
    outputs = torch.randn(3, 4, requires_grad=True)
    labels = np.array([[1, 2], [np.nan, 0], [0, np.nan]])
    loss, count = LabelLoss((TWO, THREE), labels)(outputs, np.arange(3))
    binary = functional.softplus(torch.stack([-outputs[0, 0], outputs[2, 0]])).sum()
    several = functional.cross_entropy(outputs[:2, 1:], torch.tensor([2, 0]), reduction="sum")
    torch.testing.assert_close(loss, (binary + several) / 4)
    loss.backward()
    assert count == 4
    assert not outputs.grad[1, 0]
    assert not outputs.grad[2, 1:].any()


def test_numbers_are_compared_on_the_training_scale():
    loss = LabelLoss((Target("y", mean=100.0, scale=10.0),), np.array([[120.0], [90.0]]))
    assert loss(torch.tensor([[2.0], [1.0]]), np.arange(2))[0] == pytest.approx(2)


def test_balanced_weights_give_each_class_the_same_pull():
    labels, rows = np.array([[0.0]] * 9 + [[1.0]] * 6), np.arange(10)
    bias = torch.zeros(1, requires_grad=True)
    loss, _ = LabelLoss((TWO,), labels, balanced_on=rows)(bias.expand(10, 1), rows)
    loss.backward()
    assert (loss.item(), bias.grad.item()) == pytest.approx((np.log(2), 0), abs=1e-6)

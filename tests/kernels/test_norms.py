"""Each back end's norms in float32 against the reference in float64, and that against PyTorch."""

import pytest
import torch
from hypothesis import strategies as st
from torch.nn import functional

from deepergnn.kernels.spec import MEAN, VARIANCE, Activation, NormOperands
from deepergnn.ops.groups import membership
from deepergnn.ops.normalisation import activate, layer_norm, normalise_groups
from tests.support import (
    assert_all_close,
    assert_matches_reference,
    batches,
    channel_counts,
    given_for_each_backend,
    on,
    seeds,
    with_gradients,
)

EPS = 1e-2  # keeps groups of two near-equal rows well conditioned


@st.composite
def activations(draw):
    dropout = draw(st.sampled_from([0.0, 0.3, 1.0]))
    return Activation(draw(st.booleans()), dropout, torch.tensor(draw(seeds)) if dropout else None)


def some_of(data, channels, *names):
    return {name: torch.randn(channels) for name in names if not data.draw(st.booleans())}


@pytest.mark.parametrize("grouping", ["graphs", "all rows", "fixed"])
@given_for_each_backend(
    batch=batches(), channels=channel_counts, activation=activations(), seed=seeds, data=st.data()
)
def test_group_norm(grouping, batch, channels, activation, seed, data, device):
    torch.manual_seed(seed)
    inputs = {
        "x": 3 + torch.randn(len(batch), channels),
        **some_of(data, channels, "weight", "bias"),
    }
    fixed = {}
    if grouping == "fixed":
        fixed = {"fixed_mean": torch.randn(channels), "fixed_variance": torch.rand(channels)}
    else:
        inputs |= some_of(data, channels, "mean_scale")

    def normalise(operands, batch, activation):
        groups = membership(batch, len(batch)) if grouping == "graphs" else None
        return normalise_groups(operands, groups, EPS, activation)

    def moments(statistics):
        return {"mean": statistics[:, MEAN], "variance": statistics[:, VARIANCE]}

    def run(**given):
        return on(device, normalise)(NormOperands(**given, **fixed), batch, activation)

    assert_matches_reference(lambda **given: run(**given)[0], inputs)
    x = inputs["x"]
    assert_all_close(moments(run(x=x)[1]), moments(run(x=x.double())[1]))


@given_for_each_backend(
    rows=st.sampled_from([9, 1, 0, 1500]),
    channels=channel_counts,
    activation=activations(),
    seed=seeds,
    data=st.data(),
)
def test_layer_norm(rows, channels, activation, seed, data, device):
    torch.manual_seed(seed)
    inputs = {"x": 3 + torch.randn(rows, channels), **some_of(data, channels, "weight", "bias")}
    norm = on(device, layer_norm)
    assert_matches_reference(
        lambda x, weight=None, bias=None: norm(x, weight, bias, EPS, activation), inputs, 1e-4
    )


def test_one_group_is_batch_norm():
    inputs = {"x": torch.randn(300, 9), "weight": torch.randn(9), "bias": torch.randn(9)}
    assert_all_close(
        with_gradients(
            lambda **given: normalise_groups(NormOperands(**given), None, 1e-5, Activation(True))[
                0
            ],
            inputs,
        ),
        with_gradients(
            lambda x, **given: functional.batch_norm(x, None, None, **given, training=True).relu(),
            inputs,
        ),
    )


def test_a_far_mean_and_a_stray_first_row_cost_no_digits(device):
    x = 1e4 + torch.randn(5000, 3)
    x[0, 0] = 0.0
    assert_matches_reference(
        lambda x: on(device, normalise_groups)(NormOperands(x), None, 1e-5, Activation())[0],
        {"x": x},
    )


def test_dropout_is_unbiased_and_uncorrelated():
    ones = torch.ones(2000, 128)
    first, second = (activate(ones, Activation(False, 0.25, torch.tensor(seed))) for seed in (6, 7))
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (first.mean(0) - 1).abs().max() < 0.06
    assert (first.mean(1) - 1).abs().max() < 0.25
    between_channels = torch.corrcoef(first.T) - torch.eye(128)
    assert between_channels.abs().max() < 0.11
    for a, b in ((first, second), (first[1:], first[:-1])):
        assert torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1].abs() < 0.01

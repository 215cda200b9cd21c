"""What a back end is asked to compute. Arguments are checked before they get here."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Reduction = Literal["sum", "max", "min", "softmax", "softmax_sg", "powermean"]
EdgeForm = Literal["none", "full", "dense", "table", "weight"]


class AggregationSpec(NamedTuple):
    """out[v] = scale[v] · reduce(clamp(z, low, high) + eps over the edges u → v) + x[v].

    Attributes:
        reduction: A node with no incoming edge reduces to 0.
        edge_form: How z is made from x[u] and the edge's features e:
            `none`, x[u]; `full`, x[u] + e; `weight`, x[u] · e;
            `dense`, x[u] + e · edge_matrix, whose extra last row, if any, is a bias;
            `table`, x[u] + the rows of edge_matrix that e lists.
        low: 0 makes the clamp a ReLU. No gradient passes at `low` itself.
        add_self: Whether x[v] is added.
    """

    reduction: Reduction
    edge_form: EdgeForm = "none"
    low: float = -math.inf
    high: float = math.inf
    eps: float = 0.0
    add_self: bool = False


class Operands(NamedTuple):
    """The tensors of an aggregation.

    Attributes:
        x: `[senders, channels]`.
        edge_features: `[edges, columns]`, in the order of `edge_index`.
        edge_matrix: `[rows, channels]`.
        parameter: `[channels]` or `[1]`, softmax's t or the power mean's p.
        scale: `[receivers]`.
    """

    x: Tensor
    edge_features: Tensor | None = None
    edge_matrix: Tensor | None = None
    parameter: Tensor | None = None
    scale: Tensor | None = None


class Aggregated(NamedTuple):
    """The result of a fused aggregation, with what its backward pass needs.

    Attributes:
        out: `[receivers, channels]`.
        kept: `[receivers, KEPT_PER_NODE[reduction], channels]`, as the back end defines it.
        fell_back: `[1]`; 1 if the back end's quick method was unsafe and it used the other.
    """

    out: Tensor
    kept: Tensor
    fell_back: Tensor


# Finite stand-ins for ln 0 and p = 0, which make the power mean's limits come out of the ordinary
# formulas. A message below the smallest normal float32 counts as zero.
LOG_OF_ZERO, SMALLEST_P, SMALLEST_NORMAL = -1e15, 1e-20, 1.2e-38


class Activation(NamedTuple):
    """What follows a norm: an optional ReLU, then dropout.

    The mask is a hash of the seed (an integer scalar), the row and the channel, so it is never
    stored and is the same on every back end.
    """

    relu: bool = False
    dropout: float = 0.0
    seed: Tensor | None = None

    @property
    def threshold(self) -> int:
        """An element is dropped if its draw is below this."""
        return round(self.dropout * (1 << DRAW_BITS))

    @property
    def survivor_scale(self) -> float:
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0


# The hash's odd multipliers; the last two are those of Chris Wellons's "lowbias32".
CHANNEL_STRIDE, FIRST_MIX, SECOND_MIX = 0x9E3779B1, 0x7FEB352D, 0x846CA68B
DRAW_BITS = 24


class NormOperands(NamedTuple):
    """weight · s / √(mean(s²) + eps) + bias, with s = x − mean_scale · mean(x), in each group.

    Attributes:
        x: `[rows, channels]`. The others are `[channels]`.
        weight: 1 if absent.
        bias: 0 if absent.
        mean_scale: GraphNorm's α; 1 if absent.
        fixed_mean: Given with `fixed_variance`, it replaces the statistics of x.
    """

    x: Tensor
    weight: Tensor | None = None
    bias: Tensor | None = None
    mean_scale: Tensor | None = None
    fixed_mean: Tensor | None = None
    fixed_variance: Tensor | None = None


# A group norm also returns `[groups, STATISTICS, channels]`: the mean and the biased variance of x,
# and the terms of ((x − pivot) − shift) · inverse_std. The pivot is a row of the group:
# subtracting it first keeps the digits that a rounded mean would lose.
STATISTICS = 5
MEAN, VARIANCE, PIVOT, SHIFT, INVERSE_STD = range(STATISTICS)
# What its backward pass holds for each group: three gradients, and two terms of that of x.
GROUP_GRADS = 5
WEIGHT_GRAD, BIAS_GRAD, MEAN_SCALE_GRAD, SLOPE, OFFSET = range(GROUP_GRADS)


def fixed_statistics(mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    terms = [mean, variance, mean, torch.zeros_like(mean), (variance + eps).rsqrt()]
    return torch.stack(terms)[None]


class Members(NamedTuple):
    """Group `g` is the rows `rows[offsets[g]:offsets[g + 1]]`. Every row is in one group."""

    offsets: Tensor
    rows: Tensor

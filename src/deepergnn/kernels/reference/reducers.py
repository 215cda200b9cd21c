"""The aggregators of DeeperGCN (Li et al. 2020), on an explicit tensor of messages."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Below this size a Taylor series of `_TERMS` terms replaces a quotient that would cancel.
_SERIES_BELOW, _TERMS = 0.1, 16


class Inbox(NamedTuple):
    """`receivers` is `[edges]`, the receiver of each message; `degrees` is `[receivers, 1]`."""

    receivers: Tensor
    degrees: Tensor

    def sum(self, values: Tensor) -> Tensor:
        blank = values.new_zeros(self.degrees.shape[0], values.shape[1])
        return blank.index_add(0, self.receivers, values)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.degrees.clamp(min=1)

    def peak(self, values: Tensor, direction: Tensor | float) -> Tensor:
        """Each receiver's largest value, or smallest where `direction` is negative. A constant."""
        sign = 1 - 2 * (torch.as_tensor(direction, device=values.device) < 0).to(values.dtype)
        blank = values.new_zeros(self.degrees.shape[0], values.shape[1])
        index = self.receivers[:, None].expand_as(values)
        signed = sign * values.detach()
        return sign * blank.scatter_reduce(0, index, signed, "amax", include_self=False)


def extreme(messages: Tensor, inbox: Inbox, sign: float) -> Tensor:
    """Max or min. Ties share the gradient evenly."""
    peak = inbox.peak(messages, sign)
    tied = (messages == peak[inbox.receivers]).to(messages.dtype)
    nothing = torch.where(messages.isinf(), 0, messages - messages.detach())
    return peak + inbox.sum(tied * nothing) / inbox.sum(tied).clamp(min=1)


def softmax(messages: Tensor, inbox: Inbox, t: Tensor, through_weights: bool) -> Tensor:
    """Proposition 4: Σ m·exp(t·m) / Σ exp(t·m)."""
    peak = inbox.peak(messages, t)
    from_peak = messages - peak[inbox.receivers]
    weights = (t * from_peak).exp()
    weights = weights if through_weights else weights.detach()
    # The peak's own weight is 1, so the clamp acts only on a node with no neighbours.
    return peak + inbox.sum(weights * from_peak) / inbox.sum(weights).clamp(min=0.5)


def _over_x(function: Callable[[Tensor], Tensor], taylor: Sequence[float], x: Tensor) -> Tensor:
    """function(x) / x, with the right value and derivatives at x = 0."""
    small = x.abs() < _SERIES_BELOW
    near, far = torch.where(small, x, 0), torch.where(small, 1, x)
    series = torch.zeros_like(x)
    for coefficient in reversed(taylor):
        series = series * near + coefficient
    return torch.where(small, series, function(far) / far)


_EXPM1 = [1 / math.factorial(power + 1) for power in range(_TERMS)]
_LOG1P = [(-1) ** power / (power + 1) for power in range(_TERMS)]


def power_mean(messages: Tensor, inbox: Inbox, p: Tensor) -> Tensor:
    """Proposition 5: (Σ mᵖ / n)^(1/p), which is the geometric mean at p = 0.

    It is computed as exp(peak + ln(mean(exp(p·d))) / p), with d = ln m − peak.
    """
    zero = messages == 0
    logs = torch.where(zero, 1, messages).log()
    peak = inbox.peak(torch.where(zero, -math.inf, logs), p).nan_to_num(math.nan, math.inf, 0)
    d = torch.where(zero, 0, logs - peak[inbox.receivers])
    zeros = inbox.mean(zero.to(messages.dtype))
    vanishes = (inbox.degrees == 0) | (zeros == 1) | ((zeros > 0) & (p <= 0))
    d = torch.where(vanishes[inbox.receivers] & ~d.isnan(), 0, d)

    mean = inbox.mean(torch.where(zero, 0, (p * d).exp()))
    spread_out = ~vanishes & ((mean < 0.5) | (zeros > 0))
    divisor = torch.where(spread_out, p, 1)
    far = torch.where(spread_out, mean, 1).log() / divisor
    # Otherwise the mean is near 1, and mean − 1 = p·slope carries the digits.
    slope = torch.where(spread_out, 0, inbox.mean(d * _over_x(torch.expm1, _EXPM1, p * d)))
    near = slope * _over_x(torch.log1p, _LOG1P, p * slope)
    return torch.where(vanishes, 0, peak).add(far + near).exp() * ~vanishes

"""FLAG (Kong et al. 2020): each step also trains against a worsening shift of the node inputs."""

from functools import partial

import torch
from torch import Tensor

from deepergnn.tasks.base import NetworkCall


def adversarial_passes(model: NetworkCall, passes: int, size: float) -> list[NetworkCall]:
    """The models to run one batch through in turn, each followed by its backward pass.

    The shift starts uniform in ±`size`, and then climbs the sign of its gradient by `size` a pass.
    """
    if not passes:
        return [model]
    shifts: list[Tensor] = []

    def perturb(x: Tensor) -> Tensor:
        if shifts and (last := shifts.pop()).grad is not None:
            shift = last.detach() + size * last.grad.sign()
        else:
            shift = torch.empty_like(x).uniform_(-size, size)
        shifts.append(shift.requires_grad_())
        return x + shift

    return [partial(model, perturb=perturb)] * passes

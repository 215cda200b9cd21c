"""A convolution with its norm, activation, dropout and skip connection."""

from typing import Any

import torch
from torch import Tensor, nn

from deepergnn.nn.fusion import Layer, norm_act_dropout
from deepergnn.nn.gen_conv import GENConv
from deepergnn.nn.modules import batch_keyword, is_exactly, reset_children
from deepergnn.nn.replay import recomputed
from deepergnn.ops.groups import GraphOfRow
from deepergnn.ops.normalisation import check_dropout

BLOCKS = ("res+", "res", "dense", "plain")


class DeepGCNLayer(nn.Module):
    """One block of a deep graph network.

    | `block` | Order |
    |---|---|
    | `res+` | norm, act, dropout, conv, add the input |
    | `res` | conv, norm, act, add the input, dropout |
    | `dense` | conv, norm, act, concatenate with the input, dropout |
    | `plain` | conv, norm, act, dropout |

    Args:
        ckpt_grad: Keep only the input, and run the block again in the backward pass.
    """

    def __init__(
        self,
        conv: Layer | None = None,
        norm: Layer | None = None,
        act: Layer | None = None,
        block: str = "res+",
        dropout: float = 0.0,
        ckpt_grad: bool = False,
    ) -> None:
        super().__init__()
        if block.lower() not in BLOCKS:
            raise ValueError(f"block must be one of {', '.join(BLOCKS)}, not {block!r}")
        check_dropout(dropout)
        self.conv, self.norm, self.act = conv, norm, act
        self.block, self.dropout, self.ckpt_grad = block.lower(), dropout, ckpt_grad

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, x: Tensor, *args: Any, batch: GraphOfRow = None, **kwargs: Any) -> Tensor:
        """`batch` goes to the norm and the convolution if they take it; the rest to the latter."""
        if self.ckpt_grad:
            return recomputed(self, self._run, x, batch, *args, **kwargs)  # type: ignore[no-any-return]
        return self._run(x, batch, *args, **kwargs)

    def _run(self, x: Tensor, batch: GraphOfRow, /, *args: Any, **kwargs: Any) -> Tensor:
        return self._after(x, self._before(x, batch), batch, *args, **kwargs)

    def _before(self, x: Tensor, batch: GraphOfRow) -> Tensor:
        """What the convolution is given."""
        if self.block != "res+":
            return x
        return norm_act_dropout(self.norm, self.act, self.dropout * self.training, x, batch)

    def _after(
        self, x: Tensor, h: Tensor, batch: GraphOfRow, /, *args: Any, **kwargs: Any
    ) -> Tensor:
        if self.conv is not None:
            kwargs.update(batch_keyword(self.conv, batch))
            if self.block == "res+" and is_exactly(self.conv, GENConv):
                return self.conv(h, *args, **kwargs, _residual=x)
            h = self.conv(h, *args, **kwargs)
        dropout = self.dropout * self.training
        if self.block == "res+":
            return x + h
        if self.block == "plain":
            return norm_act_dropout(self.norm, self.act, dropout, h, batch)
        h = norm_act_dropout(self.norm, self.act, 0.0, h, batch)
        joined = x + h if self.block == "res" else torch.cat([x, h], dim=-1)
        return norm_act_dropout(None, None, dropout, joined, batch)

    def extra_repr(self) -> str:
        return f"block={self.block}, dropout={self.dropout}"

"""What a run's model offers, whether it is one network or several."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deepergnn.data.batches import Batch


class Pairs(NamedTuple):
    """`ends` is `[2, pairs]`. `features` is there if the network `takes_pair_features`."""

    ends: Tensor
    features: Tensor | None


class Network(nn.Module, ABC):
    """Called on a `Batch`, it gives one row of outputs a node or a graph."""

    width: int
    takes_pair_features: bool

    @property
    @abstractmethod
    def members(self) -> Sequence["Network"]:
        """The networks that are trained apart from each other."""

    @abstractmethod
    def embed(self, batch: Batch) -> Tensor:
        """What the head sees, `width` wide: one row a node, or for a graph task one a graph."""

    @abstractmethod
    def score_links(self, states: Tensor, pairs: Pairs) -> Tensor:
        """`[members, pairs]` logits, from what `embed` gave."""

    def outputs_by_member(self, batch: Batch) -> Tensor:
        """`[rows, members × outputs]`."""
        return torch.cat([member(batch) for member in self.members], dim=1)


class Ensemble(Network):
    """The mean of its members' outputs, which for classes are logits."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.ensemble: Any = nn.ModuleList(members)
        self.width = sum(member.width for member in members)
        self.takes_pair_features = members[0].takes_pair_features

    @property
    def members(self) -> Sequence[Network]:
        return list(self.ensemble)

    def embed(self, batch: Batch) -> Tensor:
        return torch.cat([member.embed(batch) for member in self.members], dim=1)

    def score_links(self, states: Tensor, pairs: Pairs) -> Tensor:
        shares = zip(self.members, states.chunk(len(self.ensemble), dim=1), strict=True)
        return torch.cat([member.score_links(own, pairs) for member, own in shares])

    def forward(self, batch: Batch) -> Tensor:
        return torch.stack([member(batch) for member in self.members]).mean(0)

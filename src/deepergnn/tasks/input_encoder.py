"""From a node's or a graph's `Inputs` to channels."""

import torch
from torch import Tensor, nn

from deepergnn.data.features import UNKNOWN, Inputs
from deepergnn.nn.encoders import CategoricalEmbedding
from deepergnn.nn.fusion import norm_act_dropout


class InputEncoder(nn.Module):
    """The sum of a Linear of the numbers, the categories' embeddings, and the mean of a list's.

    With a `category_width`, the embeddings are that wide and go through the Linear as well.
    `dropout` applies to the numbers and to the entries of the lists.
    """

    def __init__(
        self,
        numbers: int,
        sizes: list[int],
        bag: list[str] | None,
        channels: int,
        dropout: float = 0.0,
        category_width: int = 0,
    ) -> None:
        super().__init__()
        joined = category_width if sizes else 0
        self.dropout, self._joins_codes = dropout, joined > 0
        self.numbers = nn.Linear(numbers + joined, channels) if numbers + joined else None
        self.codes = CategoricalEmbedding(sizes, joined or channels) if sizes else None
        self.bags = None
        if bag is not None:
            self.bags = nn.EmbeddingBag(len(bag) + 1, channels, mode="mean", padding_idx=UNKNOWN)
            nn.init.normal_(self.bags.weight, std=channels**-0.5)

    def forward(self, inputs: Inputs) -> Tensor:
        numbers, codes, bags = self._dropped(inputs) if self.training and self.dropout else inputs
        terms = [] if self.codes is None else [self.codes(codes)]
        if self._joins_codes:
            numbers = torch.cat([numbers, terms.pop()], dim=1)
        if self.numbers is not None:
            terms.append(self.numbers(numbers))
        if self.bags is not None:
            terms.append(self.bags(bags))
        return sum(terms[1:], terms[0])  # type: ignore[no-any-return]

    def _dropped(self, inputs: Inputs) -> Inputs:
        numbers, codes, bags = inputs
        if numbers.numel():
            numbers = norm_act_dropout(None, None, self.dropout, numbers, None)
        dropped = torch.rand(bags.shape, device=bags.device) < self.dropout
        return Inputs(numbers, codes, bags.masked_fill(dropped, UNKNOWN))

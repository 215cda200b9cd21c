"""One row a graph, from one row a node."""

from torch import Tensor

from deepergnn.ops.aggregation import aggregate
from deepergnn.ops.dispatch import check_rows
from deepergnn.ops.groups import GraphOfRow, membership

_REDUCTIONS = ("sum", "add", "mean", "max", "min")


def check_reduction(reduce: str) -> None:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"pooling must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}")


def pool(
    x: Tensor, batch: GraphOfRow, reduce: str = "mean", num_graphs: int | None = None
) -> Tensor:
    """Reduce the rows of each graph. A graph with no nodes gets 0.

    Args:
        x: `[nodes, channels]`.
        batch: `[nodes]`, each node's graph, in any order. None means one graph.
        reduce: `sum`, `mean`, `max` or `min`.
        num_graphs: By default, one more than the largest entry of `batch`.
    """
    check_reduction(reduce)
    check_rows(x, leading=True)
    if batch is None:
        batch, num_graphs = x.new_zeros(x.shape[-2]).long(), 1
    return aggregate(x, membership(batch, x.shape[-2], num_graphs), aggr=reduce, relu=False, eps=0)

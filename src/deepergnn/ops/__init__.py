"""Differentiable functions for people who write their own layers."""

from deepergnn.ops.aggregation import aggregate
from deepergnn.ops.normalisation import graph_norm
from deepergnn.ops.pooling import pool

__all__ = ["aggregate", "graph_norm", "pool"]

"""Layers and models. A class that PyG also has takes its arguments and its `state_dict`."""

from deepergnn.nn.aggregators import PowerMeanAggregation, SoftmaxAggregation
from deepergnn.nn.block import DeepGCNLayer
from deepergnn.nn.deepergcn import DeeperGCN
from deepergnn.nn.encoders import AtomEncoder, BondEncoder, CategoricalEmbedding, sum_edge_features
from deepergnn.nn.gcn_conv import GCNConv
from deepergnn.nn.gen_conv import GENConv
from deepergnn.nn.gin_conv import GINConv, GINEConv
from deepergnn.nn.graphnorm_models import GCNModel, GINModel
from deepergnn.nn.link_predictor import LinkPredictor
from deepergnn.nn.norms import GraphNorm, InstanceNorm, MessageNorm
from deepergnn.nn.virtual_node import VirtualNode

__all__ = [
    "AtomEncoder",
    "BondEncoder",
    "CategoricalEmbedding",
    "DeepGCNLayer",
    "DeeperGCN",
    "GCNConv",
    "GCNModel",
    "GENConv",
    "GINConv",
    "GINEConv",
    "GINModel",
    "GraphNorm",
    "InstanceNorm",
    "LinkPredictor",
    "MessageNorm",
    "PowerMeanAggregation",
    "SoftmaxAggregation",
    "VirtualNode",
    "sum_edge_features",
]

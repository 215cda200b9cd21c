"""The operators `deepergnn::group_norm` and `deepergnn::layer_norm`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from deepergnn.kernels.reference import group_norm as reference_group
from deepergnn.kernels.reference import layer_norm as reference_layer
from deepergnn.kernels.spec import STATISTICS, Activation, Members, NormOperands
from deepergnn.ops.backends import kernels_for
from deepergnn.ops.operator import Operator, register

_ENDING = "float eps, bool relu, float dropout, Tensor? seed"


def _group_arguments(flat: Sequence[Any]) -> tuple[NormOperands, Members | None, float, Activation]:
    members = None if flat[6] is None else Members(*flat[6:8])
    return NormOperands(*flat[:6]), members, flat[8], Activation(*flat[9:])


def _vectors_fit(x: Tensor, *vectors: Tensor | None) -> bool:
    return x.dim() == 2 and all(v is None or v.shape == x.shape[1:] for v in vectors)


def _group_fits(*flat: Any) -> bool:
    operands, members, _, _ = _group_arguments(flat)
    return _vectors_fit(*operands) and (members is None or len(members.rows) == len(operands.x))


def _group_shapes(*flat: Any) -> tuple[Tensor, Tensor]:
    (x, *_), members, _, _ = _group_arguments(flat)
    groups = 1 if members is None else members.offsets.shape[0] - 1
    return x.new_empty(x.shape), x.new_empty(groups, STATISTICS, x.shape[1])


def _group_forward(*flat: Any) -> Any:
    return kernels_for(flat[0].device).group_norm.group_norm(*_group_arguments(flat))


def _group_backward(grad: Tensor, outputs: list[Tensor], wanted: list[bool], *flat: Any) -> Any:
    operands, members, _, activation = _group_arguments(flat)
    kernels = kernels_for(grad.device).group_norm
    return kernels.group_norm_backward(grad, outputs[1], operands, members, activation)


group_norm = register(
    Operator(
        "group_norm",
        "Tensor x, Tensor? weight, Tensor? bias, Tensor? mean_scale, Tensor? fixed_mean, "
        f"Tensor? fixed_variance, Tensor? offsets, Tensor? rows, {_ENDING}",
        extra_outputs=1,
        reference=lambda *flat: reference_group.group_norm(*_group_arguments(flat)),
        forward=_group_forward,
        shapes=_group_shapes,
        backward=_group_backward,
        fits=_group_fits,
    )
)


def _layer_arguments(flat: Sequence[Any]) -> tuple[Any, Any, Any, float, Activation]:
    return flat[0], flat[1], flat[2], flat[3], Activation(*flat[4:])


def _layer_forward(*flat: Any) -> Any:
    return [kernels_for(flat[0].device).layer_norm.layer_norm(*_layer_arguments(flat))]


def _layer_backward(grad: Tensor, outputs: list[Tensor], wanted: list[bool], *flat: Any) -> Any:
    return kernels_for(grad.device).layer_norm.layer_norm_backward(grad, *_layer_arguments(flat))


layer_norm = register(
    Operator(
        "layer_norm",
        f"Tensor x, Tensor? weight, Tensor? bias, {_ENDING}",
        extra_outputs=0,
        reference=lambda *flat: [reference_layer.layer_norm(*_layer_arguments(flat))],
        forward=_layer_forward,
        shapes=lambda x, *_: [x.new_empty(x.shape)],
        backward=_layer_backward,
        fits=lambda *flat: _vectors_fit(*flat[:3]),
    )
)

"""A Numba type for `LANES` float32 values, which LLVM keeps in the host's vector registers.

Explicit vectors let a kernel hold its running state in registers for any channel count, which
the loop vectoriser cannot. No fast-math flag is set, so NaN propagates and an expression gives
the same bits in every kernel. A scalar is accepted wherever a vector is.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from deepergnn.kernels.cpu.runtime.extending import intrinsic, lower_builtin, type_callable

LANES = 32

# For annotations: these values exist only inside compiled code.
Vector: TypeAlias = Any

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
BOOLEANS = ir.VectorType(ir.IntType(1), LANES)
LANE_NUMBERS = ir.Constant(INTEGERS, list(range(LANES)))


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, machine_type: ir.VectorType) -> None:
        self.machine_type = machine_type
        super().__init__(f"lanes({machine_type.element})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, lanes.machine_type)


vector_type, bits_type, mask_type = LanesType(FLOATS), LanesType(INTEGERS), LanesType(BOOLEANS)


def broadcast(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(INTEGERS, None))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def as_lanes(context: Any, builder: Any, value: Any, kind: Any, target: Any = vector_type) -> Any:
    if isinstance(kind, LanesType):
        return value
    scalar = types.float32 if target == vector_type else types.uint32
    return broadcast(builder, context.cast(builder, value, kind, scalar))


def _operator(function: Any, operands: Any, result: Any, emit: Callable[..., Any]) -> None:
    """Define a binary operator between lanes of one type, or between those and a scalar."""

    def type_of(left: Any, right: Any) -> Any:
        accepted = all(kind == operands or isinstance(kind, types.Number) for kind in (left, right))
        return result if accepted and operands in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(as_lanes(context, builder, *pair, operands) for pair in pairs))

    type_callable(function)(lambda context: type_of)
    for pair in ((operands, operands), (operands, types.Number), (types.Number, operands)):
        lower_builtin(function, *pair)(lower)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


for _kind, _instructions in (
    (vector_type, {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}),
    (bits_type, {"add": "add", "sub": "sub", "mul": "mul", "xor": "xor"}),
    (bits_type, {"lshift": "shl", "rshift": "lshr"}),
):
    for _name, _instruction in _instructions.items():
        for _python_operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
            _operator(_python_operator, _kind, _kind, getattr(ir.IRBuilder, _instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _operator(getattr(operator, _name), vector_type, mask_type, _comparison(_symbol))
_operator(operator.or_, mask_type, mask_type, ir.IRBuilder.or_)


def _function(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function of lanes. Scalar arguments become float vectors."""

    def compiled_only(*arguments: Any) -> Any:
        raise TypeError("vector functions run only inside a kernel")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(as_lanes(context, builder, *pair) for pair in pairs))

    arity = emit.__code__.co_argcount - 1
    typers = {1: lambda a: result, 2: lambda a, b: result, 3: lambda a, b, c: result}
    type_callable(compiled_only)(lambda context: typers[arity])
    lower_builtin(compiled_only, *[types.Any] * arity)(lower)
    return compiled_only


def _llvm_math(builder: Any, name: str, *arguments: Any) -> Any:
    return call_llvm(builder, f"llvm.{name}.v{LANES}f32", FLOATS, *arguments)


def _emit_lane_sum(builder: Any, value: Any) -> Any:
    # Halving fixes the order of the additions, which LLVM's own reduction leaves open.
    width = LANES
    while (width := width // 2) > 0:
        partner = ir.Constant(INTEGERS, [lane ^ width for lane in range(LANES)])
        value = builder.fadd(value, builder.shuffle_vector(value, value, partner))
    return builder.extract_element(value, ir.IntType(32)(0))


splat = _function(vector_type, lambda builder, value: value)
negative = _function(vector_type, lambda builder, value: builder.fneg(value))
magnitude = _function(vector_type, lambda builder, value: _llvm_math(builder, "fabs", value))
sqrt = _function(vector_type, lambda builder, value: _llvm_math(builder, "sqrt", value))
multiply_add = _function(vector_type, lambda builder, a, b, c: _llvm_math(builder, "fma", a, b, c))
where = _function(vector_type, lambda builder, mask, a, b: builder.select(mask, a, b))
is_nan = _function(mask_type, lambda builder, value: builder.fcmp_unordered("uno", value, value))
lane_sum = _function(types.float32, _emit_lane_sum)
to_bits = _function(bits_type, lambda builder, value: builder.bitcast(value, INTEGERS))
from_bits = _function(vector_type, lambda builder, bits: builder.bitcast(bits, FLOATS))
to_float = _function(vector_type, lambda builder, bits: builder.sitofp(bits, FLOATS))
# Both pass a NaN value on, and each is one instruction.
at_least = _function(
    vector_type,
    lambda builder, value, low: builder.select(builder.fcmp_ordered(">", low, value), low, value),
)
at_most = _function(
    vector_type,
    lambda builder, value, top: builder.select(builder.fcmp_ordered("<", top, value), top, value),
)


@intrinsic
def lane_numbers(typing_context: Any) -> Any:
    """The integers 0 to `LANES - 1`."""
    return bits_type(), lambda *_: LANE_NUMBERS

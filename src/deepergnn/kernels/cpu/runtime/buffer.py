"""A contiguous tensor as a kernel sees it: `rows` by `columns`, with no bounds checks.

`buffer[i]` and `buffer[row, column]` are scalars. `buffer[row, tile]` is a vector, where a tile
is `LANES` adjacent channels or the fewer that end a row: lanes past the end read as zero and are
never written. An absent tensor is a buffer that is not `present`.
"""

import operator
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import make_attribute_wrapper, models, register_model

from deepergnn.kernels.cpu.runtime.extending import intrinsic, lower_builtin, type_callable
from deepergnn.kernels.cpu.runtime.vector import (
    FLOATS,
    LANE_NUMBERS,
    LANES,
    as_lanes,
    broadcast,
    call_llvm,
    vector_type,
)

# For annotations: a tensor or None in Python, a buffer inside compiled code.
Buffer: TypeAlias = Any

_INT32 = ir.IntType(32)
_FLOATS_PER_CACHE_LINE = 16
_REGISTER = 8


class Tile(NamedTuple):
    start: int
    width: int


class BufferType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"buffer({dtype})")


@register_model(BufferType)
class _BufferModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: BufferType) -> None:
        sizes = [("rows", types.int64), ("columns", types.int64)]
        members = [("data", types.CPointer(kind.dtype)), *sizes, ("present", types.boolean)]
        super().__init__(manager, kind, members)


for _member in ("rows", "columns", "present"):
    make_attribute_wrapper(BufferType, _member, _member)


def _is_tiled(index: Any) -> bool:
    return isinstance(index, types.BaseTuple) and isinstance(index[1], types.BaseNamedTuple)


def _locate(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any]:
    """The address of `buffer[index]`, and the tile's width if the index has a tile."""
    buffer = cgutils.create_struct_proxy(kinds[0])(context, builder, value=values[0])
    kind, index, width = kinds[1], values[1], None
    if isinstance(kind, types.Integer):
        return builder.gep(buffer.data, [context.cast(builder, index, kind, types.int64)]), None
    row, column = cgutils.unpack_tuple(builder, index)
    if _is_tiled(kind):
        column, width = cgutils.unpack_tuple(builder, column)
    else:
        column = context.cast(builder, column, kind[1], types.int64)
    row_start = builder.mul(context.cast(builder, row, kind[0], types.int64), buffer.columns)
    return builder.gep(builder.gep(buffer.data, [column]), [row_start]), width


def _first_lanes(builder: Any, width: Any) -> Any:
    return builder.icmp_signed("<", LANE_NUMBERS, broadcast(builder, builder.trunc(width, _INT32)))


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    def type_of(buffer: Any, index: Any) -> Any:
        if not isinstance(buffer, BufferType):
            return None
        if _is_tiled(index):
            return vector_type
        return types.int64 if isinstance(buffer.dtype, types.Integer) else buffer.dtype

    return type_of


@lower_builtin(operator.getitem, BufferType, types.Any)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, width = _locate(context, builder, signature.args, values)
    if width is None:
        scalar = builder.load(address)
        return context.cast(builder, scalar, signature.args[0].dtype, signature.return_type)
    address = builder.bitcast(address, FLOATS.as_pointer())
    result = cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(builder.icmp_signed("==", width, width.type(LANES)), True) as (full, part):
        with full:
            builder.store(builder.load(address, align=4), result)
        with part:
            arguments = (address, _INT32(4), _first_lanes(builder, width), FLOATS(None))
            name = f"llvm.masked.load.v{LANES}f32.p0"
            builder.store(call_llvm(builder, name, FLOATS, *arguments), result)
    return builder.load(result)


def _write_part(builder: Any, vector: Any, address: Any, width: Any) -> None:
    """A register at a time, masking only the last: a masked store is very slow on AMD."""
    inside = _first_lanes(builder, width)
    registers = builder.bitcast(address, ir.VectorType(ir.FloatType(), _REGISTER).as_pointer())
    for start in range(0, LANES, _REGISTER):
        lanes = ir.Constant(ir.VectorType(_INT32, _REGISTER), list(range(start, start + _REGISTER)))
        values, mask = (builder.shuffle_vector(whole, whole, lanes) for whole in (vector, inside))
        target = builder.gep(registers, [_INT32(start // _REGISTER)])
        is_full = builder.icmp_signed(">=", width, width.type(start + _REGISTER))
        with builder.if_else(is_full) as (full, part):
            with full:
                builder.store(values, target, align=4)
            with part, builder.if_then(builder.icmp_signed(">", width, width.type(start))):
                name = f"llvm.masked.store.v{_REGISTER}f32.p0"
                call_llvm(builder, name, ir.VoidType(), values, target, _INT32(4), mask)


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    return lambda buffer, index, value: types.none if isinstance(buffer, BufferType) else None


@lower_builtin(operator.setitem, BufferType, types.Any, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address, width = _locate(context, builder, signature.args, values)
    if width is None:
        scalar = context.cast(builder, values[2], signature.args[2], signature.args[0].dtype)
        builder.store(scalar, address)
        return context.get_dummy_value()
    address = builder.bitcast(address, FLOATS.as_pointer())
    vector = as_lanes(context, builder, values[2], signature.args[2])
    with builder.if_else(builder.icmp_signed("==", width, width.type(LANES)), True) as (full, part):
        with full:
            builder.store(vector, address, align=4)
        with part:
            _write_part(builder, vector, address, width)
    return context.get_dummy_value()


@intrinsic
def prefetch(typing_context: Any, buffer: Any, index: Any) -> Any:
    """Ask for `buffer[index]` to be brought into the cache. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, width = _locate(context, builder, signature.args, values)
        for offset in range(0, 1 if width is None else LANES, _FLOATS_PER_CACHE_LINE):
            line = builder.bitcast(builder.gep(address, [_INT32(offset)]), cgutils.voidptr_t)
            read, keep_in_all_levels, data = _INT32(0), _INT32(3), _INT32(1)
            arguments = (line, read, keep_in_all_levels, data)
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)
        return context.get_dummy_value()

    return types.none(buffer, index), emit


@intrinsic
def within(typing_context: Any, tile: Any, vector: Any) -> Any:
    """The vector with zeros in the lanes past the tile's end, for sums across lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        inside = _first_lanes(builder, builder.extract_value(values[0], 1))
        return builder.select(inside, values[1], FLOATS(None))

    return vector_type(tile, vector), emit


@intrinsic
def tile_at(typing_context: Any, start: Any, channels: Any) -> Any:
    """The tile that begins at channel `start`."""
    tile_type = types.NamedUniTuple(types.int64, 2, Tile)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        remaining = builder.sub(values[1], values[0])
        lanes = remaining.type(LANES)
        width = builder.select(builder.icmp_signed("<", remaining, lanes), remaining, lanes)
        return context.make_tuple(builder, tile_type, [values[0], width])

    return tile_type(types.int64, types.int64), emit

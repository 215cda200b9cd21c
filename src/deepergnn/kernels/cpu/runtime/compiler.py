"""Compiles a kernel for one layout of arguments, and keeps the result on disk."""

import ctypes
import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import cache, wraps
from itertools import count
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import torch
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from deepergnn.kernels.cpu.runtime.buffer import BufferType
from deepergnn.kernels.cpu.runtime.extending import intrinsic, overload_method

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Record = TypeVar("_Record", bound=type)

_log = logging.getLogger("deepergnn")
_OPTIONS = {"error_model": "numpy", "forceinline": True}
_SIGNATURE = types.void(types.int64, types.int64, types.CPointer(types.int64))
_ELEMENTS = {torch.float32: types.float32, torch.int32: types.int32, torch.int64: types.int64}
_method_names: set[str] = set()

CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


class Static(NamedTuple):
    value: int


def static(value: int) -> Any:
    """An integer argument that is compiled in, so that loops and branches on it cost nothing."""
    return Static(value)


def inlined(function: _Function) -> _Function:
    """Make a function callable from kernels, at no cost."""
    return cast(_Function, register_jitable(**_OPTIONS)(function))


def inlined_methods(record: _Record) -> _Record:
    """Make a NamedTuple's methods callable from kernels.

    A kernel is compiled for the class of each record that it is given, so one loop serves every
    aggregator and every form of edge features.
    """
    for name, member in vars(record).items():
        if isinstance(member, FunctionType) and name[0] != "_" and name not in _method_names:
            _method_names.add(name)
            _register_method(member)
    return record


def _register_method(model: FunctionType) -> None:
    """Numba takes the number of arguments from `model`, for every method of that name."""

    @overload_method(types.BaseNamedTuple, model.__name__, jit_options=_OPTIONS, strict=False)
    @wraps(model)
    def find(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, model.__name__, None)


def _numba_type(layout: Any) -> Any:
    if isinstance(layout, torch.dtype):
        return BufferType(_ELEMENTS[layout])
    if layout is float:
        return types.float32
    if layout is int or isinstance(layout, Static):
        return types.int64
    record, *fields = layout
    return types.BaseTuple.from_types([_numba_type(field) for field in fields], record)


def _unpack(context: Any, builder: Any, layout: Any, words: Iterator[Any]) -> Any:
    """Emit the code that rebuilds a value from the words that `launch` packed."""
    kind = _numba_type(layout)
    if isinstance(layout, torch.dtype):
        buffer = cgutils.create_struct_proxy(kind)(context, builder)
        address, elements, columns = next(words), next(words), next(words)
        divisor = builder.select(cgutils.is_null(builder, columns), columns.type(1), columns)
        buffer.rows, buffer.columns = builder.udiv(elements, divisor), columns
        buffer.data = builder.inttoptr(address, buffer.data.type)
        buffer.present = cgutils.is_not_null(builder, address)
        return buffer._getvalue()
    if layout is float:
        double = builder.bitcast(next(words), context.get_value_type(types.float64))
        return context.cast(builder, double, types.float64, kind)
    if layout is int:
        return next(words)
    if isinstance(layout, Static):
        return context.get_constant(kind, layout.value)
    fields = [_unpack(context, builder, field, words) for field in layout[1:]]
    return context.make_tuple(builder, kind, fields)


def _unpacker(layout: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = (builder.load(cgutils.gep(builder, values[0], place)) for place in count())
        return _unpack(context, builder, layout, words)

    return intrinsic(lambda typing_context, words: (_numba_type(layout)(words), emit))


# Each compiled copy of `_run_tasks` has its own values for these two. They are globals because
# Numba's cache key includes a closure's cells, which differ in every process.
_kernel: Any = None
_arguments_in: Any = None


def _run_tasks(first: int, last: int, words: Any) -> None:
    arguments = _arguments_in(words)
    for task in range(first, last):
        _kernel(task, *arguments)


@cache
def _source_digest() -> bytes:
    """Numba notices changes to one file only; a kernel is made from many."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


@cache
def _announce() -> None:
    _log.warning("deepergnn is compiling its kernels for this machine; they are kept for next time")


class _AnnouncingCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        compiled = super().load_overload(signature, target_context)
        if compiled is None:
            _announce()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            _log.warning("deepergnn could not keep a compiled kernel: %s", error)


@cache
def compile_kernel(kernel: Callable[..., None], layout: tuple[Any, ...]) -> Any:
    """A C callback `(first_task, last_task, words)` that runs the kernel.

    Each layout has cache files of its own name, so processes that compile different ones at the
    same time cannot mix them up.
    """
    identity = f"{kernel.__module__}.{kernel.__name__}{layout}".encode()
    digest = hashlib.sha256(_source_digest() + identity).hexdigest()[:16]
    bindings = {"_kernel": kernel, "_arguments_in": _unpacker(layout)}
    function = FunctionType(_run_tasks.__code__, {**globals(), **bindings})
    function.__qualname__ = f"{kernel.__name__}_{digest}"
    callback = CFunc(
        function, (_SIGNATURE.args, _SIGNATURE.return_type), {}, {"error_model": "numpy"}
    )
    try:
        callback._cache = _AnnouncingCache(function)
    except RuntimeError:
        _log.warning("deepergnn has nowhere to keep compiled kernels: set NUMBA_CACHE_DIR")
    callback.compile()
    return callback

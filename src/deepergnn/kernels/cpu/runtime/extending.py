"""Numba's decorators for new types and functions, with the annotations that they lack."""

from collections.abc import Callable
from typing import Any

from numba import extending

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

intrinsic: _Decorator = extending.intrinsic
lower_builtin: Callable[..., _Decorator] = extending.lower_builtin
overload_method: Callable[..., _Decorator] = extending.overload_method
type_callable: Callable[..., _Decorator] = extending.type_callable

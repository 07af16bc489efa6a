"""Python's operators as NumPy's ufuncs, for the types that act like arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self, TypeVar

import numpy as np

T = TypeVar("T", bound="Operators")


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[[T, object], T]:
    if reflected:
        return lambda self, other: self._operate(ufunc, other, self)
    return lambda self, other: self._operate(ufunc, self, other)


def _unary(ufunc: np.ufunc) -> Callable[[T], T]:
    return lambda self: self._operate(ufunc, self)


class Operators:
    __slots__ = ()
    __pandas_priority__ = 5000  # Otherwise `series * x` makes a series of such objects.

    def _operate(self, ufunc: np.ufunc, *operands: object) -> Self:
        raise NotImplementedError

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __and__ = __rand__ = _operator(np.bitwise_and)
    __or__ = __ror__ = _operator(np.bitwise_or)
    __xor__ = __rxor__ = _operator(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _unary(np.negative), _unary(np.absolute), _unary(np.invert)

    def __pos__(self) -> Self:
        return self

"""Functions that NumPy lacks. Each takes expressions, or plain numbers and arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, overload

import numpy as np

from credo.graph import Array, Expr, Operand, Tensor
from credo.graph.expression import lifted
from credo.graph.ops import (
    elementwise,
    incomplete,
    linalg_solve,
    linalg_spectral,
    reduction,
    special,
)


class _Unary(Protocol):
    @overload
    def __call__(self, x: Expr, /) -> Expr: ...
    @overload
    def __call__(self, x: Array | float, /) -> Array: ...
    @overload
    def __call__(self, x: Operand, /) -> Tensor: ...


_Binary = Callable[[Operand, Operand], Tensor]

expit: _Unary = lifted(elementwise.expit)
logit: _Unary = lifted(elementwise.logit)
xlogy: _Binary = lifted(elementwise.xlogy)
xlog1py: _Binary = lifted(elementwise.xlog1py)
softplus: _Unary = lifted(elementwise.softplus)
lgamma: _Unary = lifted(special.lgamma)
digamma: _Unary = lifted(special.digamma)
trigamma: _Unary = lifted(lambda x: special.polygamma(1, x))
log_rising: _Binary = lifted(special.log_rising)
betaln: _Binary = lifted(special.betaln)
log_gammainc: _Binary = lifted(incomplete.log_gammainc)
log_gammaincc: _Binary = lifted(incomplete.log_gammaincc)
erf: _Unary = lifted(special.erf)
erfc: _Unary = lifted(special.erfc)
ndtr: _Unary = lifted(special.ndtr)
log_ndtr: _Unary = lifted(special.log_ndtr)
log1mexp: _Unary = lifted(special.log1mexp)
log_i0: _Unary = lifted(lambda x: special.log_i0e(x) + elementwise.absolute(x))
cholesky: _Unary = lifted(linalg_solve.cholesky)
solve_triangular = lifted(linalg_solve.solve_triangular, arrays=2)
logdet: _Unary = lifted(lambda a: linalg_solve.sign_and_log_det(a)[1])
expm: _Unary = lifted(linalg_spectral.expm)
logsumexp = lifted(reduction.logsumexp, arrays=1)
log_softmax = lifted(reduction.log_softmax, arrays=1)


def log_betainc(
    a: Operand, b: Operand, x: Operand | None = None, *, logit_x: Operand | None = None
) -> Tensor:
    """The log of the regularised incomplete beta function. `logit_x` keeps its digits near 1."""
    return lifted(incomplete.log_betainc)(a, b, logit_x if x is None else logit(x))


def softmax(x: Operand, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along `axis`."""
    return np.exp(log_softmax(x, axis))

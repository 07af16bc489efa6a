"""Functions that NumPy lacks. Each takes expressions, or plain numbers and arrays."""

from typing import Any

import numpy as np

from credo.graph.expression import lifted
from credo.graph.ops import elementwise, incomplete, linalg_solve, reduction, special

expit = lifted(elementwise.expit)
logit = lifted(elementwise.logit)
xlogy = lifted(elementwise.xlogy)
xlog1py = lifted(elementwise.xlog1py)
softplus = lifted(elementwise.softplus)
lgamma = lifted(special.lgamma)
digamma = lifted(special.digamma)
trigamma = lifted(lambda x: special.polygamma(1, x))
log_rising = lifted(special.log_rising)
betaln = lifted(special.betaln)
log_gammainc = lifted(incomplete.log_gammainc)
log_gammaincc = lifted(incomplete.log_gammaincc)
erf = lifted(special.erf)
erfc = lifted(special.erfc)
ndtr = lifted(special.ndtr)
log_ndtr = lifted(special.log_ndtr)
log1mexp = lifted(special.log1mexp)
log_i0 = lifted(lambda x: special.log_i0e(x) + elementwise.absolute(x))
cholesky = lifted(linalg_solve.cholesky)
solve_triangular = lifted(linalg_solve.solve_triangular, arrays=2)
logdet = lifted(lambda a: linalg_solve.sign_and_log_det(a)[1])
logsumexp = lifted(reduction.logsumexp, arrays=1)
log_softmax = lifted(reduction.log_softmax, arrays=1)


def log_betainc(a: Any, b: Any, x: Any = None, *, logit_x: Any = None) -> Any:
    """The log of the regularised incomplete beta function. `logit_x` keeps its digits near 1."""
    return lifted(incomplete.log_betainc)(a, b, logit(x) if logit_x is None else logit_x)


def softmax(x: Any, axis: int = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`."""
    return np.exp(log_softmax(x, axis))

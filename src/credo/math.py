"""Functions that NumPy lacks. Each takes expressions, or plain numbers and arrays."""

from typing import Any

import numpy as np

from credo.graph.expression import lifted
from credo.graph.ops import elementwise, reduction, special

expit = lifted(elementwise.expit)
softplus = lifted(elementwise.softplus)
lgamma = lifted(special.lgamma)
digamma = lifted(special.digamma)
erf = lifted(special.erf)
logsumexp = lifted(reduction.logsumexp, arrays=1)
log_softmax = lifted(reduction.log_softmax, arrays=1)


def logit(p: Any) -> Any:
    """The log odds, log(p / (1 - p))."""
    return np.log(p) - np.log1p(np.negative(p))


def softmax(x: Any, axis: int = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`."""
    return np.exp(log_softmax(x, axis))


def xlogy(x: Any, y: Any) -> Any:
    """x log y, and 0 where x is 0."""
    return lifted(lambda a, b: elementwise.times(a, elementwise.log(b)))(x, y)


def xlog1py(x: Any, y: Any) -> Any:
    """x log(1 + y), and 0 where x is 0."""
    return lifted(lambda a, b: elementwise.times(a, elementwise.log1p(b)))(x, y)

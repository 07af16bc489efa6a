"""Special functions."""

import math

from credo.graph.ops.elementwise import Elementwise, exp, square

lgamma = Elementwise(
    "lgamma", "math.lgamma({0})", lambda y, x: digamma(x), array=lambda xp, x: xp.special.gammaln(x)
)
digamma: Elementwise = Elementwise(
    "digamma", "digamma({0})", array=lambda xp, x: xp.special.digamma(x)
)
erf = Elementwise(
    "erf",
    "math.erf({0})",
    lambda y, x: 2 / math.sqrt(math.pi) * exp(-square(x)),
    array=lambda xp, x: xp.special.erf(x),
)

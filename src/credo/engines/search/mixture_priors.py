"""The components of mixture priors, such as a spike and a slab, in free coordinates."""

from __future__ import annotations

import numpy as np

from credo.distributions import Mixture
from credo.engines.search.scatter import Scatter
from credo.engines.variational.gaussian import Gaussian
from credo.graph import Array, evaluate_batch

_DRAWS = 200
#: A sampler crosses between components whose scales differ by less than this factor, and whose
#: centres are within this many of the narrower's standard deviations.
_SCALE_RATIO, _DISTANCE = 4.0, 3.0


@np.errstate(all="ignore")
def separated_components(
    scatter: Scatter, x: Array, times: float = 1.0
) -> dict[int, list[Gaussian]]:
    """By coordinate, its prior's components given the other unknowns at `x`, if they lie apart.

    They must be so many `times` as far apart as would slow a sampler.
    """
    coordinates, found = scatter.coordinates, {}
    positions = coordinates.split(np.arange(len(x))).values()
    for unknown, at in zip(coordinates.joint.unknowns, positions, strict=True):
        if unknown not in scatter.components:
            continue
        given, quantiles = coordinates.constrain(np.tile(x, (_DRAWS, 1))), []
        for part in scatter.components[unknown]:
            if (values := scatter.drawn(part, unknown, given, _DRAWS)) is not None:
                inverse = coordinates.inverse(unknown)
                [free] = evaluate_batch([inverse], given | {unknown.node: values}, _DRAWS)
                quantiles.append(np.quantile(free.reshape(_DRAWS, -1), [0.16, 0.5, 0.84], axis=0))
        if len(quantiles) < 2:
            continue
        # Summed labels mostly place latent values, each of which its own data hold.
        distance = _DISTANCE * times if isinstance(unknown.prior, Mixture) else np.inf
        lower, centres, upper = np.transpose(quantiles, (1, 2, 0))
        for coordinate, centre, scale in zip(at.ravel(), centres, (upper - lower) / 2, strict=True):
            least = scale.min()
            if least > 0 and (
                scale.max() > _SCALE_RATIO**times * least or np.ptp(centre) > distance * least
            ):
                pairs = zip(centre[:, None], scale[:, None, None], strict=True)
                found[int(coordinate)] = [Gaussian(*pair) for pair in pairs]
    return found

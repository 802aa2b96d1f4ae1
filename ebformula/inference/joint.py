"""Joint draws of the true values: each row's own posterior, tied by the error that rows share."""

from collections.abc import Iterator

import numpy as np

from ebformula.inference.estimates import Estimates
from ebformula.inference.replicates import Noise
from ebformula.numerics.arrays import Array, pieces

_CELLS = 10_000_000  # in one batch of draws
_MOST_DRAWS = 5_000


def enough_draws(estimates: Estimates, least: int) -> int:
    """As many draws as are cheap, and at least `least`."""
    return max(least, min(_CELLS // len(estimates.layout.status), _MOST_DRAWS))


def all_draws(estimates: Estimates, count: int, seed: int) -> Iterator[Array]:
    """So many joint draws, a batch at a time."""
    size = max(_CELLS // max(len(estimates.layout.status), 1), 1)
    for k in range(0, count, size):
        yield _draws(estimates, Noise(seed, range(k, min(k + size, count))))


def _draws(estimates: Estimates, noise: Noise) -> Array:
    """(R, N), on the scale that is reported. A row with no estimate has NaN."""
    analysis, layout, parts = estimates.analysis, estimates.layout, estimates.parts
    common = analysis.normal.common_errors(
        [part.rows for part in parts], noise.on(analysis.fit.sample)
    )
    draws = np.full((len(noise.streams), len(layout.status)), np.nan)
    for subset, part, error in zip(layout.subsets, parts, common, strict=True):
        share, distributions = np.clip(error.share, 0, 1), part.distributions()
        scores = (
            np.sqrt(share) * error.scores + np.sqrt(1 - share) * noise.on(subset.sample).normal()
        )
        for rows in pieces(distributions.n, max(distributions.width, len(scores))):
            scores[:, rows] = distributions.at(rows).sample(scores[:, rows])
        draws[:, subset.positions] = scores + subset.offset
    rows_alone, rest = estimates.direct_rows
    own = noise.on(analysis.fit.sample).free(len(rows_alone))
    draws[:, rows_alone] = rest.z + np.sqrt(rest.variance) * own
    return estimates.reported(draws)

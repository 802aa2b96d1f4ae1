"""A batch of responses, for a method whose very form depends on the response."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ebformula.posteriors.base import NormalPosterior, Posterior
from ebformula.protocol import Fit
from ebformula.sample import Sample


@dataclass(frozen=True, eq=False)
class Separately(Fit):
    """One fit for each response."""

    fits: Sequence[Fit]

    def at(self, rows: Sample | None) -> Posterior:
        """Each fit's estimates of its own responses, stacked."""
        sample = rows or self.sample
        responses = np.broadcast_to(sample.z, (len(self.fits), sample.n))
        parts = [
            fit.at(rows and rows.with_responses(z[None]))
            for fit, z in zip(self.fits, responses, strict=True)
        ]
        normals = [part for part in parts if type(part) is NormalPosterior]
        if len(normals) == len(parts):
            priors = [np.broadcast_arrays(each.prior_mean, each.A) for each in normals]
            return NormalPosterior.under(sample, *np.concatenate(priors, axis=1))
        arrays = [np.broadcast_arrays(part.mean, part.prior_mean, part.gamma) for part in parts]
        return Posterior(sample, *np.concatenate(arrays, axis=1))

    def posterior(self) -> Posterior:
        """Those of the fitted units."""
        return self.at(None)

    def predict(self, sample: Sample) -> Posterior:
        """Those of other units."""
        return self.at(sample)

    def predict_unsampled(self, sample: Sample) -> Posterior:
        """Each member has its own way."""
        return self.at(sample)

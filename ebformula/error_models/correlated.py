"""Normal errors with a known covariance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.error_models.base import ErrorModel
from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Indices, Matrix
from ebformula.numerics.basis import Basis
from ebformula.numerics.draws import Draws
from ebformula.numerics.spectrum import Spectrum

# An eigenvalue, over the mean variance of the rows that it bears on.
_NULL = 1e-6
_NEGATIVE = -1e-3  # more than rounding V's entries could explain


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrelatedErrors(ErrorModel):
    """`cov(V)`. It is held as correlations, so that a transform need change only the variances."""

    correlation: Matrix
    checked: bool = False
    spectrum: Spectrum | None = None  # of V, set by `calibrate` unless V is diagonal
    readings: pd.Series | None = None  # each fitted row's variance, by its z and given variance

    @property
    def covariance(self) -> Spectrum | None:
        """That of the fitted rows."""
        return self.spectrum

    def describe(self) -> str:
        """The size of the blocks."""
        if self.spectrum is None:
            return "from a known covariance, which is diagonal"
        largest = self.spectrum.rows[-1].shape[1]
        return f"from a known covariance, in blocks of up to {largest:,} rows"

    def explain(self) -> str:
        """For a paper."""
        return "The sampling errors were taken as normal, with a known covariance matrix."

    def take(self, rows: slice | Indices) -> Self:
        """With their part of the correlations."""
        if isinstance(rows, slice) and rows == slice(None):
            return self
        return replace(self, correlation=self.correlation[rows][:, rows], spectrum=None)

    def calibrate(
        self, z: Array, variance: Array, X: Matrix, basis: Basis | None
    ) -> tuple[Array, ErrorModel]:
        """Decompose V, and give a variance to each direction that has none.

        Where z has no such component either, it was centred. That is no reading of θ, so the
        direction gets an ordinary variance, which an intercept absorbs.
        """
        if self.correlation.nnz == len(z):
            return variance, self
        sd = sparse.diags_array(np.sqrt(variance))
        found = Spectrum.of(sd @ self.correlation @ sd)
        usual = found.rotate(variance[None], power=2)[0]
        if (found.values < _NEGATIVE * usual).any():
            raise InputError(
                "The covariance is not positive semi-definite: some correlations are too large to "
                "hold together. Check how it was built, and that its rows are in the data's order."
            )
        if (null := found.values < _NULL * usual).any():
            centred = np.abs(found.rotate(z[None])[0]) < 1e-4 * np.sqrt(usual)
            least = found.least(np.where(null, np.inf, found.values))
            values = np.where(null, np.where(centred, least, _NULL * usual), found.values)
            found = replace(found, values=values)
        readings = pd.Series(revised := found.diagonal(), z + 1j * variance)
        return revised, replace(self, spectrum=found, readings=readings)

    def extend(
        self, other: ErrorModel, z: Array, variance: Array, X: Matrix | None
    ) -> tuple[Array, ErrorModel]:
        """Only the fitted rows: others' errors may be correlated with theirs."""
        if self.readings is None:
            return variance, other
        known = self.readings[~self.readings.index.duplicated()].reindex(z + 1j * variance)
        if known.hasnans:
            raise InputError(
                "Under cov(V), a row with an estimate must be one that was fitted. Add it to the "
                "data and to V and fit again, or drop the estimates to predict without them."
            )
        return known.to_numpy(), other

    def noise(self, variance: Array, draws: Draws) -> Array:
        """Through V's symmetric root."""
        if self.spectrum is None:
            return super().noise(variance, draws)
        return self.spectrum.times(draws.normal(), 0.5)

    def simulate(self, mean: Array, A: Array | float, variance: Array, draws: Draws) -> Array:
        """Independent effects, and correlated errors."""
        return mean + np.sqrt(A) * draws.normal() + self.noise(variance, draws)

    def sum_variance(self, variance: Array, weights: Array) -> Array:
        """w′Vw."""
        if self.spectrum is None:
            return super().sum_variance(variance, weights)
        return self.spectrum.rotate(weights) ** 2 @ self.spectrum.values

    def loss_variance(
        self, z: Array, variance: Array, estimate: Array, gamma: Array, weights: Array
    ) -> float:
        """Along V's axes the errors are independent. There γ is that of one A of equal risk."""
        if self.spectrum is None:
            return super().loss_variance(z, variance, estimate, gamma, weights)
        values, rotate = self.spectrum.values, self.spectrum.rotate
        grid = np.geomspace(values.min() / 1e3, values.max() * 1e3, 40)
        risks = [np.sum(values * A / (A + values)) for A in grid]
        A = np.exp(np.interp(np.sum(gamma * variance), risks, np.log(grid)))
        along = rotate(weights[None], power=2)[0]
        gaps = rotate(weights * (estimate - z)) / along
        return super().loss_variance(0 * gaps, values, gaps, A / (A + values), along)

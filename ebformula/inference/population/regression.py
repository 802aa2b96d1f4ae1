"""Least squares on the true values, from direct estimates and their variances (Fuller 1987).

Each column is a + b·θ, so the cross-products of the columns at z exceed those at θ by σ²bb′ on
average, whatever θ has to do with σ. That is taken off. Least squares on shrunken values is
consistent only if the prior is right, and even then its standard errors ignore the prior's fit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ebformula.inference.population.direct import DirectEstimates
from ebformula.inference.sandwich import Sandwich, sum_by
from ebformula.numerics.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class Corrected:
    """A regression with n observations, each of one row of `direct`. X has orthonormal columns."""

    direct: DirectEstimates
    units: Indices  # (n,) each observation's row
    weights: Array  # (n,)
    clusters: Indices | None  # (n,) codes; a unit's observations share one
    X: Array  # (n, p) at θ = z
    y: Array
    X_slopes: Array  # (n, p) in θ
    y_slopes: Array

    @cached_property
    def _rows(self) -> tuple[Indices, Indices]:
        """The rows that are used, and each observation's place among them."""
        return np.unique(self.units, return_inverse=True)

    @cached_property
    def trust(self) -> Array:
        """How far each observation counts."""
        rows, place = self._rows
        return self.direct.trust(rows, sum_by(place, self.weights))[place]

    @cached_property
    def _stakes(self) -> Array:
        return self.weights * self.trust / np.mean(self.weights * self.trust)

    @cached_property
    def _gram(self) -> Array:
        return (self.X.T * self._stakes) @ self.X

    @cached_property
    def _noise(self) -> Array:
        """Each observation's σ², less what the fit absorbs, times its stake.

        Where that would leave no signal, it is cut so as to leave one standard error's worth.
        """
        rows, place = self._rows
        # The fit's residuals from one unit's noise are smaller by its leverage.
        totals = sum_by(place, self.X * self._stakes[:, None])
        leverage = np.sum(np.linalg.solve(self._gram, totals.T).T * totals, axis=1)
        kept = 1 - np.clip(leverage / np.bincount(place, self._stakes), 0, 1)
        noise = self._stakes * (self.direct.noise[rows] * kept)[place]
        noise *= max(1 + self._shared_noise(noise), 0)
        most = np.linalg.eigvals(np.linalg.solve(self._gram, self._noise_gram(noise))).real.max()
        parts = np.bincount(place, noise)
        margin = np.sqrt(2 * parts @ parts) / max(parts.sum(), 1e-300)
        return noise / max(most * (1 + margin), 1)

    def _shared_noise(self, noise: Array) -> float:
        """The share of the noise that correlated errors add, by their part in the other columns."""
        rows, place = self._rows
        if self.direct.estimates.analysis.fit.sample.errors.covariance is None:
            return 0.0
        sizes, axes = np.linalg.eigh(self.X_slopes.T @ self.X_slopes)
        plain = self.X @ axes[:, sizes <= 1e-12 * sizes.max()]
        totals = sum_by(place, plain * self._stakes[:, None]).T
        common = self.direct.common_variance(rows, totals, np.zeros(len(totals)))
        absorbed = np.trace(np.linalg.solve((plain.T * self._stakes) @ plain, common))
        return -float(absorbed) / max(noise.sum(), 1e-300)

    def _noise_gram(self, noise: Array) -> Array:
        return (self.X_slopes.T * noise) @ self.X_slopes

    @cached_property
    def _bread(self) -> Array:
        return np.asarray(np.linalg.inv(self._gram - self._noise_gram(self._noise)))

    @cached_property
    def beta(self) -> Array:
        """The coefficients."""
        noise = self.X_slopes.T @ (self._noise * self.y_slopes)
        return self._bread @ (self.X.T @ (self._stakes * self.y) - noise)

    def _scores(self, residuals: Array, slopes: Array) -> Array:
        """The (n, p) terms of the equations, given residuals and their slopes in θ."""
        own = self.X * (self._stakes * residuals)[:, None]
        return own - self.X_slopes * (self._noise * slopes)[:, None]

    @cached_property
    def _sandwich(self) -> Sandwich:
        return Sandwich.of(self.X, self._stakes, self.clusters)

    def _errors(self, residuals: Array, slopes: Array) -> tuple[Array, Array, Array]:
        """Each cluster's effect on β; and β's slopes in each z, and in the variances' level."""
        influence = self._sandwich.totals(self._scores(residuals, slopes)) @ self._bread
        in_z = self.X_slopes * residuals[:, None] + self.X * slopes[:, None]
        in_z = sum_by(self._rows[1], in_z * self._stakes[:, None]) @ self._bread
        return influence, in_z, self._bread @ (self.X_slopes.T @ (self._noise * slopes))

    @cached_property
    def _own_errors(self) -> tuple[Array, Array, Array]:
        return self._errors(self.y - self.X @ self.beta, self.y_slopes - self.X_slopes @ self.beta)

    def _covariance(self, influence: Array, in_z: Array, in_level: Array) -> Array:
        common = self.direct.common_variance(self._rows[0], in_z.T, in_level)
        # Correlated errors may only add: clusters may hold the part that would take away.
        sizes, axes = np.linalg.eigh(common)
        return influence.T @ influence + axes * np.maximum(sizes, 0) @ axes.T

    @cached_property
    def covariance(self) -> Array:
        """That of the coefficients. It counts the noise in z, and any in its variances."""
        return self._covariance(*self._own_errors)

    def freedom(self, contrasts: Array) -> Array:
        """The degrees of freedom of each of (k, p) contrasts."""
        return self._sandwich.freedom(contrasts)

    def doubts(self, contrast: Array) -> Array:
        """The variance of c′β's score, were the truth t lower: the coefficients of 1, t and t².

        The last is one over the squared t statistic of the signal.
        """
        direction = self._bread @ contrast / (contrast @ self._bread @ contrast)
        moved = self._errors(self.X @ direction, self.X_slopes @ direction)
        influence, in_z, in_level = (
            np.stack([old @ contrast, new @ contrast], axis=-1)
            for old, new in zip(self._own_errors, moved, strict=True)
        )
        # The signal is in doubt only as far as there is noise, however uneven the true values.
        signal = influence[:, 1] - influence[:, 1].mean()
        from_noise = in_z[:, 1] ** 2 @ self.direct.noise[self._rows[0]]
        influence[:, 1] = signal * np.sqrt(from_noise / max(signal @ signal, from_noise, 1e-300))
        both = self._covariance(influence, in_z, in_level)
        return np.array([both[0, 0], 2 * both[0, 1], both[1, 1]])

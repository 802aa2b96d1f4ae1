"""Estimators of the prior variance A in the Fay-Herriot model, and their sampling properties.

Sums over units are taken over the compression's nodes, so nothing here grows with n.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array
from ebformula.numerics.compression import Compression, Profile
from ebformula.numerics.search import Curve


def precision(units: Compression, A: Array | float) -> Array:
    """The weights 1/(A + σ²) at the nodes, one row for each A."""
    return 1 / (np.reshape(A, (-1, 1)) + units.nodes)


def deviance(profile: Profile, A: Array, restricted: bool) -> Array:
    """−2 × the profile log-likelihood, less constants, at (G,) values of A: (B, G)."""
    return weighted_deviance(profile, precision(profile.compression, A), restricted)


def weighted_deviance(profile: Profile, weights: Array, restricted: bool) -> Array:
    """The same for any (G, K) values of 1/Var z at the nodes."""
    squares, _, factor = profile.scan(weights)
    return squares + (restricted * factor.logdet() - np.log(weights) @ profile.compression.count)


def ceiling(profile: Profile, freedom: int) -> float:
    """A bound above which no criterion with so many degrees of freedom has an optimum or root."""
    units = profile.compression
    return 2 * (profile.squares.sum(axis=1).max() + units.n * units.largest) / freedom


class VarianceRule(ABC):
    """One way to estimate A. The defaults are those of an unweighted moment estimator."""

    @abstractmethod
    def estimate(self, profile: Profile) -> Array:
        """The (B,) estimates."""

    def asymptotics(self, units: Compression, A: float) -> tuple[float, float]:
        """The variance and bias of the estimate, as the second-order MSE uses them."""
        return 2 * _total(units, A, -2) / units.n**2, 0.0

    def sampling_variance(self, units: Compression, A: float) -> float:
        """The variance of the estimate, allowing for the fitted coefficients."""
        ones = np.ones_like(units.nodes)
        return 2 * _trace_square(units, ones, A + units.nodes) / _freedom(units) ** 2


@dataclass(frozen=True)
class MaximumLikelihood(VarianceRule):
    """Maximise ℓ or ℓ_R, plus log A (Li and Lahiri) or log arctan Σγ / n (Yoshimori and Lahiri)."""

    restricted: bool
    adjustment: Literal["log", "arctan"] | None = None

    def estimate(self, profile: Profile) -> Array:
        """The global maximiser."""
        return self.curve(profile).argmin()

    def curve(self, profile: Profile, reach: float = 1.0) -> Curve:
        """−2 × the criterion, up to `reach` times the largest A that could be optimal."""
        units = profile.compression
        freedom = units.n - self.restricted * units.basis.rank - 2 * (self.adjustment is not None)
        if freedom < 1:
            raise InputError(
                f"An adjusted likelihood needs {1 - freedom} more sampled unit(s) than the "
                f'{units.n} here. Drop terms from the formula, or use "reml".'
            )
        upper = reach * ceiling(profile, freedom)
        if self.adjustment is None:
            return Curve.through(
                lambda A: deviance(profile, A, self.restricted), upper, units.smallest
            )
        # Below this point the adjustment rises faster than any likelihood can fall.
        lower = 0.1 / (units.n * _total(units, 0.0, 1))
        return Curve.through(
            lambda A: deviance(profile, A, self.restricted) - 2 * self._adjust(units, A),
            upper,
            shift=0.0,
            lower=lower,
        )

    def _adjust(self, units: Compression, A: Array) -> Array:
        if self.adjustment == "log":
            return np.log(A)
        return np.log(np.arctan(A * (precision(units, A) @ units.count))) / units.n

    def asymptotics(self, units: Compression, A: float) -> tuple[float, float]:
        """Datta and Lahiri (2000); Li and Lahiri (2010)."""
        weights, information = precision(units, A)[0], _total(units, A, 2)
        drift = 0.0 if self.restricted else -np.trace(_ratio(units, weights, weights**2))
        if self.adjustment == "log":
            drift += 2 / A
        return 2 / information, drift / information

    def sampling_variance(self, units: Compression, A: float) -> float:
        """The inverse of the expected information."""
        if not self.restricted:
            return 2 / _total(units, A, 2)
        return 2 / _trace_square(units, precision(units, A)[0], np.ones_like(units.nodes))


class FayHerriotMoments(VarianceRule):
    """Solve Σ r²/(A + σ²) = n − p (Fay and Herriot; Paule and Mandel)."""

    def estimate(self, profile: Profile) -> Array:
        """The root, which is unique."""
        units, freedom = profile.compression, _freedom(profile.compression)
        return Curve.through(
            lambda A: profile.scan(precision(units, A))[0] - freedom,
            ceiling(profile, freedom),
            units.smallest,
        ).root()

    def asymptotics(self, units: Compression, A: float) -> tuple[float, float]:
        """Datta, Rao and Smith (2005)."""
        first, second = _total(units, A, 1), _total(units, A, 2)
        return 2 * units.n / first**2, 2 * (units.n * second - first**2) / first**3

    def sampling_variance(self, units: Compression, A: float) -> float:
        """The asymptotic variance, with n − p degrees of freedom."""
        return self.asymptotics(units, A)[0] * units.n / _freedom(units)


class PrasadRao(VarianceRule):
    """A = (Σr² − Σσ²(1 − h))/(n − p), from ordinary least squares."""

    def estimate(self, profile: Profile) -> Array:
        """The unbiased estimate, truncated at zero."""
        return _match_moment(profile, np.ones_like(profile.compression.nodes))


class DerSimonianLaird(VarianceRule):
    """The same moment match, with weights 1/σ²."""

    def estimate(self, profile: Profile) -> Array:
        """The unbiased estimate, truncated at zero."""
        return _match_moment(profile, 1 / profile.compression.nodes)

    def asymptotics(self, units: Compression, A: float) -> tuple[float, float]:
        """The exact variance before truncation, and no bias."""
        return self.sampling_variance(units, A), 0.0

    def sampling_variance(self, units: Compression, A: float) -> float:
        """2 tr((P₀V)²)/(tr P₀)², expanded in A so that no large terms cancel at A = 0."""
        weights, ones = 1 / units.nodes, np.ones_like(units.nodes)
        trace = _trace(units, weights, ones)
        square = A**2 * _trace_square(units, weights, ones) + 2 * A * trace
        return 2 * (square + _freedom(units)) / trace**2


class IteratedMoments(VarianceRule):
    """The fixed point of A = (Σr² − (n − p)/n Σσ²)₊/(n − p) (Xie, Kou and Brown)."""

    def estimate(self, profile: Profile) -> Array:
        """The smallest fixed point."""
        units, freedom = profile.compression, _freedom(profile.compression)
        ones = np.ones((1, len(units.nodes)))
        least, ordinary, _ = profile.scan(ones)
        gram, noise = units.gram.combine(ones), units.count @ units.nodes / units.n

        def excess(A: Array) -> Array:
            coefficients = profile.scan(precision(units, A))[1]
            return (least + gram.quadratic(coefficients - ordinary).T) / freedom - noise - A

        return Curve.through(excess, ceiling(profile, freedom), units.smallest).root()


RULES: dict[str, VarianceRule] = {
    "reml": MaximumLikelihood(restricted=True),
    "ml": MaximumLikelihood(restricted=False),
    "fh": FayHerriotMoments(),
    "prasad-rao": PrasadRao(),
    "dl": DerSimonianLaird(),
    "mm": IteratedMoments(),
    "amrl": MaximumLikelihood(restricted=True, adjustment="log"),
    "ampl": MaximumLikelihood(restricted=False, adjustment="log"),
    "amrl-yl": MaximumLikelihood(restricted=True, adjustment="arctan"),
    "ampl-yl": MaximumLikelihood(restricted=False, adjustment="arctan"),
}


def _match_moment(profile: Profile, weights: Array) -> Array:
    """Solve z′Pz = A tr P + tr Pσ² for A."""
    units = profile.compression
    slope = _trace(units, weights, np.ones_like(weights))
    if slope < 1e-6 * (weights @ units.count):
        raise InputError(
            "A few standard errors are so much smaller than the rest that this moment estimator "
            'cannot be computed accurately. Use "reml" or "fh".'
        )
    excess = profile.scan(weights[None])[0][:, 0] - _trace(units, weights, units.nodes)
    return np.maximum(excess / slope, 0)


def _freedom(units: Compression) -> int:
    return units.n - units.basis.rank


def _total(units: Compression, A: float, power: int) -> float:
    """Σ (A + σ²)^−power."""
    return float(precision(units, A)[0] ** power @ units.count)


def _ratio(units: Compression, weights: Array, other: Array) -> Array:
    """(X′·other·X)(X′WX)⁻¹."""
    return units.factor(weights[None]).solve(units.gram.combine(other[None]).dense())[0]


def _trace(units: Compression, weights: Array, diagonal: Array) -> float:
    """tr PV, for P = W − WX(X′WX)⁻¹X′W and a diagonal V."""
    both = weights * diagonal
    return float(both @ units.count - np.trace(_ratio(units, weights, weights * both)))


def _trace_square(units: Compression, weights: Array, diagonal: Array) -> float:
    """tr (PV)²."""
    both = weights * diagonal
    once, twice = _ratio(units, weights, weights * both), _ratio(units, weights, weights * both**2)
    whole = both**2 @ units.count
    return float(max(whole - 2 * np.trace(twice) + np.sum(once * once.T), 1e-13 * whole))

"""Scales to fit on, and the way back from each."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from ebformula.numerics.arrays import Array, Mask
from ebformula.numerics.mixtures import Distributions, Mixture

_ORDINARY = 0.5  # a variance of log θ that needs no taming


class Transform(ABC):
    """A rising map from the scale that is reported to the scale that is fitted."""

    name: str
    bounds: tuple[float, float]
    # Whether the bias correction uses the MSE, rather than the posterior variance alone.
    corrects_with_mse = False

    @abstractmethod
    def forward(self, values: Array) -> Array:
        """To the fitted scale."""

    @abstractmethod
    def slope(self, values: Array) -> Array:
        """The derivative of `forward`."""

    @abstractmethod
    def inverse(self, values: Array) -> Array:
        """Back to the reported scale."""

    @abstractmethod
    def normal_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and variance of inverse(θ), for a normal θ."""

    def variance(self, direct: Array, fitted: Array) -> Array:
        """The sampling variance of a direct estimate, from that on the fitted scale."""
        return fitted / self.slope(direct) ** 2

    def tame(self, distributions: Distributions, variance: Array, largest: float) -> Distributions:
        """Posteriors whose mean on the reported scale is not set by a far tail."""
        return distributions

    def moments(self, distributions: Distributions, offset: Array) -> tuple[Array, Array]:
        """The mean and variance of inverse(θ + offset), for θ of any law."""

        def piece(mixture: Mixture, rows: slice) -> Array:
            means, variances = self.normal_moments(mixture.means + offset[rows], mixture.variances)
            mapped = Mixture(mixture.weights, means, variances)
            return np.stack([mapped.mean(), mapped.variance()])

        mean, variance = distributions.map(piece, cost=4)
        return mean, variance

    def mse(self, fitted: Array, mse: Array, estimate: Array) -> Array:
        """The MSE of `estimate`, given the estimate and MSE on the fitted scale."""
        mean, variance = self.normal_moments(fitted, mse)
        return variance + (mean - estimate) ** 2


class DeltaTransform(Transform):
    """A transform of z itself, whose standard error follows by the delta method."""

    def outside(self, values: Array) -> Mask:
        """Which values the transform cannot take."""
        return (values <= self.bounds[0]) | (values >= self.bounds[1])


class Log(DeltaTransform):
    """exp(t + M/2), with MSE estimate²·M: the crude correction of Neves, Silva and Correa."""

    name, bounds, corrects_with_mse = "log", (0.0, np.inf), True

    def forward(self, values: Array) -> Array:
        return np.log(values)

    def inverse(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(values)

    def slope(self, values: Array) -> Array:
        return 1 / values

    def normal_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        expected = np.exp(mean + variance / 2)
        return expected, expected**2 * np.expm1(variance)

    def tame(self, distributions: Distributions, variance: Array, largest: float) -> Distributions:
        """Under a heavy tail E exp θ is infinite, so wide components are narrowed.

        None lifts its mean above the `largest` direct estimate, and one that is wider than the
        unit's whole `variance` lifts it at most halfway there.
        """
        own = np.broadcast_to(variance, (len(variance), distributions.n))

        def at(rows: slice) -> Mixture:
            mixture = distributions.at(rows)
            room = largest - mixture.means
            most = np.maximum(np.clip(own[:, None, rows], room, 2 * room), _ORDINARY)
            return replace(mixture, variances=np.minimum(mixture.variances, most))

        return replace(distributions, at=at)

    def mse(self, fitted: Array, mse: Array, estimate: Array) -> Array:
        return estimate**2 * mse


class Logit(DeltaTransform):
    """The posterior mean of the proportion, by quadrature."""

    name, bounds = "logit", (0.0, 1.0)

    # The trapezoid rule converges geometrically for a smooth integrand with normal tails.
    _NODES = np.linspace(-7.2, 7.2, 49)
    _WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()

    def forward(self, values: Array) -> Array:
        return np.log(values) - np.log1p(-values)

    def inverse(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-values))

    def slope(self, values: Array) -> Array:
        return 1 / (values * (1 - values))

    def normal_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        centre, sd = self.inverse(mean), np.sqrt(variance)
        first, second = np.zeros((2, *np.broadcast_shapes(centre.shape, sd.shape)))
        for node, weight in zip(self._NODES, self._WEIGHTS, strict=True):
            gap = self.inverse(mean + sd * node) - centre
            first += weight * gap
            second += weight * gap**2
        return centre + first, np.maximum(second - first**2, 0)


class Arcsine(Transform):
    """The posterior mean of sin²θ, with θ held inside [0, π/2]."""

    name, bounds = "arcsine", (0.0, 1.0)

    def forward(self, values: Array) -> Array:
        return np.arcsin(np.sqrt(values))

    def slope(self, values: Array) -> Array:
        return 0.5 / np.sqrt(values * (1 - values))

    def variance(self, direct: Array, fitted: Array) -> Array:
        """p(1 − p)/(n − 1), where the fitted variance is 1/4n."""
        return direct * (1 - direct) / np.maximum(0.25 / fitted - 1, 1)

    def inverse(self, values: Array) -> Array:
        return np.sin(np.clip(values, 0, np.pi / 2)) ** 2

    def normal_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        mean, variance = np.broadcast_arrays(mean, np.minimum(variance, 25))
        held = np.clip(mean, 0, np.pi / 2)
        cosine, lost = np.cos(2 * held), -np.expm1(-4 * variance)
        first = cosine * np.exp(-2 * variance)  # E cos 2θ over the whole line
        second = lost * (1 - cosine**2 + lost * (cosine**2 - 0.5))  # Var cos 2θ
        sd = np.sqrt(variance)
        near = (np.minimum(held, np.pi / 2 - held) < 6.5 * sd) & (sd > 0)
        first[near] = _held_cosine(2, mean[near], sd[near])
        second[near] = (1 + _held_cosine(4, mean[near], sd[near])) / 2 - first[near] ** 2
        return np.clip((1 - first) / 2, 0, 1), np.maximum(second, 0) / 4


def _held_cosine(frequency: int, mean: Array, sd: Array) -> Array:
    """E cos(frequency × θ) for a normal θ held inside [0, π/2], by its characteristic function."""
    from scipy.special import ndtr

    low, high, turn = -mean / sd, (np.pi / 2 - mean) / sd, 1j * frequency * sd
    inside = np.exp(1j * frequency * mean + turn**2 / 2) * (ndtr(high - turn) - ndtr(low - turn))
    return inside.real + ndtr(low) + np.cos(frequency * np.pi / 2) * ndtr(-high)


DELTA_TRANSFORMS: dict[str, DeltaTransform] = {"log": Log(), "logit": Logit()}

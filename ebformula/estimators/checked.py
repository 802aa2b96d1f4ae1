"""The default method: REML, unless the data clearly reject Var z = A + σ²."""

from dataclasses import dataclass, replace

import numpy as np

from ebformula.error_models.noisy import NoisyErrors
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.fay_herriot_fit import FayHerriotFit
from ebformula.estimators.growing import GrowingVariance
from ebformula.estimators.guarded import normal_of
from ebformula.estimators.separately import Separately
from ebformula.estimators.variance import ceiling, weighted_deviance
from ebformula.numerics.arrays import Array, with_columns
from ebformula.numerics.compression import Profile
from ebformula.numerics.search import Curve
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

# Twice the gain in restricted log-likelihood that a departure needs. Where the model holds, each
# of the two reaches it about once in 1,300 data sets.
_CLEAR = 10.0
_LEAST_FREEDOM = 8  # with fewer, the check would seldom find even a gross departure
_POWERS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Checked(Estimator):
    """REML, or one of two departures from it if that gains 10 in twice the restricted likelihood.

    Var z may grow faster than A + σ², because the effects grow with size: then
    log A = a + s·log σ². Or it may grow more slowly, because standard errors of unknown origin are
    noisy: then σ² is in proportion to (se²)^w, with w < 1.

    Parameters
    ----------
    noise : bool
        Whether the second departure is allowed.
    """

    noise: bool = True

    @property
    def name(self) -> str:
        """``"default"``."""
        return "default"

    @property
    def uses_scale(self) -> bool:
        """With ``scale=`` it is plain REML."""
        return True

    @property
    def takes_counts(self) -> bool:
        """With counts it is REML on their own likelihood."""
        return True

    def takes_shared(self, counts: bool) -> bool:
        """With shared terms or ``cov(V)`` it is plain REML."""
        return True

    def fit(self, sample: Sample) -> Fit:
        """Screen each departure by its score, and fit those that may be real."""
        if len(sample.z) > 1:
            return Separately(
                self, sample, [self.fit(sample.with_responses(z[None])) for z in sample.z]
            )
        given = sample.units
        if (
            given.W is not None
            or given.errors.counts
            or given.is_joint
            or given.has_several_factors
        ):
            return FayHerriot().fit(sample)
        profile = sample.profile()
        plain, units = FayHerriot().fit_profile(sample, profile), profile.compression
        enough = units.n - units.basis.rank >= _LEAST_FREEDOM
        if not (sample.errors.checked and enough and units.largest > 1.01 * units.smallest):
            return plain
        # In a small sample the score can fall well short of the likelihood ratio.
        screen = np.clip(_CLEAR**0.5 - 15 / units.n**0.5, 1.5, 2.5)
        with_log, with_variance, flatness = _scores(plain, profile)
        gains: list[tuple[float, Fit]] = [(_CLEAR, plain)]
        if max(with_log, with_variance) > screen:
            growing = GrowingVariance().fit(sample)
            gain = growing.gain_over(plain.A[0]) * (growing.line[0, 1] > 0)
            gains.append((gain / _inflation(growing), growing))
        may_be_noisy = self.noise and sample.errors.of_unknown_origin
        if may_be_noisy and max(flatness, -with_variance) > screen:
            gain, power = _best_power(profile)
            if gain > _CLEAR and not _is_mimicked(sample):
                flattened = _OnFlattened().fit(_flattened(sample, power))
                gains.append((gain / _inflation(flattened), flattened))
        return max(gains, key=lambda pair: pair[0])[1]


class _OnFlattened(FayHerriot):
    """REML, named so as not to pass for the textbook fit."""

    @property
    def name(self) -> str:
        return "reml, noisy se"


def _inflation(fit: Fit) -> float:
    """(kurtosis − 1)/2 of the residuals: the factor by which heavy tails inflate a gain."""
    normal = normal_of(fit.posterior())
    squares = (normal.sample.z - normal.prior_mean)[0] ** 2 / (normal.A + normal.sample.variance)[0]
    return max(float(squares.var() / max(squares.mean() ** 2, 1e-30)) / 2, 1.0)


def _scores(fit: FayHerriotFit, profile: Profile) -> Array:
    """Standardised scores, A being free, for Var z rising with log σ², with σ², and flattening."""
    units, step = profile.compression, fit.beta[:1] - profile.start[:1]
    steps = np.broadcast_to(step, (len(units.nodes), *step.shape))
    squares = profile.squares[0] - 2 * profile.cross[:, 0] @ step[0]
    squares += units.gram.quadratic(steps)[:, 0]
    weights, logs = 1 / (fit.A[0] + units.nodes), np.log(units.nodes / units.smallest)
    surprise = weights * squares * units.n / (units.n - units.basis.rank) - units.count
    centre = (units.count * units.nodes) @ logs / (units.count @ units.nodes)
    changes = weights * np.stack([logs / weights.max(), units.nodes, units.nodes * (centre - logs)])
    unit = weights / weights.max()
    changes -= np.outer(changes @ (unit * units.count) / (unit**2 @ units.count), unit)
    return changes @ surprise / np.sqrt(np.maximum(2 * changes**2 @ units.count, 1e-300))


def _best_power(profile: Profile) -> tuple[float, float]:
    """The gain in twice the restricted log-likelihood at the best w, and that w."""
    units = profile.compression
    upper, nodes = ceiling(profile, units.n - units.basis.rank), units.nodes / units.largest

    def least_deviance(power: float) -> float:
        variance = nodes**power * (units.count @ units.nodes) / (units.count @ nodes**power)

        def deviance(A: Array) -> Array:
            return weighted_deviance(profile, 1 / (A[:, None] + variance), restricted=True)[:1]

        curve = Curve.through(deviance, upper, variance.min())
        return float(curve(curve.argmin()[:, None])[0, 0])

    deviances = np.array([least_deviance(power) for power in _POWERS])
    # The vertex of the parabola through the best three.
    k = int(np.clip(deviances.argmin(), 1, len(_POWERS) - 2))
    left, middle, right = deviances[k - 1 : k + 2]
    bend = left - 2 * middle + right
    step = np.clip((left - right) / bend / 2, -1, 1) if bend > 0 else deviances.argmin() - k
    return deviances[-1] - deviances.min(), float(_POWERS[k] + step * _POWERS[1])


def _is_mimicked(sample: Sample) -> bool:
    """Whether effects whose mean and spread both move with precision explain the data better."""
    terms = np.column_stack([np.ones(sample.n), np.log(sample.variance)])
    lined = Sample(sample.z, replace(sample.units, X=with_columns(sample.X, terms)))
    growing = GrowingVariance().fit(lined)
    gain = growing.gain_over(FayHerriot().fit_constant(lined).A[0]) * (growing.line[0, 1] > 0)
    return bool(gain > max(_best_power(lined.profile())[0], _CLEAR))


def _flattened(sample: Sample, power: float) -> Sample:
    factor = float(sample.variance.mean() / np.mean(sample.variance**power))
    errors = NoisyErrors(power=power, factor=factor)
    return sample.with_errors(*errors.extend(errors, sample.z[0], sample.variance, None))

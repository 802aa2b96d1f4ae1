"""The average squared error of these estimates, with the tuning's cost and without a prior.

By Stein's lemma the risk is mean[(θ̂ − z)² − σ² + 2σ²·∂θ̂/∂z]. The derivative is γ, which is known,
plus the response of the tuning. That part is measured by refitting on z + δσε and taking away the
response that γ accounts for (Efron's covariance penalty, with γ as a control variate).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from ebformula.inference.replicates import Noise, Replication
from ebformula.numerics.arrays import Array
from ebformula.posteriors.base import Posterior
from ebformula.protocol import Fit
from ebformula.sample import LEAST_LOSS_WEIGHT, Sample

# The bias is of order δ², but a jump is crossed only with probability of order δ.
_SMOOTH_DELTA, _JUMP_DELTA = 0.001**0.5, 0.005**0.5

# What is added to a fit's (B, n) estimates afterwards, as benchmarking does.
Adjustment = Callable[[Fit], Array]


@dataclass(frozen=True)
class Risk:
    """An estimate of mean (θ̂ − θ)² over the shrunk units, on the scale that was fitted.

    With ``loss_weights=`` the means are weighted.

    Attributes
    ----------
    estimate : float
        The estimate, tuning included. It is unbiased, so noise can take it below zero.
    se : float
        Its standard error about the true mean squared error: sampling and Monte Carlo together.
    direct : float
        The risk of the direct estimates, mean σ².
    monte_carlo_se : float
        The part of `se` that more replicates would remove.
    reps, failed : int
        The number of refits tried, and of those that failed.
    balanced, balanced_se : float
        The risk relative to the direct estimates', and its standard error, with each unit's error
        divided by σ² + median σ², so that a few noisy units cannot dominate.
    """

    estimate: float
    se: float
    direct: float
    monte_carlo_se: float
    reps: int
    failed: int
    balanced: float
    balanced_se: float

    @property
    def relative(self) -> float:
        """`estimate` over `direct`: below 1, shrinking helped."""
        return self.estimate / self.direct if self.direct else np.nan

    @property
    def note(self) -> str | None:
        """What a negative estimate means."""
        if self.estimate >= 0:
            return None
        return (
            "The estimated risk is negative, which a true risk cannot be: noise has taken it below "
            "zero. Read it as too small to measure, and check that the standard errors are not "
            "overstated."
        )

    def __str__(self) -> str:
        text = (
            f"Risk {self.estimate:.4g} (standard error {self.se:.2g}): {self.relative:.1%} of the "
            f"direct estimates' {self.direct:.4g}."
        )
        failures = f"{self.failed} of {self.reps} refits failed." if self.failed else None
        return " ".join(filter(None, [text, self.note, failures]))


@dataclass(frozen=True, eq=False)
class RiskProbe:
    """A rule's estimates, and what each replicate says that its tuning costs."""

    posterior: Posterior
    costs: Array  # (reps, 2) under the two `_weightings`; NaN where the refit failed

    @classmethod
    def of(
        cls,
        fit: Fit,
        replication: Replication,
        adjust: Adjustment | None = None,
        truth: Sample | None = None,
    ) -> "RiskProbe":
        """Probe the fit, under the errors of `truth` or else its own.

        The same replication gives every rule the same draws.
        """
        posterior, sample = fit.posterior(), truth or fit.sample
        shift = 0.0 if adjust is None else adjust(fit)
        task = partial(_cost, fit, sample, _weightings(sample), posterior, adjust, shift)
        adjusted = Posterior(sample, posterior.mean + shift, posterior.prior_mean, posterior.secant)
        return cls(adjusted, replication.collect(task, sample, "risk"))

    @property
    def cost(self) -> float:
        """What the tuning adds to the risk."""
        return float(np.nanmean(self.costs[:, 0]))

    def risk(self) -> Risk:
        """The estimate and its standard error."""
        posterior, sample = self.posterior, self.posterior.sample
        weights = _weightings(sample)
        own = (sample.z, sample.variance, posterior.mean, posterior.gamma)
        estimates = weights @ posterior.losses()[0] + np.nanmean(self.costs, axis=0)
        monte_carlo = [_variance_of_mean(costs) for costs in self.costs.T]
        se = np.sqrt(
            np.add([sample.errors.loss_variance(*own, each) for each in weights], monte_carlo)
        )
        direct = [np.average(sample.direct_variance().ravel(), weights=each) for each in weights]
        # With no events at all, the direct estimates' variance is estimated as zero.
        scale = direct[1] or np.nan
        return Risk(
            estimate=float(estimates[0]),
            se=float(se[0]),
            direct=float(direct[0]),
            monte_carlo_se=monte_carlo[0] ** 0.5,
            reps=len(self.costs),
            failed=int(np.isnan(self.costs[:, 0]).sum()),
            balanced=float(estimates[1] / scale),
            balanced_se=float(se[1] / scale),
        )

    def difference_se(self, other: "RiskProbe") -> float:
        """The standard error of the difference in risk, from which the shared noise cancels."""
        sampling = difference_variance(self.posterior.sample, self.posterior, other.posterior)[0]
        return float(np.sqrt(sampling + _variance_of_mean((self.costs - other.costs)[:, 0])))


def difference_variance(sample: Sample, ours: Posterior, theirs: Posterior) -> Array:
    """The (B,) sampling variances of the difference between two rules' SURE."""
    variance, units = sample.direct_variance(), sample.units
    bias = sample.errors.sum_variance(variance, units.weigh(ours.mean - theirs.mean))
    noise = np.sum(units.weigh(variance * (ours.gamma - theirs.gamma)) ** 2, axis=1)
    return 4 * (bias + noise) / sample.n**2


def balanced_weights(sample: Sample, A: Array | float = 0.0) -> Array:
    """Loss weights of 1/(A + σ² + median σ²), under which no few units can dominate.

    Any that the user gave are kept in proportion, until a unit's stake is large for the rest's.
    """
    given = sample.units.weigh(np.ones(sample.n))
    stakes = given * (A + sample.variance)
    # The median is over the units that count, however many the user has left out.
    typical = np.median((given * sample.variance)[given > 2 * LEAST_LOSS_WEIGHT])
    return given / (stakes + typical)


def _weightings(sample: Sample) -> Array:
    """The loss's own weights and the balanced ones, each summing to one: (2, n)."""
    weights = np.stack([sample.units.weigh(np.ones(sample.n)), balanced_weights(sample)])
    return weights / weights.sum(axis=1, keepdims=True)


def compare(fits: Mapping[str, Fit], replication: Replication) -> dict[str, dict[str, float]]:
    """A row of figures for each fit and for the direct estimates, best first."""
    samples = [fit.sample for fit in fits.values()]
    # If a method found the standard errors noisy, that holds for the errors of them all.
    sample = max(samples, key=lambda each: each.errors.revises_variances)
    trials = {name: RiskProbe.of(fit, replication, truth=sample) for name, fit in fits.items()}
    unshrunk = Posterior(sample, sample.z, sample.z, np.ones((1, 1)))
    trials["direct"] = RiskProbe(unshrunk, np.zeros((replication.reps, 2)))
    risks = {name: trial.risk() for name, trial in trials.items()}
    ranking = sorted(risks, key=lambda name: risks[name].estimate)
    fitted = {name: fit.posterior() for name, fit in fits.items()}
    variances = {name: posterior.prior_variance for name, posterior in fitted.items()}
    return {
        name: {
            "risk": risks[name].estimate,
            "se": risks[name].se,
            "relative": risks[name].relative,
            "difference": risks[name].estimate - risks[ranking[0]].estimate,
            "difference_se": trials[name].difference_se(trials[ranking[0]]),
            "gamma": float(fitted.get(name, unshrunk).gamma.mean()),
            "prior_variance": np.nan if (A := variances.get(name)) is None else float(np.median(A)),
            "failed": risks[name].failed,
        }
        for name in ranking
    }


def _cost(
    fit: Fit,
    sample: Sample,
    weights: Array,
    posterior: Posterior,
    adjust: Adjustment | None,
    shift: Array | float,
    noise: Noise,
) -> Array:
    """Twice the covariance with z of what tuning adds to the estimates, by replicate: (R, 2)."""
    delta = _JUMP_DELTA if fit.jumps else _SMOOTH_DELTA
    steps, stakes = sample.errors.probe(
        sample.z, sample.variance, posterior.mean, weights.mean(axis=0), delta, noise.on(sample)
    )
    refit = fit.refit(sample.z + steps)
    response = refit.posterior().mean - posterior.mean - posterior.secant * steps
    if adjust is not None:
        response += adjust(refit) - shift
    return 2 * (stakes * response) @ weights.T


def _variance_of_mean(values: Array) -> float:
    values = values[~np.isnan(values)]
    return float(values.var(ddof=1) / len(values)) if len(values) > 1 else np.nan

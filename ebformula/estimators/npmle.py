"""The nonparametric maximum-likelihood prior (Kiefer and Wolfowitz 1956)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ebformula.errors import InputError
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.flexible import FlexibleFit
from ebformula.estimators.guarded import normal_of, tail_at, tail_of
from ebformula.estimators.linear import RegressionFit
from ebformula.estimators.npmle_law import GAP, CountReadings, Readings
from ebformula.findings import Coefficients, Details, Equation, Likelihood
from ebformula.numerics.arrays import Array
from ebformula.numerics.mixtures import Mixture
from ebformula.numerics.simplex import mixture_weights
from ebformula.posteriors.base import BayesPosterior, Posterior
from ebformula.posteriors.counts import CountPosterior
from ebformula.posteriors.mixture import MixturePosterior, MixturePrior, Tail
from ebformula.protocol import Estimator, Fit
from ebformula.sample import Sample

MAX_GRID = 5_000
_AFFORDABLE = 2.0  # the log-likelihood that smoothing may cost
_NULLS = 1.0  # pseudo-units at zero; more would bias the chances of continuous effects downwards
_BLUR_STEP = 0.4  # how closely the log of the smoothing variance is found


@dataclass(frozen=True, eq=False)
class NPMLE(Estimator):
    """θ_i = m(x_i) + s(w_i)·u_i, with the law of u by maximum likelihood over all laws on a grid.

    m and s come from the normal model fitted by REML; without ``scale=``, s is 1. With ``log(se)``
    in both formulas this is Chen's CLOSE, and with ``z ~ 0`` it is the classical estimator.

    Parameters
    ----------
    grid : array_like, optional
        The values that u may take. By default they follow the data, at most a quarter of a standard
        error apart. If that takes more than 300, fewer are used, each widened to a narrow normal.
        Only the default prior gets a heavy tail, and is smoothed for the MSE and for decisions.

    Examples
    --------
    >>> import ebformula as ebf
    >>> data = {"z": [-5.2, -4.9, 4.8, 5.1], "se": [1.0] * 4}
    >>> ebf.eb("z ~ 0 | se", data).fit(ebf.NPMLE(grid=[-5, 0, 5])).fittedvalues.round(6).tolist()
    [-5.0, -5.0, 5.0, 5.0]
    """

    grid: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.grid is None:
            return
        grid = np.asarray(self.grid)
        if grid.dtype.kind not in "iuf" or grid.ndim != 1 or not np.isfinite(grid).all():
            raise InputError("grid must list finite values, as np.linspace(-3, 3, 300) does.")
        if not 0 < len(grid) <= MAX_GRID:
            raise InputError(f"grid must have from 1 to {MAX_GRID:,} values; got {len(grid):,}.")
        object.__setattr__(self, "grid", np.unique(grid.astype(float)))

    @property
    def name(self) -> str:
        """``"npmle"``."""
        return "npmle"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "empirical Bayes under the nonparametric maximum-likelihood prior (Kiefer and "
            "Wolfowitz 1956)"
        )

    @property
    def uses_scale(self) -> bool:
        """``scale=`` gives s."""
        return True

    @property
    def takes_counts(self) -> bool:
        """The prior is then on the link scale."""
        return True

    def fit(self, sample: Sample) -> Fit:
        """Fit m and s, then the law of the standardised effects."""
        normal = FayHerriot().fit(sample)
        assert isinstance(normal, RegressionFit)
        grid = None if self.grid is None else np.asarray(self.grid)
        laws, gaps = zip(*(each.fit_law(grid) for each in _readings(normal)), strict=True)
        shape = np.zeros((3, len(laws), max(law.shape[1] for law in laws), 1))
        for k, law in enumerate(laws):
            shape[:, k, : law.shape[1], 0] = law
        tail = tail_of(normal_of(normal.posterior())) if grid is None else None
        return NPMLEFit(self, sample, normal, Mixture(*shape), max(gaps), tail)


def _readings(normal: RegressionFit) -> list[Readings]:
    """What each response says of the standardised effects."""
    sample, location = normal.sample, normal.trend(normal.sample)
    scale = np.broadcast_to(_scale(normal, normal.posterior()), location.shape)
    if (trials := sample.errors.counts) is not None:
        return [
            CountReadings.of(trials, *each) for each in zip(sample.z, location, scale, strict=True)
        ]
    return list(map(Readings, (sample.z - location) / scale, np.sqrt(sample.variance) / scale))


def _scale(normal: Fit, posterior: Posterior) -> Array:
    """s for the posterior's units."""
    sample = normal.sample
    if sample.units.W is None or posterior.prior_variance is None:
        return np.ones((1, 1))
    # Where the normal model finds A = 0, the residuals must still have a scale.
    floor = (1.0 if sample.errors.counts else sample.variance.min()) / sample.n
    return np.sqrt(np.maximum(posterior.prior_variance, floor))


@dataclass(frozen=True, eq=False)
class NPMLEFit(FlexibleFit):
    """A fitted law for the standardised effects."""

    normal: RegressionFit
    shape: Mixture
    gap: float
    tail: Tail | None

    def predict(self, sample: Sample) -> BayesPosterior:
        """Bayes' rule under the fitted prior."""
        normal = self.normal.predict(sample)
        tail = self.tail and tail_at(self.tail, normal_of(normal))
        location, scale = self.normal.trend(sample), _scale(self.normal, normal)
        prior = MixturePrior(location, scale, self.shape, tail)
        return (CountPosterior if sample.errors.counts else MixturePosterior).under(sample, prior)

    def predict_unsampled(self, sample: Sample) -> BayesPosterior:
        """The prior, which an infinite σ² gives."""
        return self.predict(sample)

    def gamma_curve(self, variance: Array) -> Array:
        """For counts, whose size σ² does not fix, the normal model's."""
        if self.sample.errors.counts:
            return self.normal.gamma_curve(variance)
        return super().gamma_curve(variance)

    @property
    def converged(self) -> bool:
        """Whether the duality gap closed."""
        return self.normal.converged and self.gap <= max(GAP, 1e-9 * self.sample.n)

    @property
    def refit_cost(self) -> float:
        """Each solves for a whole law."""
        return 4.0 if self.sample.errors.counts else 2.0

    def generator(self) -> Fit:
        """A supported default prior is smoothed first."""
        return self._smoothest if self.tail and self.supported else super().generator()

    @cached_property
    def _smoothest(self) -> "NPMLEFit":
        """The same fit with the widest components that cost little likelihood.

        The maximum is always a few atoms, even for a smooth truth, and claims too much certainty
        about which side of a threshold a unit is on.
        """
        readings, least = _readings(self.normal)[0], self.likelihood().value - _AFFORDABLE
        best, high = self, np.log(readings.values.var())
        low = np.log(readings.errors.min() ** 2 / self.sample.n)
        while high - low > _BLUR_STEP:
            middle = (low + high) / 2
            law, gap = readings.fit_law(None, np.exp(middle))
            trial = replace(self, shape=Mixture(*law[:, None, :, None]), gap=gap)
            if trial.likelihood().value >= least:
                best, low = trial, middle
            else:
                high = middle
        return best

    def null_chance(self, rows: Sample | None) -> Array | float:
        """Under a prior that adds exact zeros, as many as the data make plausible.

        No smooth prior can be told from one with such a spike. Without it, a null unit would count
        as half above zero, and the chance of a wrong sign would be understated.
        """
        if self.tail is None or self.sample.errors.counts:
            return 0.0
        if rows is not None and not rows.observed:
            return float(self._null_weights[0])
        joint = self._null_weights[:, None] * self._null_likelihoods(rows or self.sample)
        return joint[0] / joint.sum(axis=0)

    def _null_likelihoods(self, sample: Sample) -> Array:
        """(J, n): for θ = 0, for each fitted component, and for three wider normals."""
        normal = normal_of(self.normal.predict(sample))
        widths = (normal.A + np.median(self.sample.variance) / 4) * np.array([[1], [3], [10]])
        shape = self._smoothest.shape if self.supported else None
        means = [np.zeros((1, sample.n)), normal.prior_mean + 0 * widths]
        variances = [np.zeros((1, 1)), widths]
        if shape is None:
            means, variances = [*means, normal.prior_mean], [*variances, normal.A]
        else:
            scale = _scale(self.normal, normal)
            means.append(normal.prior_mean + scale * shape.means[0])
            variances.append(scale**2 * shape.variances[0])
        totals = np.vstack([each + sample.variance for each in variances])
        logs = -((sample.z - np.vstack(means)) ** 2 / totals + np.log(totals)) / 2
        return np.exp(np.maximum(logs - logs.max(axis=0), -150))

    @cached_property
    def _null_weights(self) -> Array:
        some = self.sample.take(self.sample.order[:: self.sample.n // 50_000 + 1])
        likelihoods = self._null_likelihoods(some)
        count = len(likelihoods)
        # Half a unit more, known to be null, settles what the likelihood leaves open.
        likelihoods = np.column_stack([likelihoods, np.append(1, np.full(count - 1, 1e-60))])
        return mixture_weights(
            likelihoods, np.append(np.ones(some.n), _NULLS), np.full(count, 1 / count), 1e-4
        )[0]

    def coefficients(self) -> Coefficients | None:
        """The normal model's."""
        return self.normal.coefficients()

    def equation(self) -> Equation | None:
        """What those solve."""
        return self.normal.equation()

    def scale_coefficients(self) -> Coefficients | None:
        """The normal model's, for log s²."""
        return self.normal.scale_coefficients()

    def likelihood(self) -> Likelihood:
        """The mixture likelihood, which has no fixed number of parameters."""
        value = self.predict(self.sample).log_likelihood()[0]
        return Likelihood(float(value), None)

    def details(self) -> Details:
        """The size of the support."""
        return Details({"Nonparametric prior": {"support points": self.shape.weights.size}})

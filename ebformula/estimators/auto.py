"""A convex average of rules, with the weights that minimise estimated risk."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.checked import Checked
from ebformula.estimators.crossfit import CrossFit
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.monotone import MonM
from ebformula.estimators.npmle import NPMLE
from ebformula.estimators.precision_trend import WithPrecision
from ebformula.estimators.rules import find_rule
from ebformula.estimators.sure import Sure2
from ebformula.estimators.training import varying_columns
from ebformula.inference.replicates import Replication
from ebformula.inference.risk import RiskProbe
from ebformula.numerics.arrays import Array, transpose
from ebformula.numerics.simplex import simplex_quadratic
from ebformula.posteriors.base import LinearPosterior, Posterior
from ebformula.protocol import Details, Estimator, Fit, Labeller
from ebformula.sample import Sample

_NPMLE_FROM = 1_000  # units; with fewer, its tuning costs more than it can gain
_SMOOTHING = 0.25


@dataclass(frozen=True, eq=False)
class Auto(Estimator):
    """Average candidate rules, with the convex weights that minimise the average's estimated risk.

    Each candidate is charged for its own tuning, as in `Results.risk`. A quarter of the criterion
    is the weighted mean of the candidates' own risks, which stops the weights from chasing noise
    (Q-aggregation; Dai, Rigollet and Zhang 2012).

    Parameters
    ----------
    candidates : sequence of str or Estimator, optional
        By default ``reml``, ``sure2`` and ``monm``, each with and without a spline in log(se);
        ``crossfit`` where there are covariates; and ``npmle`` from 1,000 units.
    seed : int
        Seeds the estimates of the candidates' tuning costs, and the default cross-fit.

    Examples
    --------
    >>> import ebformula as ebf
    >>> data = ebf.datasets.simulate_xkb(3, n=500)  # the effect is the variance
    >>> error = ebf.eb("z ~ 1 | known(se)", data).fit(ebf.Auto()).fittedvalues - data["truth"]
    >>> bool((error**2).mean() < 0.05 * (data["se"] ** 2).mean())
    True
    """

    candidates: Sequence[str | Estimator] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.candidates is None:
            return
        if not isinstance(self.candidates, list | tuple) or not self.candidates:
            raise InputError('candidates must be a list of methods, such as ["reml", "monm"].')
        object.__setattr__(self, "candidates", tuple(map(find_rule, self.candidates)))

    @property
    def name(self) -> str:
        """``"auto"``."""
        return "auto"

    @property
    def uses_scale(self) -> bool:
        """Whether any candidate does."""
        return self.candidates is None or any(
            find_rule(each).uses_scale for each in self.candidates
        )

    def bind(self, labeller: Labeller) -> "Auto":
        """Bind each candidate."""
        if self.candidates is None:
            return self
        return replace(
            self, candidates=[find_rule(each).bind(labeller) for each in self.candidates]
        )

    def fit(self, sample: Sample) -> Fit:
        """Fit the candidates, measure what their tuning costs, and weigh them."""
        start = Checked().fit(sample) if sample.X.shape[1] < sample.n else None
        sample = sample if start is None else start.sample
        candidates = list(map(find_rule, self.candidates or self._defaults(sample, start)))
        fits = [candidate.fit(sample) for candidate in candidates]
        # A probe's noise is a few degrees of freedom at any n, so few are needed when n is large.
        replication = Replication(
            int(np.clip(30_000 // sample.n, 6, 48)), self.seed + 1, progress=False
        )
        each = (
            [fits]
            if len(sample.z) == 1
            else [
                [candidate.fit(sample.with_responses(z[None])) for candidate in candidates]
                for z in sample.z
            ]
        )
        costs = np.array(
            [[np.nanmean(RiskProbe.of(fit, replication).costs) for fit in row] for row in each]
        )
        return AutoFit.weigh(self, sample, fits, costs)

    def _defaults(self, sample: Sample, start: Fit | None) -> list[Estimator]:
        rules: list[Estimator] = [
            FayHerriot() if start is None else start.estimator,
            Sure2(),
            MonM(),
        ]
        spare = sample.n - sample.X.shape[1]
        candidates = list(rules) if spare > 0 else []
        predictor = sample.errors.predictor
        informative = predictor is not None and np.ptp(np.log(predictor)) > 1e-6
        if spare >= 20 and informative:
            candidates.append(WithPrecision(FayHerriot(), 1))
            candidates += [WithPrecision(rule, 3 if spare < 2000 else 5) for rule in rules]
        if spare <= 0 or (sample.n >= 25 and len(varying_columns(sample.X))):
            candidates.append(CrossFit(seed=self.seed))
        if spare >= _NPMLE_FROM:
            candidates.append(NPMLE())
        return candidates


@dataclass(frozen=True, eq=False)
class AutoFit(Fit):
    """Fitted candidates and their weights."""

    fits: Sequence[Fit]
    costs: Array  # (B, K) the risk that each candidate's tuning adds
    weights: Array  # (B, K)
    fitted: "AveragePosterior"

    @classmethod
    def weigh(
        cls, estimator: Estimator, sample: Sample, fits: Sequence[Fit], costs: Array
    ) -> "AutoFit":
        """Minimise the criterion, which is quadratic in the weights."""
        parts = [fit.posterior() for fit in fits]
        risks = np.stack([part.sure() for part in parts], axis=1) + costs
        # The average's risk is the mean of the risks, less the candidates' spread about it.
        gaps = np.stack([part.mean - parts[0].mean for part in parts], axis=1)
        gram = (1 - _SMOOTHING) * gaps @ transpose(gaps) / sample.n
        gains = gram.diagonal(axis1=1, axis2=2) - risks + risks.min(axis=1, keepdims=True)
        sizes = (
            np.trace(gram, axis1=1, axis2=2)
            + np.ptp(risks, axis=1)
            + 1e-12 * sample.variance.mean()
        )
        weights = np.stack(
            [
                simplex_quadratic(2 * G / size, c / size)
                for G, c, size in zip(gram, gains, sizes, strict=True)
            ]
        )
        return cls(
            estimator, sample, fits, costs, weights, AveragePosterior.of(sample, parts, weights)
        )

    def posterior(self) -> Posterior:
        """The average of the candidates' estimates."""
        return self.fitted

    def predict(self, sample: Sample) -> Posterior:
        """The same average for new units."""
        return self._average(sample, lambda fit: fit.predict(sample))

    def predict_unsampled(self, sample: Sample) -> Posterior:
        """The average of predictions that do not use σ."""
        return self._average(sample, lambda fit: fit.predict_unsampled(sample))

    def refit(self, responses: Array) -> Fit:
        """Refit the candidates and choose the weights again, at the same tuning costs."""
        fits = [fit.refit(responses) for fit in self.fits]
        return self.weigh(self.estimator, self.sample.with_responses(responses), fits, self.costs)

    @property
    def jumps(self) -> bool:
        """Whether any candidate does: the weights themselves are continuous."""
        return any(fit.jumps for fit in self.fits)

    @property
    def converged(self) -> bool:
        """Whether every candidate did."""
        return all(fit.converged for fit in self.fits)

    def generator(self) -> Fit | None:
        """The prior of the candidate with the most weight."""
        leader = self.fits[int(self.weights[0].argmax())]
        return leader.generator()

    def prior_mean_variance(self, rows: Sample | None) -> Array:
        """The weighted mean of the candidates', which bounds that of their average."""
        total = np.zeros((1, 1))
        for weight, fit in zip(self.weights[0], self.fits, strict=True):
            if weight > 0 and (variance := fit.prior_mean_variance(rows)) is not None:
                total = total + weight * variance
        return total

    def gamma_curve(self, variance: Array) -> Array:
        """The average of the candidates' curves."""
        return self.weights[0] @ np.stack([fit.gamma_curve(variance) for fit in self.fits])

    def details(self) -> Details:
        """The weights."""
        weights: dict[str, float] = defaultdict(float)
        for weight, fit in zip(self.weights[0], self.fits, strict=True):
            weights[fit.estimator.name] += float(weight)
        return Details({"Weights": dict(weights)})

    def _average(self, sample: Sample, part: Callable[[Fit], Posterior]) -> Posterior:
        used = np.flatnonzero(self.weights.any(axis=0)).tolist()
        return AveragePosterior.of(
            sample, [part(self.fits[k]) for k in used], self.weights[:, used]
        )


@dataclass(frozen=True, eq=False)
class AveragePosterior(Posterior):
    """A weighted average of estimates."""

    parts: Sequence[Posterior]
    weights: Array  # (B, K)

    @classmethod
    def of(cls, sample: Sample, parts: Sequence[Posterior], weights: Array) -> "AveragePosterior":
        """Average the estimates, the prior means and γ."""
        mean, prior_mean, gamma = (
            _mix(weights, [getattr(part, name) for part in parts])
            for name in ("mean", "prior_mean", "gamma")
        )
        return cls(sample, mean, prior_mean, gamma, parts, weights)

    @property
    def linear(self) -> LinearPosterior | None:
        """The average of the linear candidates, if they hold most of the weight."""
        rules = [part.linear for part in self.parts]
        weights = self.weights[:, [rule is not None for rule in rules]]
        if weights.sum(axis=1).min() < 0.5:
            return None
        weights, linear = weights / weights.sum(axis=1, keepdims=True), list(filter(None, rules))
        # The tiny term gives a unit that no candidate shrinks a prior mean all the same.
        shrinkage = [1 - rule.gamma + 1e-12 for rule in linear]
        pulled = _mix(
            weights, [b * rule.prior_mean for b, rule in zip(shrinkage, linear, strict=True)]
        )
        gamma = _mix(weights, [rule.gamma for rule in linear])
        return LinearPosterior.of(self.sample, pulled / _mix(weights, shrinkage), gamma)


def _mix(weights: Array, values: Sequence[Array]) -> Array:
    terms = (weight[:, None] * value for weight, value in zip(weights.T, values, strict=True))
    return sum(terms, start=np.zeros((1, 1)))

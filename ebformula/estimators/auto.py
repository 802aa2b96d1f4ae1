"""A convex average of rules, with the weights that minimise estimated risk."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ebformula.errors import InputError
from ebformula.estimators.checked import Checked
from ebformula.estimators.crossfit import CrossFit
from ebformula.estimators.flexible import gain
from ebformula.estimators.guarded import guard, normal_of, tail_of, with_tail
from ebformula.estimators.monotone import MonM
from ebformula.estimators.npmle import NPMLE
from ebformula.estimators.on_rates import suited
from ebformula.estimators.precision_trend import WithPrecision
from ebformula.estimators.rules import find_rule
from ebformula.estimators.separately import Separately
from ebformula.estimators.student import StudentT
from ebformula.estimators.sure import Sure2
from ebformula.estimators.training import varying_columns
from ebformula.findings import Details, StatedPrior
from ebformula.inference.replicates import Replication
from ebformula.inference.risk import RiskProbe, balanced_weights, difference_variance
from ebformula.numerics.arrays import Array, transpose
from ebformula.numerics.simplex import simplex_quadratic
from ebformula.posteriors.average import AveragePosterior
from ebformula.posteriors.base import Posterior
from ebformula.posteriors.mixture import Tail
from ebformula.protocol import Estimator, Fit, Labeller
from ebformula.sample import Sample, Units

_NPMLE_FROM = 1_000  # units; with fewer, its tuning costs more than it can gain
_STUDENT_FROM = 8
_WORTHWHILE = 1.0  # the log-likelihood that a Student prior must gain to be a candidate
_NARROW = 30.0  # the largest σ², over A + median σ², at which monm is still a candidate
_SMOOTHING = 0.25
_CAUTION = 2.0  # standard errors
_SHOWN = 5e-5  # a smaller weight is rounding


@dataclass(frozen=True, eq=False)
class Auto(Estimator):
    """Average candidate rules, with the convex weights that minimise the average's estimated risk.

    It starts from the default method, and leaves it only on evidence. Each candidate is charged for
    its own tuning, as in `Results.risk`, and for two standard errors of its difference from the
    first, until its gain is clear. Errors are weighted by 1/(A + σ² + median σ²), so that a few
    noisy units cannot decide. A quarter of the criterion is the weighted mean of the candidates'
    own risks, which stops the weights from chasing noise (Q-aggregation; Dai, Rigollet and Zhang
    2012).

    Parameters
    ----------
    candidates : sequence of str or Estimator, optional
        By default: the default method, ``sure2`` and ``monm``, and each with a spline in log(se)
        if that is known or comes from a sample size; ``crossfit`` where there are covariates; and
        ``student`` and ``npmle`` where they raise the likelihood. That average gets a heavy tail.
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
    def description(self) -> str:
        """For a paper."""
        return "an average of shrinkage rules, with the weights that minimise its estimated risk"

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

    @property
    def takes_counts(self) -> bool:
        """Each candidate takes them in its own way."""
        return True

    def takes_shared(self, counts: bool) -> bool:
        """If every candidate does."""
        return all(find_rule(each).takes_shared(counts) for each in self.candidates or ())

    def fit(self, sample: Sample) -> Fit:
        """Fit the candidates, measure what their tuning costs, and weigh them."""
        if len(sample.z) > 1:
            each = [self.fit(sample.with_responses(z[None])) for z in sample.z]
            return Separately(self, sample, each)
        start = Checked().fit(sample) if sample.X.shape[1] < sample.n else None
        sample = sample if start is None else start.sample
        normal = start and normal_of(start.posterior())
        weights = (
            balanced_weights(normal.sample, normal.A[0]) if normal else balanced_weights(sample)
        )
        judged = sample.with_loss_weights(weights)
        if self.candidates is None:
            fits = self._default_fits(judged, start)
        else:
            fits = [suited(find_rule(each), sample).fit(sample) for each in self.candidates]
        # A probe's noise is a few degrees of freedom at any n, so few are needed when n is large.
        probes = Replication(int(np.clip(30_000 // sample.n, 6, 48)), self.seed + 1, progress=False)
        costs = np.array([RiskProbe.of(fit, probes, truth=judged).cost for fit in fits])
        guarded = self.candidates is None and start is not None and sample.errors.counts is None
        return AutoFit.weigh(self, sample, fits, costs, judged.units, guarded)

    def _default_fits(self, sample: Sample, start: Fit | None) -> list[Fit]:
        if start is None:
            return [suited(CrossFit(seed=self.seed), sample).fit(sample)]
        spare, predictor = sample.n - sample.X.shape[1], sample.errors.predictor
        A = np.median(normal_of(start.posterior()).A)
        # A step function could leave a very noisy unit with the γ of the rest, and a huge error.
        narrow = sample.variance.max() < _NARROW * (A + np.median(sample.variance))
        normal, rules = Checked(noise=False), [Sure2(), *[MonM()] * bool(narrow)]
        others: list[Estimator] = list(rules)
        if spare >= 20 and predictor is not None and np.ptp(np.log(predictor)) > 1e-6:
            others.append(WithPrecision(normal, 1))
            others += [WithPrecision(rule, 3 if spare < 2000 else 5) for rule in [normal, *rules]]
        if sample.units.is_joint or sample.units.has_several_factors:
            return [start, *(each.fit(sample) for each in _sparse_candidates(sample, others))]
        if sample.n >= 25 and len(varying_columns(sample.X)):
            others.append(CrossFit(seed=self.seed))
        fits = [start, *(suited(estimator, sample).fit(sample) for estimator in others)]
        if sample.errors.counts is not None:
            fits[0] = with_tail(start)
        if spare >= _STUDENT_FROM:
            fits += _flexible_fits(sample, start, with_npmle=spare >= _NPMLE_FROM)
        return fits


def _sparse_candidates(sample: Sample, others: list[Estimator]) -> list[Estimator]:
    """Those that the sparse solver can fit: ``sure2`` for shared terms, and a line in log(se)."""
    lines: list[Estimator] = [x for x in others if isinstance(x, WithPrecision) and x.df == 1]
    return [Sure2(), *lines] if sample.units.is_joint and not sample.errors.counts else lines


def _flexible_fits(sample: Sample, start: Fit, with_npmle: bool) -> list[Fit]:
    """The fits of other priors that raise the likelihood, even with the errors at their largest."""
    cautious = sample.with_errors(sample.errors.cautious_variance(sample.variance), sample.errors)
    normal, fits = start if cautious is sample else start.estimator.fit(cautious), []
    needed = [(StudentT(), _WORTHWHILE), (NPMLE(), np.log(sample.n))]
    # Without their own likelihood, a Student prior would take the skew of counts for outliers.
    for estimator, least in needed[sample.errors.counts is not None : 1 + with_npmle]:
        if gain(fit := estimator.fit(cautious), normal) > least:
            fits.append(fit if cautious is sample else estimator.fit(sample))
    return fits


@dataclass(frozen=True, eq=False)
class AutoFit(Fit):
    """Fitted candidates and their weights."""

    fits: Sequence[Fit]
    costs: Array  # (K,) the risk that each candidate's tuning adds
    judged: Units  # with the loss weights that the candidates are judged by
    weights: Array  # (B, K)
    tail: Tail | None  # beyond the first candidate's normal prior
    parts: Sequence[Posterior]  # each candidate's, for the fitted units

    @classmethod
    def weigh(
        cls,
        estimator: Estimator,
        sample: Sample,
        fits: Sequence[Fit],
        costs: Array,
        judged: Units,
        guarded: bool,
    ) -> "AutoFit":
        """Minimise the criterion, which is quadratic in the weights."""
        parts, scored = [fit.posterior() for fit in fits], Sample(sample.z, judged)
        risks = costs + np.stack([judged.average(part.losses()) for part in parts], axis=1)
        doubts = np.stack([difference_variance(scored, part, parts[0]) for part in parts], axis=1)
        # The charge fades once a gain is beyond its standard error, or clear gains would be halved.
        risks += _CAUTION * doubts / np.maximum(np.sqrt(doubts) + 1e-300, risks[:, :1] - risks)
        # The average's risk is the mean of the risks, less the candidates' spread about it.
        gaps = np.stack([part.mean - parts[0].mean for part in parts], axis=1)
        gram = (1 - _SMOOTHING) * judged.weigh(gaps) @ transpose(gaps) / sample.n
        gains = gram.diagonal(axis1=1, axis2=2) - risks + risks.min(axis=1, keepdims=True)
        sizes = np.trace(gram, axis1=1, axis2=2) + np.ptp(risks, axis=1)
        sizes += 1e-12 * judged.average(sample.variance)
        problems = zip(gram, gains, sizes, strict=True)
        weights = np.stack([simplex_quadratic(2 * G / size, c / size) for G, c, size in problems])
        tail = tail_of(normal_of(parts[0])) if guarded else None
        return cls(estimator, sample, fits, costs, judged, weights, tail, parts)

    def posterior(self) -> Posterior:
        """The average of the candidates' estimates."""
        return self._fitted

    @cached_property
    def _fitted(self) -> Posterior:
        return self._average(self.sample, self.parts.__getitem__)

    def predict(self, sample: Sample) -> Posterior:
        """The same average for new units."""
        return self._average(sample, lambda k: self.fits[k].predict(sample))

    def predict_unsampled(self, sample: Sample) -> Posterior:
        """The average of predictions that do not use σ."""
        return self._average(sample, lambda k: self.fits[k].predict_unsampled(sample))

    def refit(self, responses: Array) -> Fit:
        """Refit the candidates and choose the weights again, at the same tuning costs."""
        return self._reweigh(responses, [fit.refit(responses) for fit in self.fits])

    def resample(self, responses: Array) -> Fit:
        """The same, in the bootstrap."""
        return self._reweigh(responses, [fit.resample(responses) for fit in self.fits])

    def _reweigh(self, responses: Array, fits: list[Fit]) -> Fit:
        sample, guarded = self.sample.with_responses(responses), self.tail is not None
        return self.weigh(self.estimator, sample, fits, self.costs, self.judged, guarded)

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
        if self.tail is None:
            return (self.fits[0] if self.sample.units.is_joint else leader).generator()
        generator = (not self.sample.units.is_joint and leader.generator()) or self.fits[0]
        return with_tail(generator) if generator.normal_model() is generator else generator

    def prior_mean_variance(self, rows: Sample | None) -> Array:
        """The weighted mean of the candidates', which bounds that of their average."""
        total = np.zeros((1, 1))
        for weight, fit in zip(self.weights[0], self.fits, strict=True):
            if weight > 0 and (variance := fit.prior_mean_variance(rows)) is not None:
                total = total + weight * variance
        return total

    def stated_prior(self, rows: Sample | None) -> StatedPrior | None:
        """The average of the candidates' means, if each states one."""
        means = [prior.mean for fit in self.fits if (prior := fit.stated_prior(rows))]
        if len(means) < len(self.fits):
            return None
        return StatedPrior(np.einsum("bk,kbn->bn", self.weights, means), None)

    def gamma_curve(self, variance: Array) -> Array:
        """The average of the candidates' curves."""
        return self.weights[0] @ np.stack([fit.gamma_curve(variance) for fit in self.fits])

    def details(self) -> Details:
        """The weights."""
        weights: dict[str, float] = defaultdict(float)
        for weight, fit in zip(self.weights[0], self.fits, strict=True):
            weights[fit.estimator.name] += float(weight)
        used = {name: weight for name, weight in weights.items() if weight >= _SHOWN}
        return Details({"Weights": used}, self.fits[0].details().notes)

    def _average(self, sample: Sample, part: Callable[[int], Posterior]) -> Posterior:
        used = np.flatnonzero(self.weights.any(axis=0)).tolist()
        average = AveragePosterior.of(sample, list(map(part, used)), self.weights[:, used])
        if self.tail is None or not sample.observed:
            return average
        mean, gamma = guard(average, normal_of(part(0)), self.tail)
        return replace(average, mean=mean, gamma=gamma)

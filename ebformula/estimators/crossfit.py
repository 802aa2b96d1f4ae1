"""Empirical Bayes with cross-fitting (Ignatiadis and Wager 2019)."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ebformula.errors import InputError, check_count
from ebformula.estimators.composites import is_learner
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.fay_herriot_fit import FayHerriotFit
from ebformula.estimators.folds import SAFE_SIZE, Split, make_splits
from ebformula.estimators.sure import Sure1
from ebformula.estimators.training import Predictor, train, varying_columns
from ebformula.findings import Details, Note
from ebformula.numerics.arrays import Array, Indices, with_columns
from ebformula.numerics.parallel import run_jobs
from ebformula.posteriors.base import LinearPosterior, NormalPosterior, RidgePosterior
from ebformula.protocol import Estimator, Fit, Labeller
from ebformula.sample import Sample, Units

_HEAVY_UNITS = 5_000
_UNITS_PER_COLUMN = 5


@dataclass(frozen=True, eq=False)
class CrossFit(Estimator):
    """Shrink each fold towards a learner trained on the other folds, with A chosen by SURE.

    A unit's prior mean never depends on a z in its own fold. So with equal variances and at least
    five units in each fold, the risk is below that of the direct estimates whatever the learner
    does (Ignatiadis and Wager 2019).

    Parameters
    ----------
    learner : scikit-learn regressor, optional
        By default, a stack of penalised splines, rules, a Gaussian process and trees. It is given
        the columns of X that vary, as an array (a sparse one past 50 million cells).
    folds : int, str, array_like or splitter
        A count (lowered, if need be, so that each fold has five units); a column name or a label
        for each input row; or a scikit-learn splitter. Units that a splitter never tests keep
        their direct estimates, so ``ShuffleSplit(1, test_size=0.5)`` is the paper's sample split.
    seed : int
        Seeds the folds, and any learner or splitter that has no seed of its own.
    repeats : int
        With a count of folds, average the estimates over this many divisions.
    groups : str or array_like, optional
        Units with the same label stay in the same fold.
    weighted : bool
        Give the learner precision weights, if it takes them.
    n_jobs, progress
        As in `Results.risk`.

    Examples
    --------
    >>> import ebformula as ebf
    >>> from sklearn.linear_model import Ridge
    >>> model = ebf.eb("z ~ x1 + x2 | se", ebf.datasets.simulate_friedman(200))
    >>> model.fit(ebf.CrossFit(Ridge(), folds=4)).prior_variance.nunique()
    4
    """

    learner: Any = None
    folds: Any = 5
    seed: int = 0
    repeats: int = 1
    groups: Any = None
    weighted: bool = True
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        check_count("repeats", self.repeats, 1)
        if self._counted:
            check_count("folds", self.folds, 2)
        elif self.repeats > 1:
            raise InputError("repeats needs a count of folds: given folds would only repeat.")
        if self._labelled and self.groups is not None:
            raise InputError("groups needs a count of folds or a splitter; labels fix the folds.")
        if self.learner is not None and not is_learner(self.learner):
            raise InputError(f"learner must be a regressor such as Ridge(); got {self.learner!r}.")

    @property
    def _labelled(self) -> bool:
        return hasattr(self.folds, "__len__")

    @property
    def _counted(self) -> bool:
        return not self._labelled and not hasattr(self.folds, "split")

    @property
    def name(self) -> str:
        """``"crossfit"``, with the learner's class if it is not the default."""
        return "crossfit" if self.learner is None else f"crossfit({type(self.learner).__name__})"

    @property
    def description(self) -> str:
        """For a paper."""
        return (
            "empirical Bayes with cross-fitting (Ignatiadis and Wager 2019), which shrinks each "
            "fold towards a learner that was trained on the others"
        )

    def bind(self, labeller: Labeller) -> "CrossFit":
        """Take the fold and group labels of the fitted rows."""
        folds = labeller(self.folds, "folds") if self._labelled else self.folds
        groups = None if self.groups is None else labeller(self.groups, "groups")
        return replace(self, folds=folds, groups=groups)

    def fit(self, sample: Sample) -> Fit:
        """Train a learner for each fold, then choose each fold's A."""
        rng = np.random.default_rng(self.seed)
        splits = make_splits(sample.units, self.folds, self.groups, self.repeats, rng)
        columns = varying_columns(sample.X)
        work = partial(self._learn, sample, columns)
        heavy = sample.n >= _HEAVY_UNITS and len(columns) > 0
        folds = run_jobs(
            work, splits, n_jobs=self.n_jobs, heavy=heavy, progress=self.progress, label="folds"
        )
        return CrossFitted.tune(self, sample, tuple(folds))

    def _learn(self, sample: Sample, columns: Indices, split: Split) -> "_Fold":
        training, held = sample.take(split.train), sample.units.take(split.test)
        predictors = [
            train(self.learner, training.with_responses(z[None]), columns, self.weighted, self.seed)
            for z in training.z
        ]
        means = np.stack([predictor(held.X) for predictor in predictors])
        return _Fold(split, held.without_covariates(), predictors, means)


@dataclass(frozen=True, eq=False)
class _Fold:
    """What was learned for one split."""

    split: Split
    units: Units
    predictors: list[Predictor]  # one for each response
    means: Array  # (B, fold size)

    def A(self, z: Array) -> Array:
        """The (B, 1) A that minimise SURE over the fold."""
        if not self.split.shrinks:
            return np.full((len(z), 1), np.inf)
        return Sure1().fit(Sample(z[:, self.split.test] - self.means, self.units)).A[:, None]


@dataclass(frozen=True, eq=False)
class CrossFitted(Fit):
    """Learners, and each fold's A."""

    folds: tuple[_Fold, ...]
    A_values: tuple[Array, ...]
    drift: FayHerriotFit | None = None  # in the bootstrap, how the learners would have moved

    @classmethod
    def tune(cls, estimator: Estimator, sample: Sample, folds: tuple[_Fold, ...]) -> "CrossFitted":
        """Choose each fold's A."""
        return cls(estimator, sample, folds, tuple(fold.A(sample.z) for fold in folds))

    def refit(self, responses: Array) -> Fit:
        """Choose the A again. The learners stay: a unit's own z never reaches its prior mean."""
        return self.tune(self.estimator, self.sample.with_responses(responses), self.folds)

    def resample(self, responses: Array) -> Fit:
        """Also move the learners, as a linear regression would move: units share that error."""
        residuals = Sample(responses - self.posterior().prior_mean, self._stand_in)
        drift = FayHerriot().fit_constant(residuals)
        shift = drift.trend(residuals)
        folds = tuple(replace(x, means=x.means + shift[:, x.split.test]) for x in self.folds)
        moved = self.tune(self.estimator, self.sample.with_responses(responses), folds)
        return replace(moved, drift=drift)

    @cached_property
    def _stand_in(self) -> Units:
        return self._as_regression(self.sample.units)

    def _as_regression(self, units: Units) -> Units:
        """Units under a regression that is as steady as a learner, and has its intercept."""
        n, p = len(units.variance), units.X.shape[1]
        X = units.X if _UNITS_PER_COLUMN * p <= self.sample.n else np.empty((n, 0))
        return replace(units, X=with_columns(X, np.ones((n, min(p, 1)))), W=None)

    @property
    def jumps(self) -> bool:
        """Each fold's A is smooth in z, and the learners are held fixed."""
        return False

    def posterior(self) -> LinearPosterior:
        """Each unit's estimate from the folds that hold it out, averaged."""
        visits, pulled, shrinkage, plain, own_A = np.zeros((5, *self.sample.z.shape))
        for fold, A in zip(self.folds, self.A_values, strict=True):
            rows, b = fold.split.test, 1 / (1 + A / fold.units.variance)
            visits[:, rows] += 1
            pulled[:, rows] += b * fold.means
            shrinkage[:, rows] += b
            plain[:, rows] += fold.means
            own_A[:, rows] = A
        if visits.max() == 1 and shrinkage.all():
            return RidgePosterior.under(self.sample, plain, own_A)
        prior_mean = np.divide(pulled, shrinkage, out=plain / visits, where=shrinkage > 0)
        return LinearPosterior.of(self.sample, prior_mean, 1 - shrinkage / visits)

    def trend(self, sample: Sample) -> Array:
        """The learners' average prediction for new units."""
        means = [[predictor(sample.X) for predictor in fold.predictors] for fold in self._shrinking]
        if self.drift is None:
            return np.mean(means, axis=0)
        rows = Sample(sample.z, self._as_regression(sample.units))
        return np.mean(means, axis=0) + self.drift.trend(rows)

    def predict(self, sample: Sample) -> RidgePosterior:
        """Shrink new units towards the learners' average, with the folds' average A."""
        return RidgePosterior.under(sample, self.trend(sample), self._finite_A_values.mean(axis=0))

    def gamma_curve(self, variance: Array) -> Array:
        """The curve for new units."""
        return self._finite_A_values.mean() / (self._finite_A_values.mean() + variance)

    def generator(self) -> "_AboutLearners":
        """θ ~ N(m, A) about the out-of-fold means, where A includes most of the learner's error.

        What `resample` adds of that error is taken out, so that it is not counted twice.
        """
        prior_mean = self.posterior().prior_mean
        residuals = Sample(self.sample.z - prior_mean, self.sample.units.without_covariates())
        A = FayHerriot().fit_constant(residuals).A[:, None]
        weights = 1 / (A + self.sample.variance)
        A = np.maximum(A - self._stand_in.basis.rank / weights.sum(), A / 2)
        return _AboutLearners(self.estimator, self.sample, self, prior_mean, A)

    def details(self) -> Details:
        """A by fold, and how much of the signal the covariates explain."""
        A_values, sample = self._finite_A_values[:, 0, 0], self.sample
        by_fold = {f"fold {k + 1}": float(A) for k, A in enumerate(A_values)}
        if len(A_values) > 10:
            labels = f"least of {len(A_values)}", "median", "greatest"
            by_fold = dict(zip(labels, np.quantile(A_values, [0, 0.5, 1]), strict=True))
        tables = {"A by fold": by_fold}
        if sample.X.shape[1]:
            flat = Sample(sample.z, Units(sample.variance, np.ones((sample.n, 1))))
            signal = float(FayHerriot().fit_constant(flat).A[0])
            left = float(self.generator().A[0, 0])
            if signal > 0:
                tables["True values"] = {
                    "variance": signal,
                    "share of it explained out of fold": 1 - left / signal,
                }
        small = min(len(fold.split.test) for fold in self._shrinking) < SAFE_SIZE
        note = Note(
            f"A fold has fewer than {SAFE_SIZE} units, so these estimates are not sure to beat the "
            "direct ones.",
            'Use fewer folds, or "reml".',
        )
        return Details(tables, (note,) if small else ())

    @property
    def _shrinking(self) -> list[_Fold]:
        return [fold for fold in self.folds if fold.split.shrinks]

    @property
    def _finite_A_values(self) -> Array:
        return np.stack(self.A_values[: len(self._shrinking)])


@dataclass(frozen=True, eq=False)
class _AboutLearners(Fit):
    """A normal prior about cross-fitted means."""

    source: CrossFitted
    prior_mean: Array
    A: Array

    def posterior(self) -> NormalPosterior:
        return NormalPosterior.under(self.sample, self.prior_mean, self.A)

    def predict(self, sample: Sample) -> NormalPosterior:
        return NormalPosterior.under(sample, self.source.trend(sample), self.A)

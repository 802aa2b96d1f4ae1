"""Gradient-boosted trees, for whatever the structured models miss."""

import threading
from dataclasses import dataclass
from itertools import islice

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from ebformula.learner.covariates import CovariateViews
from ebformula.learner.linear import TUNING_CHARGE, Member, Model
from ebformula.learner.weighted_sample import WeightedSample
from ebformula.numerics.arrays import Array

_FOLDS = 4
_BINS = 127
_ROUNDS = 150
_VALIDATION = 0.2
_CLEAR_GAIN = 4.0  # In noise variances, summed over the held-out rows.
_WORTH_FINISHING = 0.1  # The least share of a blend that justifies the remaining folds.

# scikit-learn's binning swaps the process's warning filters, which two threads must not do at once.
_FITTING = threading.Lock()


@dataclass(frozen=True)
class Trees:
    """The average of some boosted models, each cut off after a number of rounds."""

    columns: list[int]
    boosters: tuple[HistGradientBoostingRegressor, ...]
    rounds: int

    def predict(self, x: CovariateViews) -> Array:
        """Evaluate the function."""
        binned = _binned(x, self.columns)
        stages = (islice(b.staged_predict(binned), self.rounds - 1, None) for b in self.boosters)
        return np.asarray(np.mean([next(stage) for stage in stages], axis=0))

    def refit(self, sample: WeightedSample) -> "Trees":
        """Keep the trees, which have no coefficients apart from their structure."""
        return self


def fit_trees(sample: WeightedSample, columns: list[int], incumbent: Array) -> Member | None:
    """Boost in each of several folds, and stop at the round with the least held-out error.

    Give up after one fold if the trees add nothing to the incumbent's held-out predictions.
    """
    binned, fold = _binned(sample.x, columns), np.arange(sample.n) % _FOLDS
    stages, boosters = np.empty((_ROUNDS, sample.n)), []
    for k in range(_FOLDS):
        held = fold == k
        booster = _booster(sample.n, early_stopping=False)
        with _FITTING:
            booster.fit(binned[~held], sample.y[~held], sample_weight=sample.weights[~held])
        boosters.append(booster)
        stages[:, held] = list(booster.staged_predict(binned[held]))
        if k == 0:
            losses = (stages[:, held] - sample.y[held]) ** 2 @ sample.weights[held]
            change = (stages[losses.argmin(), held] - incumbent[held]) * sample.root[held]
            missed = (sample.y - incumbent)[held] * sample.root[held]
            if change @ missed <= _WORTH_FINISHING * (change @ change):
                return None
    best = int(np.argmin((stages - sample.y) ** 2 @ sample.weights))
    return Member(Trees(columns, tuple(boosters), best + 1), stages[best], optimism=TUNING_CHARGE)


def fit_remainder(sample: WeightedSample) -> Model | None:
    """Boost another model's residuals, if that clearly lowers the error on held-out rows."""
    columns = list(range(len(sample.x.warped)))
    booster = _booster(sample.n, early_stopping=True, validation_fraction=_VALIDATION, tol=0)
    with _FITTING:
        booster.fit(_binned(sample.x, columns), sample.y, sample_weight=sample.weights)
    scores = booster.validation_score_
    rounds = int(np.argmax(scores))
    if (scores[rounds] - scores[0]) * _VALIDATION * sample.n <= _CLEAR_GAIN * -scores[0]:
        return None
    return Trees(columns, (booster,), rounds)


def _booster(n: int, **settings: float) -> HistGradientBoostingRegressor:
    return HistGradientBoostingRegressor(
        learning_rate=0.12,
        max_iter=_ROUNDS,
        max_leaf_nodes=int(min(np.sqrt(n) / 3, 48)),
        min_samples_leaf=int(min(n // 400, 20)),
        l2_regularization=5.0,
        max_features=0.5,
        random_state=0,
        **settings,
    )


def _binned(x: CovariateViews, columns: list[int]) -> Array:
    """Bin in advance, which spares scikit-learn its slow weighted quantiles."""
    return np.round(_BINS * x.warped[columns].T)

"""Gradient-boosted trees, for whatever the structured models miss."""

import threading
from dataclasses import dataclass
from itertools import islice

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from .arrays import Array
from .covariates import Covariates
from .linear import Member
from .sample import Sample

_FOLDS = 4
_BINS = 63
_TRIAL_ROUNDS = 12
_ROUNDS = 60

# scikit-learn's binning swaps the process's warning filters, which two threads must not do at once.
_FITTING = threading.Lock()


@dataclass(frozen=True)
class Trees:
    """The average of some boosted models, each cut off after a number of rounds."""

    columns: list[int]
    boosters: tuple[HistGradientBoostingRegressor, ...]
    rounds: int

    def predict(self, x: Covariates) -> Array:
        binned = _binned(x, self.columns)
        stages = (islice(b.staged_predict(binned), self.rounds - 1, None) for b in self.boosters)
        return np.asarray(np.mean([next(stage) for stage in stages], axis=0))

    def refit(self, sample: Sample) -> "Trees":
        return self


def fit_trees(sample: Sample, columns: list[int], rounds: int = _ROUNDS) -> Member:
    """Boost in each of several folds, and stop at the round with the least held-out error."""
    binned, fold = _binned(sample.x, columns), np.arange(sample.n) % _FOLDS
    stages, boosters = np.empty((rounds, sample.n)), []
    for k in range(_FOLDS):
        boosters.append(
            _boost(binned[fold != k], sample.y[fold != k], sample.weights[fold != k], rounds)
        )
        stages[:, fold == k] = list(boosters[-1].staged_predict(binned[fold == k]))
    best = int(np.argmin((stages - sample.y) ** 2 @ sample.weights))
    return Member(Trees(columns, tuple(boosters), best + 1), stages[best], 0.5)


def _boost(binned: Array, y: Array, weights: Array, rounds: int) -> HistGradientBoostingRegressor:
    booster = HistGradientBoostingRegressor(
        learning_rate=0.15,
        max_iter=rounds,
        max_leaf_nodes=8,
        min_samples_leaf=5,
        l2_regularization=10.0,
        max_features=0.5,
        early_stopping=False,
        random_state=0,
    )
    with _FITTING:
        return booster.fit(binned, y, sample_weight=weights)


def _binned(x: Covariates, columns: list[int]) -> Array:
    """Bin in advance, which spares scikit-learn its slow weighted quantiles."""
    return np.round(_BINS * x.warped[columns].T)

"""Dividing units into folds. The division never looks at z."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebformula.errors import InputError
from ebformula.numerics.arrays import Array, Indices
from ebformula.sample import Units

SAFE_SIZE = 5  # the fold size from which shrinking is sure to beat the direct estimates


@dataclass(frozen=True, eq=False)
class Split:
    """Units to learn from, and units to shrink with what was learned."""

    train: Indices
    test: Indices
    shrinks: bool = True  # False for units that only ever train, as in a single sample split


def make_splits(
    units: Units, folds: Any, groups: Any, repeats: int, rng: np.random.Generator
) -> list[Split]:
    """Splits from a count, from each unit's label, or from a scikit-learn splitter."""
    n = len(units.variance)
    if hasattr(folds, "split"):
        return _from_splitter(units, folds, groups, rng)
    if np.ndim(folds):
        labellings = [np.asarray(folds)]
    else:
        blocks = _places(units) if groups is None else np.unique(groups, return_inverse=True)[1]
        count = min(folds, max(n // SAFE_SIZE, 2))
        labellings = [rng.permutation(blocks.max() + 1)[blocks] % count for _ in range(repeats)]
    if len(labellings[0]) != n or len(np.unique(labellings[0])) < 2:
        raise InputError(
            f"Cross-fitting needs the {n} sampled units to fall in at least two folds."
        )
    return [
        Split(np.flatnonzero(labels != fold), np.flatnonzero(labels == fold))
        for labels in labellings
        for fold in np.unique(labels)
    ]


def lacks_seed(splitter: Any) -> bool:
    """Whether this is a scikit-learn splitter that shuffles, and has no seed."""
    shuffles = hasattr(splitter, "split") and getattr(splitter, "shuffle", True)
    return shuffles and getattr(splitter, "random_state", 0) is None


def _places(units: Units) -> Indices:
    """Each unit's place by variance and covariates, so that sorting the input changes no fold."""
    keys: list[Array] = [units.variance]
    if len(units.variance_order.rungs) < len(units.variance):
        keys.insert(0, units.signature)
    return np.argsort(np.lexsort(keys))


def _from_splitter(
    units: Units, splitter: Any, groups: Any, rng: np.random.Generator
) -> list[Split]:
    if lacks_seed(splitter):
        splitter = copy(splitter)
        splitter.random_state = int(rng.integers(2**31))
    try:
        pairs = splitter.split(units.X, groups=groups)
        splits = [Split(np.asarray(train), np.asarray(test)) for train, test in pairs]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The splitter in folds failed; it is given X and groups: {error}"
        ) from error
    if not splits or any(
        np.intersect1d(split.train, split.test).size or not (split.train.size and split.test.size)
        for split in splits
    ):
        raise InputError("Each split in folds needs training and test units, with none in both.")
    if max(max(split.train.max(), split.test.max()) for split in splits) >= len(units.variance):
        raise InputError(
            f"The splitter names rows beyond the {len(units.variance)} that are fitted. To give "
            "each input row its fold, pass the labels themselves as folds."
        )
    tested = np.unique(np.concatenate([split.test for split in splits]))
    untested = np.setdiff1d(np.arange(len(units.variance)), tested)
    return [*splits, Split(tested, untested, shrinks=False)] if untested.size else splits

"""Measure cross-fitting with the default learner, beside the published XGBoost recipe.

Usage: python benchmarks/crossfit_accuracy.py [friedman] [functions] [fresh] [real] [members]

EBFORMULA_DATA names the folder that holds communities_crime.csv, and EBFORMULA_REFERENCE the one
that holds ebcf_friedman_published.csv. Everything runs on one thread.
By default, every section runs.
"""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from unittest.mock import patch

import crossfit_cases as cases
import numpy as np
import pandas as pd
import xgboost
from crossfit_cases import Array, Design, Problem
from scipy.stats import gmean
from sklearn.base import BaseEstimator, RegressorMixin
from threadpoolctl import threadpool_limits

import ebformula
from ebformula.learner import StackedRegressor, members
from ebformula.learner.stack import combine

FRIEDMAN_DRAWS = 3
FUNCTION_DRAWS = {30: 8, 200: 4, 1000: 2}
CRIME_DRAWS = 4
MOVIELENS_DRAWS = 20
MEMBER_DRAWS = 4
TEST_ROWS = 2000

# For each member: the function that supplies it, and a problem that it suits, with a size.
MEMBERS = {
    "ridge": ("fit_ridge", "weak skewed effects", 200),
    "smooths": ("SmoothProposer.propose", "Friedman", 200),
    "rules": ("RuleProposer.propose", "tree", 1000),
    "indices": ("IndexProposer.propose", "rotated ridge", 1000),
    "Gaussian process": ("fit_process", "ring", 1000),
    "boosted trees": ("fit_trees", "largest of eight", 4000),
}


class Recipe(RegressorMixin, BaseEstimator):  # type: ignore[misc, unused-ignore]
    """XGBoost of depth 5 and rate 0.1, with 2 to 100 rounds chosen by 5-fold cross-validation."""

    def fit(self, X: Array, y: Array) -> "Recipe":
        """Score every number of rounds in one pass, then train on all the rows."""
        data = xgboost.DMatrix(X, y, nthread=1)
        settings = {"max_depth": 5, "eta": 0.1, "nthread": 1}
        errors = np.asarray(xgboost.cv(settings, data, 100, nfold=5)["test-rmse-mean"])
        self.booster_ = xgboost.train(settings, data, 2 + int(errors[1:].argmin()))
        return self

    def predict(self, X: Array) -> Array:
        """Evaluate the trees."""
        return np.asarray(self.booster_.inplace_predict(X), dtype=float)


RECIPE = ebformula.CrossFit(learner=Recipe(), weighted=False, n_jobs=1, progress=False)
OURS = ebformula.CrossFit(n_jobs=1, progress=False)


def measure(method: ebformula.CrossFit | str, problems: list[Problem]) -> tuple[Array, float]:
    """Return a method's loss on each problem, and its mean time in processor seconds."""
    losses, start = [], time.process_time()
    for problem in problems:
        X = np.column_stack([np.ones(len(problem.z)), problem.X])
        model = ebformula.EBModel(problem.z, X, se=np.sqrt(problem.variance))
        losses.append(problem.loss(np.asarray(model.fit(method).fittedvalues)))
    return np.array(losses), (time.process_time() - start) / len(problems)


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*names: str) -> None:
    """Start a Markdown table."""
    print_row(*names)
    print("|" + "---|" * len(names))


def print_summary(label: str, ratios: Iterable[float]) -> None:
    """Print the geometric mean and the largest of some ratios."""
    values = list(ratios)
    print(f"\n{label}: geometric mean {gmean(values):.3f}, largest {max(values):.3f}.")


def friedman() -> None:
    """Compare regrets in the 15 published settings."""
    path = Path(os.environ["EBFORMULA_REFERENCE"]) / "ebcf_friedman_published.csv"
    print_header("n", "A", "published", "recipe", "ours", "ratio", "recipe, s", "ours, s")
    ratios, seconds = [], []
    for setting, row in enumerate(pd.read_csv(path).itertuples()):
        problems = [
            cases.simulate(cases.FRIEDMAN, row.n, row.A, np.full(row.n, 4.0), 100 * setting + draw)
            for draw in range(FRIEDMAN_DRAWS)
        ]
        (recipe, slow), (ours, fast) = measure(RECIPE, problems), measure(OURS, problems)
        published = row.ebcf - row.bayes
        ratios.append(ours.mean() / published)
        seconds += [(fast, slow)] if row.n == 2000 else []
        times = f"{slow:.2f}", f"{fast:.2f}"
        print_row(row.n, f"{row.A:g}", published, recipe.mean(), ours.mean(), ratios[-1], *times)
    print_summary("Our regret over the published regret", ratios)
    fast, slow = np.sum(seconds, axis=0)
    print(f"At n = 2,000 we take {fast / slow:.2f} of the recipe's time.")


def functions(designs: Mapping[str, Design]) -> None:
    """Compare regrets at A = 1, with variances that are equal and that span a factor of 16."""
    settings = [(n, unequal) for n in FUNCTION_DRAWS for unequal in (False, True)]
    print_header("function", *(f"n = {n}" + ", unequal" * unequal for n, unequal in settings))
    ratios: dict[int, list[float]] = {n: [] for n in FUNCTION_DRAWS}
    for number, (name, design) in enumerate(designs.items()):
        cells = []
        for n, unequal in settings:
            variance = np.geomspace(0.5, 8, n) if unequal else np.full(n, 2.0)
            seeds = 1000 * number + 100 * unequal + np.arange(FUNCTION_DRAWS[n])
            problems = [cases.simulate(design, n, 1.0, variance, seed) for seed in seeds]
            recipe, ours = (measure(method, problems)[0].mean() for method in (RECIPE, OURS))
            ratios[n].append(ours / recipe)
            cells.append(f"{ours / recipe:.2f} ({ours:.3f})")
        print_row(name, *cells)
    for n, values in ratios.items():
        print_summary(f"Our regret over the recipe's at n = {n}", values)


def real() -> None:
    """Compare mean squared errors on real data."""
    print_header("data", "draws", "direct", "sure1", "recipe", "ours", "ours − recipe (s.e.)")
    for name, draw, draws, digits in (
        ("Crime, B = 200", partial(cases.crime, 200), CRIME_DRAWS, 1),
        ("Crime, B = 500", partial(cases.crime, 500), CRIME_DRAWS, 1),
        ("MovieLens sample in dslabs", cases.movielens, MOVIELENS_DRAWS, 4),
    ):
        problems = [draw(seed) for seed in range(draws)]
        direct = np.array([problem.loss(problem.z) for problem in problems])
        sure, recipe, ours = (measure(method, problems)[0] for method in ("sure1", RECIPE, OURS))
        change, error = np.mean(ours - recipe), np.std(ours - recipe, ddof=1) / np.sqrt(draws)
        means = (f"{losses.mean():.{digits}f}" for losses in (direct, sure, recipe, ours))
        print_row(name, draws, *means, f"{change:.{digits}f} ({error:.{digits}f})")


def prediction_error(design: Design, n: int) -> float:
    """Return the learner's mean squared error on new rows, at A = 1 and σ² = 2."""
    errors = []
    for seed in range(MEMBER_DRAWS):
        rng = np.random.default_rng(seed)
        X, mean = design(rng, n + TEST_ROWS)
        learner = StackedRegressor().fit(X[:n], rng.normal(mean[:n], np.sqrt(3)), 2.0)
        errors.append(np.mean((learner.predict(X[n:]) - mean[n:]) ** 2))
    return float(np.mean(errors))


def ablation() -> None:
    """Compare the learner's errors with and without each member, on the same draws."""
    designs = {"Friedman": cases.FRIEDMAN} | cases.FUNCTIONS | cases.FRESH_FUNCTIONS
    designs |= cases.SUITED_FUNCTIONS
    print_header("member", "function", "n", "error", "error without it")
    for member, (supplier, name, n) in MEMBERS.items():
        error = prediction_error(designs[name], n)
        with (
            patch(f"ebformula.learner.members.{supplier}", lambda *_: []),
            patch.object(members, "combine", lambda fits, s: combine([f for f in fits if f], s)),
        ):
            print_row(member, name, n, error, prediction_error(designs[name], n))


SECTIONS: dict[str, Callable[[], None]] = {
    "friedman": friedman,
    "functions": partial(functions, cases.FUNCTIONS),
    "fresh": partial(functions, cases.FRESH_FUNCTIONS),
    "real": real,
    "members": ablation,
}

if __name__ == "__main__":
    # Small draws leave some levels of a factor empty, and their columns are rightly dropped.
    warnings.filterwarnings("ignore", "Dropped .*aliased")
    with threadpool_limits(1):
        for section in sys.argv[1:] or SECTIONS:
            print(f"\n## {section}\n")
            SECTIONS[section]()

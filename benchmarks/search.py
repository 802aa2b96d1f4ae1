"""Does brute force ever beat our searches? A longer run of tests/test_search.py's problems."""

import sys
from pathlib import Path

import numpy as np
from study import main, repeat, show

import ebformula as ebf

TESTS = str(Path(__file__).parents[1] / "tests")


def search_trial(seed):
    sys.path.append(TESTS)
    import oracles

    z, X, variance = oracles.small_problem(seed)
    model, rng = ebf.EBModel(z, X, se=np.sqrt(variance)), np.random.default_rng(seed)
    grid = np.geomspace(1e-7 * variance.min(), 1e3 * (variance.max() + np.sum(z**2)), 2000)
    gaps = {}
    for method in ("reml", "ml", "amrl", "ampl", "amrl-yl", "ampl-yl", "sure1", "sure2"):
        values = oracles.criterion(
            method, np.r_[model.fit(method).prior_variance, grid], z, X, variance
        )
        gaps[method] = (values[0] - values.min()) / (1 + abs(values.min()))
    starts = [oracles.wls(z, X, rng.exponential(size=len(z)) ** 4) for _ in range(100)]
    best = min(oracles.mon_from(beta, z, X, variance) for beta in starts)
    return gaps | {"mon": (model.fit("mon").sure - best) / variance.mean()}


def search():
    gaps = repeat(search_trial, 3000)
    rows = {
        method: {"times beaten": int((gap > 1e-9).sum()), "largest gap": f"{max(gap.max(), 0):.0e}"}
        for method, gap in gaps.items()
    }
    show("Brute force against the search, on 3,000 problems", rows, "method")


if __name__ == "__main__":
    main(search)

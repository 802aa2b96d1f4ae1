"""No brute-force search finds a better optimum than ours."""

import numpy as np
import oracles
import pytest
from scipy.optimize import brentq, minimize

import ebformula as ebf

pytestmark = pytest.mark.filterwarnings("ignore:The standard errors from")


def fit(method, z, X, variance):
    return ebf.EBModel(z, X, se=np.sqrt(variance)).fit(method)


@pytest.mark.parametrize(
    "method", ["reml", "ml", "sure1", "sure2", "amrl", "ampl", "amrl-yl", "ampl-yl"]
)
def test_no_grid_beats_the_search(method):
    for seed in range(1000 if method in ("reml", "ml", "sure1", "sure2") else 150):
        z, X, variance = oracles.small_problem(seed)
        grid = np.geomspace(1e-7 * variance.min(), 1e3 * (variance.max() + np.sum(z**2)), 400)
        found = fit(method, z, X, variance).prior_variance
        values = oracles.criterion(
            method, np.r_[found, found * 0.999, found * 1.001, grid], z, X, variance
        )
        assert values[0] <= values.min() + 1e-9 * (1 + abs(values.min())), seed


@pytest.mark.parametrize("method", ["reml", "ml", "sure1", "sure2"])
@pytest.mark.parametrize("extreme", [1e-14, 1e-8, 1e8])
@pytest.mark.parametrize("n", [30, 400])
def test_one_extreme_variance_does_not_upset_the_search(method, extreme, n):
    rng = np.random.default_rng(1)
    variance, X = (
        np.r_[extreme, rng.uniform(0.1, 1, n - 1)],
        np.c_[np.ones(n), rng.normal(size=(n, 2))],
    )
    z = rng.normal(X.sum(axis=1), np.sqrt(1 + variance))
    found = fit(method, z, X, variance).prior_variance
    values = oracles.criterion(method, np.r_[found, np.geomspace(1e-6, 1e10, 900)], z, X, variance)
    assert values[0] <= values.min() + 1e-9 * abs(values.min())


def test_moment_estimators_solve_their_equations():
    for seed in range(300):
        z, X, variance = oracles.small_problem(seed)
        freedom = len(z) - X.shape[1]

        def squares(A, z=z, X=X, variance=variance):
            return (z - X @ oracles.wls(z, X, 1 / (A + variance))) ** 2

        def excess(A, variance=variance, freedom=freedom):
            return np.sum(squares(A) / (A + variance)) - freedom

        root = brentq(excess, 0, 1e9, xtol=1e-14) if excess(0) > 0 else 0
        assert fit("fh", z, X, variance).prior_variance == pytest.approx(root, rel=1e-7)
        A = fit("mm", z, X, variance).prior_variance
        assert max(squares(A).sum() / freedom - variance.mean(), 0) == pytest.approx(A, rel=1e-7)


def test_monm_is_the_constrained_optimum():
    for seed in range(60):
        z, X, variance = oracles.small_problem(seed)
        rungs, rung = np.unique(variance, return_inverse=True)
        mean, h = X @ oracles.wls(z, X, np.ones(len(z))), oracles.hat(X)
        general = minimize(
            lambda b, z=z, mean=mean, rung=rung, v=variance, h=h: oracles.sure(
                z, mean, b[rung], v, h
            ),
            np.full(len(rungs), 0.01),
            bounds=[(0, 1)] * len(rungs),
            constraints=[{"type": "ineq", "fun": lambda b: np.diff(b, prepend=0)}],
        )
        results = fit("monm", z, X, variance)
        b = 1 - results.gamma.to_numpy()
        assert np.all(np.diff(b[np.argsort(variance)]) >= 0)
        assert results.sure == pytest.approx(oracles.sure(z, mean, b, variance, h))
        feasible = np.maximum.accumulate(general.x.clip(0, 1))[rung]
        assert results.sure <= oracles.sure(z, mean, feasible, variance, h) + 1e-9


def test_no_grid_of_means_beats_mon():
    for seed in range(300):
        z, X, variance = oracles.small_problem(seed, columns=1)
        best = min(
            oracles.sure(z, m, oracles.monotone_steps((z - m) ** 2, variance, variance), variance)
            for m in np.r_[z, np.linspace(z.min(), z.max(), 60)]
        )
        assert fit("mon", z, X, variance).sure <= best + 1e-9 * variance.mean(), seed


def test_no_random_start_beats_mon_with_covariates():
    rng = np.random.default_rng(0)
    for seed in range(100):
        z, X, variance = oracles.small_problem(seed, columns=2 + seed % 2)
        starts = [oracles.wls(z, X, rng.exponential(size=len(z)) ** 4) for _ in range(20)]
        best = min(oracles.mon_from(beta, z, X, variance) for beta in starts)
        assert fit("mon", z, X, variance).sure <= best + 1e-8 * variance.mean(), seed


def test_no_threshold_beats_sureshrink():
    for seed in range(300):
        z, X, variance = oracles.small_problem(seed)
        r = z - X @ oracles.wls(z, X, np.ones(len(z)))
        t = np.linspace(0, np.sqrt(2 * np.log(len(z))), 2000)[:, None]
        risks = (
            variance + np.minimum(r**2, t**2 * variance) - 2 * variance * (r**2 <= t**2 * variance)
        )
        assert fit("sureshrink", z, X, variance).sure <= risks.mean(axis=1).min() + 1e-9, seed


def test_reml_passes_the_local_optimum():
    results = ebf.EBModel([-0.1, -3.1, 0.6, -0.1, 7.1], se=[0.1, 2, 0.2, 0.1, 2]).fit()
    assert results.prior_variance == pytest.approx(7.05876, abs=1e-5)


def test_reml_reaches_the_boundary_and_says_so():
    results = ebf.EBModel([-0.1, -2.8, 0.3, 0.4, 0], se=[1, 1, 0.1, 0.2, 0.5]).fit()
    assert results.prior_variance == 0
    assert results.fittedvalues.tolist() == results.prior_mean.tolist()
    assert "A is estimated as 0" in results.summary().extra_txt
    assert "amrl" in results.summary().extra_txt

"""The fast paths against the definitions, at sizes where the units are compressed."""

import tracemalloc

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import integrate
from scipy.optimize import brentq

import ebformula as ebf
from ebformula.numerics import sparse_ldl


@pytest.fixture(params=[0.5, 3.0], ids=["narrow", "wide"])
def problem(request):
    rng = np.random.default_rng(0)
    variance, X = (
        np.exp(rng.normal(0, request.param, 300)),
        np.c_[np.ones(300), rng.normal(size=(300, 2))],
    )
    return rng.normal(X.sum(axis=1), np.sqrt(1 + variance)), X, variance


def projection(X, weights):
    W = np.diag(weights)
    return W - W @ X @ np.linalg.solve(X.T @ W @ X, X.T @ W)


def test_reml_solves_its_score_equation_and_has_the_second_order_mse(problem):
    z, X, variance = problem

    def score(A):
        P = projection(X, 1 / (A + variance))
        return z @ P @ P @ z - np.trace(P)

    A, results = brentq(score, 0.1, 10, xtol=1e-14), ebf.EBModel(z, X, se=variance**0.5).fit()
    w = 1 / (A + variance)
    covariance, b = np.linalg.inv(X.T * w @ X), variance * w
    mse = A * b + b**2 * (np.diag(X @ covariance @ X.T) + 4 * w / np.sum(w**2))
    assert results.prior_variance == pytest.approx(A, rel=1e-8)
    assert_allclose(results.params, oracles.wls(z, X, w), rtol=1e-8)
    assert_allclose(results.cov_params(), covariance, rtol=1e-8)
    assert_allclose(results.mse, mse, rtol=1e-8)


@pytest.mark.parametrize("method", ["prasad-rao", "dl"])
def test_closed_form_moments(problem, method):
    z, X, variance = problem
    P = projection(X, 1 / variance if method == "dl" else np.ones(300))
    A = max((z @ P @ z - np.trace(P * variance)) / np.trace(P), 0)
    results, PV = ebf.EBModel(z, X, se=variance**0.5).fit(method), P * (A + variance)
    assert results.prior_variance == pytest.approx(A, rel=1e-8)
    assert results.prior_variance_se == pytest.approx(np.sqrt(2 * np.trace(PV @ PV)) / np.trace(P))


def test_james_stein(problem):
    z, X, variance = problem
    r = z - X @ oracles.wls(z, X, 1 / variance)
    expected = z - min(1, (300 - 3 - 2) / np.sum(r**2 / variance)) * r
    assert_allclose(ebf.EBModel(z, X, se=variance**0.5).fit("james-stein").fittedvalues, expected)


@pytest.mark.parametrize("method", ["sure1", "sure2", "monm", "james-stein"])
def test_standard_errors_are_the_sandwich_for_the_methods_weights(problem, method):
    z, X, variance = problem
    model = ebf.EBModel(z, X, se=variance**0.5)
    results = model.fit(method)
    weights = {"sure2": (1 - results.gamma.to_numpy()) ** 2, "james-stein": 1 / variance}.get(
        method, 1
    )
    solver = np.linalg.solve(X.T * weights @ X, X.T * weights)
    assert_allclose(results.params, solver @ z)
    assert_allclose(
        results.cov_params(), solver * (model.fit().prior_variance + variance) @ solver.T
    )


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_the_interval_for_a_is_where_the_likelihood_falls_by_the_quantile(problem, method):
    z, X, variance = problem
    results = ebf.EBModel(z, X, se=variance**0.5).fit(method)
    spreads = np.r_[results.prior_variance, results.prior_variance_interval(0.1)]
    best, *ends = oracles.criterion(method, spreads, z, X, variance)
    assert_allclose(np.array(ends) - best, 2.705543, rtol=1e-6)


@pytest.mark.parametrize("n", [5, 8, 14, 300])
def test_hierarchical_bayes_against_adaptive_quadrature(problem, n):
    z, X, variance = problem[0][:n], problem[1][:n, :2], problem[2][:n]
    peak = oracles.criterion("reml", np.geomspace(0.01, 100, 50), z, X, variance).min()

    def integrand(log_spread):
        A = np.exp(log_spread)
        w = 1 / (A + variance)
        b, h = variance * w, np.sum(X @ np.linalg.inv(X.T * w @ X) * X, axis=1)
        mean = z - b * (z - X @ oracles.wls(z, X, w))
        density = A * np.exp(
            (peak - oracles.criterion("reml", np.array([A]), z, X, variance)[0]) / 2
        )
        return density * np.stack([np.ones(n), mean, mean**2 + A * b + b**2 * h])

    total, first, second = integrate.quad_vec(integrand, -25, 50, points=[-3, 0, 3])[0]
    results = ebf.EBModel(z, X, se=variance**0.5).fit("hb")
    assert_allclose(results.fittedvalues, first / total, atol=1e-6)
    assert_allclose(results.mse, second / total - (first / total) ** 2, rtol=1e-5)


def test_new_variances_take_the_step_at_or_below_them():
    data = {"z": [2.0, -2.0, 1.0, -1.0], "se": [1.0, 1.0, 2.0, 2.0]}
    curve = ebf.eb("z ~ 0 | se", data).fit("monm").gamma_curve([0.1, 1, 3.9, 4, 50])
    assert curve.tolist() == [0.75, 0.75, 0.75, 0, 0]


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def test_a_million_units_fit_in_a_gigabyte():
    data = ebf.datasets.simulate_xkb(1, 1_000_000, covariates=5)
    assert peak_megabytes(lambda: ebf.eb("z ~ x1 + x2 + x3 + x4 + x5 | se", data).fit().mse) < 1000


def test_bootstrap_memory_does_not_grow_with_the_replicates():
    results = ebf.eb("z ~ 1 | se", ebf.datasets.simulate_xkb(1, 20_000)).fit()
    few, many = (peak_megabytes(lambda r=r: results.bootstrap_mse(r, n_jobs=1)) for r in (40, 400))
    assert many < 1.2 * few


@pytest.mark.parametrize("large_front", [10, 10_000])
def test_the_selected_inverse_is_the_dense_one(monkeypatch, large_front):
    monkeypatch.setattr(sparse_ldl, "_LARGE_FRONT", large_front)
    rng, diagonal = np.random.default_rng(0), np.arange(300)
    rows, columns = np.hstack([rng.integers(300, size=(2, 700)), [diagonal, diagonal]])
    pattern, matrix = sparse_ldl.Pattern(rows, columns, 300), np.zeros((300, 300))
    matrix[rows, columns] = rng.uniform(-1, 1, 1000)
    matrix += matrix.T + 12 * np.eye(300)
    entries = np.empty(pattern.count)
    entries[pattern.slots] = matrix[rows, columns]
    found = pattern.factor(entries).inverse[pattern.slots]
    np.testing.assert_allclose(found, np.linalg.inv(matrix)[rows, columns], atol=1e-14)

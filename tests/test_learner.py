"""The default learner, against known regression functions and direct calculations."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime
from sklearn.base import clone
from threadpoolctl import threadpool_info

from ebformula.learner import StackedRegressor, dense, process
from ebformula.learner.covariates import fit_encoder
from ebformula.learner.linear import fit_ridge
from ebformula.learner.term_posterior import Candidate, TermPosterior
from ebformula.learner.terms import Linear, Smooth
from ebformula.learner.weighted_sample import WeightedSample, excess_variance
from ebformula.numerics.threads import one_blas_thread

FUNCTIONS = {
    "line": lambda x: 4 * x[0] - 2 * x[1],
    "curves": lambda x: 2 * np.sin(9 * x[0]) + 8 * np.abs(x[1] - 0.5),
    "box": lambda x: 5.0 * (x[0] > 0.3) * (x[1] < 0.6),
    "checkerboard": lambda x: 8 * ((np.floor(3 * x[0]) + np.floor(3 * x[1])) % 2),
    "three-way": lambda x: 60 * (x[0] - 0.5) * (x[1] - 0.5) * (x[2] - 0.5),
    "regimes": lambda x: np.where(x[0] > 0.5, 4 * np.sin(7 * x[1]), 6 * x[2]),
    "ridge": lambda x: 3 * np.sin(3 * x.sum(axis=0)),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mixed(rng):
    """Continuous, skewed and dummy columns, with tied responses and unequal variances."""
    n = 150
    level = rng.integers(4, size=n)
    X = np.column_stack([rng.random((n, 2)), rng.lognormal(size=n), np.eye(4)[level, 1:]])
    variance = rng.choice([0.1, 1.0], n)
    y = rng.normal(np.sin(5 * X[:, 0]) + 2 * (X[:, 1] > 0.5) + level, np.sqrt(variance))
    return X, y.round(1), variance


@pytest.fixture
def sample(rng):
    X = rng.random((40, 3))
    y, weights = rng.normal(np.sin(4 * X[:, 0]) + X[:, 1], 0.3), rng.uniform(0.5, 2, 40)
    return WeightedSample(fit_encoder(X).encode(X), y, np.zeros(40), weights / weights.mean())


def error(model, X, truth):
    return np.mean((model.predict(X) - truth) ** 2)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_recovers_a_function(name, rng):
    X = rng.random((1500, 6))
    mean = FUNCTIONS[name](X.T)
    model = StackedRegressor().fit(X[:500], rng.normal(mean[:500]), 1.0)
    assert error(model, X[500:], mean[500:]) < 0.06 * mean.var()


@pytest.mark.parametrize(("n", "p"), [(30, 5), (30, 200), (300, 10)])
def test_finds_little_in_noise(n, p, rng):
    fits = (StackedRegressor().fit(rng.random((n, p)), rng.normal(size=n), 1.0) for _ in range(8))
    assert np.mean([error(fit, rng.random((200, p)), 0) for fit in fits]) < 4 / n


def unexplained(function, X, sd, rng):
    """Train on all but 2,000 rows, and return the share of the signal's variance missed there."""
    mean, n = function(X.T), len(X) - 2000
    model = StackedRegressor().fit(X[:n], rng.normal(mean[:n], sd), sd**2)
    return error(model, X[n:], mean[n:]) / mean[n:].var()


# Each of the next tests has a bound that the stack misses without the member it names.


def test_the_mean_steadies_tiny_samples(rng):
    X, new = rng.random((10, 10)), rng.random((200, 10))
    noise = rng.normal(size=(800, 10))
    departures = [error(StackedRegressor().fit(X, y, 1.0), new, y.mean()) for y in noise]
    assert np.mean(departures) < 0.016


def test_ridge_finds_hundreds_of_slopes(rng):
    assert unexplained(lambda x: x.sum(axis=0), rng.normal(size=(2350, 300)), 1.0, rng) < 0.1


def test_ridge_on_warped_columns_finds_many_concave_effects(rng):
    X = rng.lognormal(0, 1.5, (2150, 60))
    assert unexplained(lambda x: np.log(x).sum(axis=0), X, 1.0, rng) < 0.15


def test_ridge_on_residuals_adds_many_weak_effects_to_a_curve(rng):
    X = rng.normal(size=(3000, 260))
    assert unexplained(lambda x: 3 * np.cos(2 * x[0]) + 0.06 * x.sum(axis=0), X, 0.1, rng) < 0.07


def test_smooths_find_a_sum_of_curves(rng):
    X = rng.random((2400, 8))
    assert unexplained(lambda x: np.sin(12 * x[:6]).sum(axis=0), X, 0.3, rng) < 0.03


def test_rules_find_a_box(rng):
    X = rng.random((2500, 6))
    assert (
        unexplained(lambda x: 1.0 * (x[0] > 0.3) * (x[1] < 0.6) * (x[2] > 0.2), X, 0.1, rng) < 0.06
    )


def test_indices_find_a_wave_across_all_columns(rng):
    X = rng.normal(size=(2400, 8))
    assert unexplained(lambda x: np.sin(0.6 * x.sum(axis=0)), X, 0.1, rng) < 0.06


def test_the_process_finds_ripples(rng):
    X = rng.random((2500, 2))
    assert unexplained(lambda x: np.sin(20 * np.hypot(*(x - 0.5))), X, 0.05, rng) < 0.022


def test_trees_find_the_largest_column(rng):
    assert unexplained(lambda x: x.max(axis=0), rng.random((4000, 8)), 0.02, rng) < 0.075


def test_trees_on_residuals_find_what_the_search_had_too_few_rows_for(rng, monkeypatch):
    monkeypatch.setattr(dense, "_SEARCH_ROWS", (300, 300))
    assert unexplained(lambda x: x.max(axis=0), rng.random((7000, 8)), 0.02, rng) < 0.14


def test_weights_by_precision(rng):
    X, variance = rng.random((400, 2)), np.tile([0.01, 100], 200)
    model = StackedRegressor().fit(X, rng.normal(X[:, 0], np.sqrt(variance)), variance)
    assert error(model, X, X[:, 0]) < 0.002


def test_estimates_the_excess_variance(rng):
    variance = rng.uniform(0.1, 3, 5000)
    residuals = rng.normal(0, np.sqrt(2 + variance))
    assert excess_variance(residuals, variance) == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_is_free_of_units(scale, mixed, rng):
    X, y, variance = mixed
    stretch = np.array([-1e6, 3, -0.1, 1e-5, -2, 7])
    moved = (X + rng.normal(size=6)) * stretch
    model = StackedRegressor().fit(moved, scale * (y + 5), scale**2 * variance)
    expected = StackedRegressor().fit(X, y, variance).predict(X)
    np.testing.assert_allclose(model.predict(moved) / scale - 5, expected, atol=1e-6)


def test_ignores_the_order_of_rows(mixed, rng):
    X, y, variance = mixed
    order = rng.permutation(len(y))
    shuffled = StackedRegressor().fit(X[order], y[order], variance[order])
    expected = StackedRegressor().fit(X, y, variance).predict(X)
    np.testing.assert_allclose(shuffled.predict(X), expected, atol=1e-9)


def test_clones_pickles_and_threads_agree(mixed):
    model, limits = StackedRegressor(3).fit(*mixed), threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: clone(model).fit(*mixed), range(3)))
    assert threadpool_info() == limits
    with one_blas_thread(), ThreadPoolExecutor(3) as pool:  # as folds are run
        copies = list(pool.map(lambda _: clone(model).fit(*mixed), range(3)))
    for copy in [*copies, pickle.loads(pickle.dumps(model))]:
        np.testing.assert_array_equal(copy.predict(mixed[0]), model.predict(mixed[0]))
    assert threadpool_info() == limits


@pytest.mark.parametrize("n", [2, 3, 5, 12, 40])
def test_takes_degenerate_columns(n, rng):
    x = rng.random(n)
    X = np.column_stack([x, x, np.ones(n), np.arange(n) == 0, rng.random((n, 50))])
    assert np.isfinite(StackedRegressor().fit(X, rng.normal(size=n), x).predict(X + 1)).all()
    np.testing.assert_array_equal(StackedRegressor().fit(X, np.full(n, 0.1)).predict(X), 0.1)


def test_two_rows_give_a_weighted_mean():
    first, second = StackedRegressor().fit([[0], [1]], [0, 1], [0.01, 100]).predict([[0], [1]])
    assert 0 < first == second < 0.25


def test_outlying_covariates_do_no_harm(rng):
    X = rng.normal(size=(200, 2))
    y, spoiled = rng.normal(X[:, 0], 0.3), X.copy()
    spoiled[0, 0] = 1e12
    model = StackedRegressor().fit(spoiled, y, 0.09)
    assert error(model, X, X[:, 0]) < 0.03
    assert np.abs(model.predict([[1e300, -1e300], [-1e9, 0]])).max() < 3 * np.abs(y).max()


def test_a_sparse_factor_nears_its_bayes_risk(rng):
    n, levels = 3000, 600
    level, effect, x = rng.integers(levels, size=n), rng.normal(size=levels), rng.random(n)
    dummies = sparse.csr_array((np.ones(n), (np.arange(n), level)), shape=(n, levels))
    X = sparse.hstack([dummies, sparse.csr_array(x[:, None])], format="csr")
    mean = effect[level] + 2 * np.sin(6 * x)
    bayes = np.mean(1 / (1 + np.bincount(level)[level]))
    assert error(StackedRegressor().fit(X, rng.normal(mean), 1.0), X, mean) < 1.2 * bayes


def test_rows_beyond_the_search_are_used(rng, monkeypatch):
    monkeypatch.setattr(dense, "_SEARCH_ROWS", (300, 300))
    X = rng.random((30_000, 3))
    mean = 3 * X[:, 0] + 0.2 * (X[:, 1] > 0.5)
    assert error(StackedRegressor().fit(X, rng.normal(mean), 1.0), X, mean) < 0.003


@pytest.mark.parametrize("variance", [-1.0, np.nan, [1.0, 2.0]])
def test_rejects_a_bad_variance(variance):
    with pytest.raises(ValueError, match="variance must"):
        StackedRegressor().fit(np.eye(3), [1, 2, 3], variance)


def two_terms(sample):
    posterior = TermPosterior.empty(sample)
    for term in Smooth((0,), 0.3), Linear((1,)):
        offer = posterior.offer(Candidate.of(term, sample, cost=1.0))
        posterior = posterior.accept(offer)
    return posterior, offer


def test_an_offer_predicts_the_score(sample):
    posterior, offer = two_terms(sample)
    assert posterior.score == pytest.approx(offer.score)


def test_held_out_predictions_match_refitting(sample):
    for member in fit_ridge(sample, Linear((0, 1, 2))), two_terms(sample)[0].member(0.0):
        for row in range(3):
            weights = np.where(np.arange(sample.n) == row, 0, sample.weights)
            refitted = member.model.refit(
                WeightedSample(sample.x, sample.y, sample.variance, weights)
            )
            assert member.held_out[row] == pytest.approx(refitted.predict(sample.x)[row])


def test_the_process_gradient_matches_differences(sample):
    point, arguments = np.array([0.5, -0.3, 0.1, 1.0]), (sample, sample.x.warped)
    numerical = approx_fprime(point, lambda at: process._objective(at, *arguments)[0], 1e-6)
    np.testing.assert_allclose(process._objective(point, *arguments)[1], numerical, atol=1e-3)

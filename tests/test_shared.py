"""Shared terms, against dense formulas, peers' answers and simulation."""

import pickle

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ebformula as ebf

VARIANCE, RHO = (0, 50), (-0.999, 0.999)
# Each formula's covariance, less any row effect, and the bounds of its parameters.
TERMS = {
    "(1|state)": (lambda d, W, p: p[0] * dense.same(d.state), [VARIANCE]),
    "(1|state/area)": (
        lambda d, W, p: p[0] * dense.same(d.state) + p[1] * dense.same(d.area),
        [VARIANCE] * 2,
    ),
    "(1|area) + (1|year)": (
        lambda d, W, p: p[0] * dense.same(d.area) + p[1] * dense.same(d.year),
        [VARIANCE] * 2,
    ),
    "(1 + x|state)": (
        lambda d, W, p: dense.slopes(d.state, design(d), *p[:3]),
        [VARIANCE, VARIANCE, (-1, 1)],
    ),
    "sar(area, W)": (lambda d, W, p: dense.sar(W, d.area, *p[:2]), [VARIANCE, RHO]),
    "car(area, W)": (lambda d, W, p: dense.car(W, d.area, *p[:2]), [VARIANCE, (0, 0.9999)]),
    "ar1(year|area)": (lambda d, W, p: dense.ar1(d.area, d.year, *p[:2]), [VARIANCE, RHO]),
    "car(area, W) + ar1(year|area)": (
        lambda d, W, p: dense.car(W, d.area, *p[:2]) + dense.ar1(d.area, d.year, *p[2:4]),
        [VARIANCE, (0, 0.9999), VARIANCE, RHO],
    ),
}
BOTH = "car(area, W) + ar1(year|area)"


def design(data):
    return np.column_stack([np.ones(len(data)), data.x])


def covariance(terms, data, W, parameters):
    return TERMS[terms][0](data, W, parameters) + parameters[-1] * np.eye(len(data))


def fitted(terms, data, W, method="reml"):
    res = ebf.eb(f"z ~ x + {terms} | se", data).fit(method)
    return res, res.variance_components.estimate.to_numpy()


def oracle(terms, data, W, parameters):
    G = covariance(terms, data, W, parameters)
    return dense.blup(G, design(data), data.z.to_numpy(), data.se.to_numpy() ** 2)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("terms", TERMS)
def test_dense_formulas_agree_and_find_no_better_maximum(terms, method):
    data, W = dense.panel(len(terms), side=4)
    res, found = fitted(terms, data, W, method)
    beta, of_beta, mean, errors = oracle(terms, data, W, found)
    assert_allclose(res.params, beta, atol=1e-6)
    assert_allclose(res.cov_params(), of_beta, rtol=1e-5, atol=1e-7)
    assert_allclose(res.fittedvalues, mean, atol=1e-6)
    assert_allclose(res.gamma, errors.diagonal() / data.se**2, atol=1e-6)

    def deviance(parameters, restricted=method == "reml"):
        G = covariance(terms, data, W, parameters)
        return dense.likelihood(G, design(data), data.z, data.se**2, restricted)

    assert_allclose(-2 * res.llf, deviance(found, False) + len(data) * np.log(2 * np.pi), atol=1e-5)
    bounds, rng = [*TERMS[terms][1], VARIANCE], np.random.default_rng(0)
    assert deviance(found) < dense.lowest(deviance, bounds, 8, rng) + 1e-5


@pytest.mark.parametrize("terms", ["(1|state)", "car(area, W)", "ar1(year|area)"])
def test_sure2_minimises_sure(terms):
    data, W = dense.panel(1, side=4)

    def sure(parameters):
        _, _, mean, errors = oracle(terms, data, W, parameters)
        return np.mean((mean - data.z) ** 2 + 2 * errors.diagonal() - data.se**2)

    res, found = fitted(terms, data, W, "sure2")
    assert_allclose(res.fittedvalues, oracle(terms, data, W, found)[2], atol=1e-6)
    bounds, rng = [*TERMS[terms][1], VARIANCE], np.random.default_rng(0)
    assert sure(found) < dense.lowest(sure, bounds, 5, rng) + 1e-6


@pytest.mark.parametrize("terms", ["(1|state/area)", "(1 + x|state)", "sar(area, W)", BOTH])
def test_rows_without_data_borrow(terms):
    data, W = dense.panel(2)
    ahead = data[data.year == 2004].assign(year=2006, z=np.nan, se=np.nan)
    whole = pd.concat([data, ahead], ignore_index=True)
    whole.loc[whole.state == 2, ["z", "se"]] = np.nan
    res, found = fitted(terms, whole, W)
    _, _, mean, errors = oracle(terms, whole, W, found)
    assert_allclose(res.fittedvalues, mean, atol=1e-6)
    assert ((res.mse > errors.diagonal() - 1e-6) & (res.mse < 2.01 * errors.diagonal())).all()
    seen, unseen = whole[whole.z.notna()], whole[whole.z.isna()]
    new = fitted(terms, seen, W)[0].get_prediction(unseen.drop(columns=["z", "se"]))
    assert_allclose(new.fittedvalues, res.fittedvalues[unseen.index], atol=1e-6)
    assert_allclose(new.mse, res.mse[unseen.index], rtol=1e-4)


def test_predict_counts_a_fitted_row_once_and_a_new_reading_too():
    data, W = dense.panel(3)
    res, found = fitted(BOTH, data, W)
    assert_allclose(res.predict(data), res.fittedvalues, atol=1e-8)
    new = data.tail(1).assign(year=2005, z=4.0)
    assert_allclose(res.predict(new), oracle(BOTH, pd.concat([data, new]), W, found)[2][-1])


def test_joint_draws_have_the_posterior_covariance():
    data, W = dense.panel(4, side=7)
    data.loc[data.state == 3, ["z", "se"]] = np.nan
    res, found = fitted(BOTH, data, W)
    errors, draws = oracle(BOTH, data, W, found)[3], res.sample(20_000).to_numpy()
    sd = np.sqrt(errors.diagonal())
    assert np.abs(np.corrcoef(draws) - errors / np.outer(sd, sd)).max() < 0.04
    assert np.abs((draws.mean(axis=1) - res.fittedvalues) / sd).max() < 0.04
    shares = dense.same(data.state)[~data.state.duplicated()]
    shares /= shares.sum(axis=1, keepdims=True)
    ratio = res.aggregate("state").mse / np.diag(shares @ errors @ shares.T)
    assert ratio.between(0.93, 1.25).all()
    assert_allclose(res.ranks()["rank"], stats.rankdata(-draws, axis=0).mean(axis=1), atol=3)


@pytest.mark.filterwarnings("ignore:.*working posterior")
@pytest.mark.parametrize("method", ["reml", "sure2", "monm", "hb", "npmle", "auto", "crossfit"])
def test_every_model_gives_draws(data, method):
    res = ebf.eb("z ~ x | se", data).fit(method)
    draws = res.sample(2000, seed=1)
    assert draws.index.equals(data.index)
    assert draws.equals(res.sample(2000, seed=1))
    assert_allclose((draws > 3).mean(axis=1), res.prob_above(3), atol=0.05)


def test_several_outcomes_need_no_row_effect():
    rng = np.random.default_rng(5)
    theta = rng.multivariate_normal([0, 3], [[1, 1.6], [1.6, 4]], 400).ravel()
    data = pd.DataFrame({"unit": np.arange(800) // 2, "outcome": ["a", "b"] * 400, "se": 1.0})
    data["z"] = rng.normal(theta)
    res = ebf.eb("z ~ outcome + (0 + outcome|unit) | se", data).fit()
    a, b = np.cov(data.z.to_numpy().reshape(-1, 2).T) - np.eye(2)
    expected = [a[0], b[1], a[1] / np.sqrt(a[0] * b[1])]
    assert_allclose(res.variance_components.estimate, expected, rtol=1e-4)
    assert res.random_effects["unit"].shape == (800, 2)


@pytest.mark.parametrize("method", ["reml", "sure2", "auto"])
def test_every_member_works_and_survives_pickling(method):
    data, W = dense.panel(6)
    data.loc[:3, ["z", "se"]] = np.nan
    res = ebf.eb("z ~ x + car(area, W) + (1|year) | se", data).fit(method)
    assert "car(area): rho" in str(res.summary())
    assert list(res.random_effects) == ["car(area)", "year"]
    table = res.summary_frame()
    assert table[["estimate", "mse", "ci_lower", "ci_upper"]].notna().all().all()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(res)).summary_frame(), table)
    assert 0.6 < res.bootstrap_mse(reps=30).mean() / res.mse.mean() < 1.4
    assert 0.3 < res.risk().relative < 1
    targets = res.aggregate("year").estimate + 0.1
    moved = res.benchmark(targets, by="year")
    assert_allclose(moved.aggregate("year").estimate, targets)
    assert_allclose(
        fitted("car(area, W) + (1|year)", data[::-1], W, method)[0].fittedvalues[::-1],
        res.fittedvalues,
        atol=2e-3,
    )


def test_the_risk_counts_the_tuning():
    data, W = dense.panel(7, side=3, years=3)
    for method in ["reml", "sure2"]:
        res, slopes = fitted("(1|area)", data, W, method)[0], []
        for k, step in enumerate(1e-3 * np.eye(len(data))):
            moved = fitted("(1|area)", data.assign(z=data.z + step), W, method)[0]
            slopes.append((moved.fittedvalues[k] - res.fittedvalues[k]) / 1e-3)
        sure = np.mean((res.fittedvalues - data.z) ** 2 + data.se**2 * (2 * np.array(slopes) - 1))
        risk = res.risk(reps=2000)
        assert abs(risk.estimate - sure) < 3 * risk.monte_carlo_se + 0.01 * risk.direct


def test_estimated_standard_errors_go_with_shared_terms():
    data, W = dense.panel(8, side=10)  # noqa: RUF059
    rng = np.random.default_rng(8)
    data["n"] = rng.integers(2, 8, len(data))
    data["z"] = rng.normal(data.theta, 2 / data.n**0.5)
    data["se"] = 2 * np.sqrt(rng.chisquare(data.n - 1) / (data.n - 1) / data.n)
    formulas = [f"z ~ x + car(area, W) | {errors}" for errors in ["estimated(se, n)", "se"]]
    res, naive = ebf.eb(formulas[0], data).fit(), ebf.eb(formulas[1], data).fit()
    loss = np.mean((res.fittedvalues - data.theta) ** 2)
    assert loss < 0.9 * np.mean((naive.fittedvalues - data.theta) ** 2)
    assert 0.8 < res.mse.mean() / loss < 1.25


@pytest.mark.parametrize("family", ["exposure", "trials"])
def test_counts_in_groups_are_near_their_exact_posterior(family):
    """Given the fitted parameters, by quadrature over each group's effect and each row's."""
    rng, group = np.random.default_rng(9), np.arange(1200) // 6
    link = -2 + rng.normal(0, 0.6, 200)[group] + rng.normal(0, 0.4, 1200)
    size = rng.integers(2, 40, 1200)
    rate = np.exp if family == "exposure" else special.expit
    y = rng.poisson(size * rate(link)) if family == "exposure" else rng.binomial(size, rate(link))
    data = pd.DataFrame({"y": y, "size": size, "g": group})
    res = ebf.eb(f"y ~ (1|g) | {family}(size)", data).fit("ml")
    nodes, weights = special.roots_hermitenorm(40)
    weights /= weights.sum()

    def exact(between, within, beta):
        rates = rate(beta + between**0.5 * nodes[:, None] + within**0.5 * nodes)
        k, n = y[:, None, None], size[:, None, None]
        law = stats.poisson(n * rates) if family == "exposure" else stats.binom(n, rates)
        joint = law.pmf(k) * weights
        rows = joint.sum(axis=2) + 1e-300
        groups = rows.reshape(200, 6, -1).prod(axis=1) * weights
        means = ((joint * rates).sum(axis=2) / rows * groups[group]).sum(axis=1)
        return np.log(groups.sum(axis=1)).sum(), means / groups.sum(axis=1)[group]

    found = np.append(res.variance_components.estimate, res.params)
    height, means = exact(*found)
    assert abs(res.llf - height) < 0.5
    assert np.abs(res.fittedvalues - means).max() < 0.1 * np.sqrt(np.median(res.fittedvalues)) / 3
    assert np.mean(np.abs(res.fittedvalues / means - 1)) < 0.005
    for step in np.vstack([np.eye(3), -np.eye(3)]) * 0.02:
        assert exact(*(found + step))[0] < height


@pytest.mark.filterwarnings("ignore:.*working posterior")
@pytest.mark.parametrize("errors", ["exposure(n)", "trials(n)", "trials(n, population=N)"])
@pytest.mark.parametrize("method", ["reml", "auto"])
def test_counts_on_a_map_over_time(errors, method):
    data, W = dense.panel(10, side=8)  # noqa: RUF059
    rng = np.random.default_rng(10)
    data["n"], data["N"] = rng.integers(5, 60, len(data)), 1000
    rate = special.expit(data.theta / 2 - 3)
    data["y"] = np.where(data.year < 2004, rng.binomial(data.n, rate), np.nan)
    res = ebf.eb(f"y ~ x + {BOTH} | {errors}", data).fit(method)
    table, loss = res.summary_frame(), (res.fittedvalues - rate) ** 2
    assert loss.mean() < ((ebf.eb(f"y ~ x | {errors}", data).fit().fittedvalues - rate) ** 2).mean()
    assert rate.between(table.ci_lower, table.ci_upper).mean() > 0.92
    assert 0.6 < res.mse.mean() / loss.mean() < 1.8
    assert 0.7 < res.sample(500).var(axis=1).mean() / res.mse.mean() < 1.3
    assert 0.5 < res.bootstrap_mse(reps=20).mean() / res.mse.mean() < 1.6
    assert "Variance components" in str(res.summary())
    assert res.aggregate("state").mse.gt(0).all()


def test_morans_i_is_that_of_a_permutation_test():
    data, W = dense.panel(11, side=6, years=1)
    data = data.drop_duplicates("area")
    checks = ebf.eb("z ~ x | se", data).fit().diagnostics(W=W, area="area")
    near = W[np.ix_(data.area, data.area)]
    near /= np.maximum(near.sum(axis=1, keepdims=True), 1)
    own = (checks.residuals - checks.residuals.mean()).to_numpy()
    placed = np.vstack([own, np.random.default_rng(0).permuted(np.tile(own, (50_000, 1)), axis=1)])
    moran = len(own) / near.sum() * (placed @ near * placed).sum(axis=1) / (own @ own)
    assert_allclose(checks.moran, moran[0])
    assert_allclose(stats.norm.isf(checks.moran_pvalue), stats.zscore(moran)[0], atol=0.03)
    assert "Moran" in str(checks)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_two_large_factors_give_the_dense_answer(method):
    rng, n = np.random.default_rng(12), 1500
    data = pd.DataFrame({"a": rng.integers(0, 120, n), "b": rng.integers(0, 70, n)})
    data["b"] += 70 * (data.a < 10)  # two components, so that one more column is aliased
    data = data.assign(x=rng.normal(size=n), se=rng.uniform(0.5, 2, n))
    data["z"] = rng.normal(data.x + np.sin(data.a) + np.cos(data.b), np.hypot(1, data.se))
    X = pd.get_dummies(data[["a", "b", "x"]], columns=["a", "b"]).astype(float)
    with pytest.warns(ebf.EBFormulaWarning, match="collinear"):
        ours = ebf.eb("z ~ x + C(a) + C(b) | se", data).fit(method)
    with pytest.warns(ebf.EBFormulaWarning, match="collinear"):
        theirs = ebf.EBModel(data.z, X.to_numpy(), se=data.se).fit(method)
    assert_allclose(ours.fittedvalues, theirs.fittedvalues, atol=1e-4)
    assert_allclose(ours.mse, theirs.mse, rtol=1e-4)
    assert_allclose(
        ours.summary_frame()[["ci_lower", "ci_upper"]],
        theirs.summary_frame()[["ci_lower", "ci_upper"]],
        atol=1e-3,
    )
    assert_allclose([ours.llf, ours.bse["x"]], [theirs.llf, theirs.bse.iloc[0]], rtol=1e-4)
    assert_allclose(ours.risk(20).estimate, theirs.risk(20).estimate, rtol=0.01)
    assert "Prior mean" in str(ours.summary())


def test_single_trials_have_no_row_effect():
    rng, group = np.random.default_rng(13), np.arange(6000) // 20
    y = rng.logistic(size=6000) < rng.normal(-1, 1, 300)[group]
    res = ebf.eb("y ~ (1|g) | trials(1)", {"y": y, "g": group}).fit()
    assert_allclose(res.variance_components.estimate, [1], atol=0.25)


@pytest.mark.parametrize("events", ["0 * x", "x == x.max()", "(state > 0) * (x > 0)"])
def test_counts_with_few_events_settle(events):
    data = dense.panel(14)[0].eval(f"y = {events}").astype({"y": int})
    res = ebf.eb("y ~ C(state > 0) + (1|area) | exposure(2)", data).fit()
    assert res.converged
    assert abs(2 * res.fittedvalues.sum() - data.y.sum()) < 2


def test_readings_that_are_all_but_exact():
    data, W = dense.panel(15)
    data = data.drop_duplicates("area")
    fits = [fitted("sar(area, W)", data.assign(se=se), W)[1] for se in (1e-3, 1e-10)]
    assert_allclose(*fits, rtol=1e-3)


def test_predict_tells_equal_counts_apart():
    data = dense.panel(16)[0].eval("E = 1 + area % 3").eval("y = (theta > 1.5) * 2")
    res = ebf.eb("y ~ x + (1|state) | exposure(E)", data).fit()
    assert_allclose(res.predict(data), res.fittedvalues, rtol=1e-8)

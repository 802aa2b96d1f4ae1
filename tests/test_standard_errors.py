"""Standard errors that were estimated, are known, or are of unknown origin."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import ebformula as ebf
from ebformula.estimators.names import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:.*risk is negative")


def groups(seed=0, units=300, sizes=(1, 5), draw=lambda rng, t, n: rng.normal(t, 0.4, n)):
    rng = np.random.default_rng(seed)
    truth, n = rng.lognormal(0, 0.2, units), rng.integers(*sizes, units, endpoint=True)
    draws = pd.Series(np.concatenate([draw(rng, t, k) for t, k in zip(truth, n, strict=True)]))
    table = draws.groupby(np.repeat(np.arange(units), n)).agg(z="mean", sd="std", n="size")
    return table.assign(truth=truth, se=table.sd / np.sqrt(n), x=rng.normal(size=units))


def skewed(rng, truth, n):
    return truth * rng.lognormal(-0.32, 0.8, n)


def binary(rng, truth, n):
    return 8.0 * rng.binomial(1, truth / 8, n)


def loss(results, data):
    return np.mean((results.fittedvalues - data.truth) ** 2)


@pytest.mark.parametrize("method", ["default", "sure2", "auto"])
@pytest.mark.parametrize(
    ("options", "variance"),
    [
        ({}, 0.16),
        ({"sizes": (8, 40), "draw": skewed}, np.exp(0.08) * np.expm1(0.64)),
        ({"sizes": (20, 200), "draw": binary}, 8 * np.exp(0.02) - np.exp(0.08)),
    ],
    ids=["few", "skewed", "binary"],
)
def test_pooling_is_nearly_as_good_as_knowing_the_variance(options, variance, method):
    rows = []
    for seed in range(12):
        data = groups(seed, **options)
        results = ebf.eb("z ~ 1 | sd/sqrt(n)", data).fit(method)
        frame, gamma = results.summary_frame(), 0.0425 / (0.0425 + variance / data.n)
        best = np.mean((1.02 + gamma * (data.z - 1.02) - data.truth) ** 2)
        covered = data.truth.between(frame.ci_lower, frame.ci_upper).mean()
        rows.append([loss(results, data), best, frame.mse.mean(), covered])
        assert (frame.status == "shrunk").all()
    error, best, stated, covered = np.mean(rows, axis=0)
    assert error < 1.12 * best
    assert stated == pytest.approx(error, rel=0.15)
    assert covered > 0.935


def test_the_variances_are_posterior_means_under_a_log_normal_prior():
    rng, df = np.random.default_rng(0), 6
    y = rng.lognormal(0, 0.8, 7) * rng.chisquare(df, 7) / df
    logs = np.linspace(-9, 9, 2001)[:, None]

    def joint(parameters):
        prior = stats.norm.pdf(logs, parameters[0], np.exp(parameters[1]))
        return prior * stats.gamma.pdf(y, df / 2, scale=2 * np.exp(logs) / df)

    best = optimize.minimize(lambda p: -np.log(joint(p).sum(axis=0)).sum(), [0, 0]).x
    means = integrate.trapezoid(np.exp(logs) * joint(best), axis=0) / joint(best).sum(axis=0)
    used = ebf.EBModel(rng.normal(0, 2, 7), se=np.sqrt(y / 7), n=7).fit().sampling_variance
    assert_allclose(used / used.mean(), means / means.mean(), rtol=1e-3)
    assert 7 * used.mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.parametrize("orders", [0, 1, 6])
def test_many_degrees_of_freedom_leave_the_variances_alone(orders):
    rng = np.random.default_rng(0)
    sigma = 10 ** (orders * rng.uniform(-0.5, 0.5, 500))
    se = sigma * np.sqrt(rng.chisquare(200, 500) / 200)
    used = ebf.EBModel(rng.normal(0, np.hypot(1, sigma)), se=se, n=201).fit().sampling_variance
    assert np.mean(np.log(used / sigma**2) ** 2) < 1.2 * np.mean(np.log(se**2 / sigma**2) ** 2)


def test_a_variance_that_follows_the_covariates_is_pooled_along_them():
    rng = np.random.default_rng(0)
    x, n = rng.uniform(size=600), rng.integers(2, 5, 600)
    sigma = np.exp(3 * x) / n**0.5
    se = sigma * np.sqrt(rng.chisquare(n - 1) / (n - 1))
    data = {"z": rng.normal(30 * x, np.hypot(2, sigma)), "x": x, "se": se, "n": n}
    used = ebf.eb("z ~ x | estimated(se, n)", data).fit().sampling_variance
    assert np.std(np.log(used / sigma**2)) < 0.5


@pytest.mark.parametrize(
    "error",
    ["sd/sqrt(n)", "sqrt(sd^2/n)", "sd/np.sqrt(n)", "sd/n^0.5", "estimated(se, n=n, df=n - 1)"],
)
def test_every_spelling_gives_the_same_fit(error):
    data = groups(units=60)
    expected = ebf.EBModel(data.z, se=data.se, n=data.n).fit().summary_frame()
    pd.testing.assert_frame_equal(ebf.eb(f"z ~ 1 | {error}", data).fit().summary_frame(), expected)


@pytest.mark.parametrize(
    "error", ["0.4/sqrt(n)", "sqrt(0.16/n)", "sd/sqrt(size)", "sd/sqrt(n + 0)"]
)
def test_other_arithmetic_is_used_as_given(error):
    data, size = groups(units=12, sizes=(3, 6)), 4
    results = ebf.eb(f"z ~ 1 | {error}", data).fit()
    assert_allclose(results.sampling_variance, results.summary_frame().se ** 2)
    assert "estimated(se, n)" in str(results.summary()), size


def test_a_unit_with_one_draw_or_no_spread_gets_the_pooled_variance():
    data = groups(units=60, sizes=(2, 5)).astype({"n": float})
    data.loc[:4, "se"], data.loc[:4, "n"] = [99, np.nan, 0, 1e-16, np.nan], [1, 1, 2, 2, 0]
    results = ebf.eb("z ~ 1 | estimated(se, n)", data).fit()
    assert results.status[:5].tolist() == ["shrunk"] * 4 + ["not sampled"]
    assert_allclose(results.sampling_variance[:4] * data.n[:4], results.sampling_variance[0])
    assert results.sampling_variance[0] == pytest.approx(0.16, rel=0.3)
    for zero_se, status in [("exact", "exact"), ("missing", "not sampled")]:
        found = ebf.eb("z ~ 1 | estimated(se, n)", data, zero_se=zero_se).fit().status
        assert found[:4].tolist() == ["shrunk", "shrunk", status, status]


def test_a_standard_error_that_is_zero_up_to_rounding_is_zero(data):
    data.loc[4, "se"] = 1e-16
    with pytest.raises(ebf.InputError, match=r"is zero in row 4.*estimated\(se, n\)"):
        ebf.eb("z ~ x | se", data)
    n = np.r_[2, np.arange(2, 9) ** 2]
    assert_allclose(
        ebf.smooth_se("se ~ log(n)", {"n": n, "se": np.r_[1e-16, n[1:] ** -0.5]}), n**-0.5
    )


@pytest.mark.parametrize("transform", [None, "log"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_estimated_errors(method, transform):
    data = groups(units=80, sizes=(1, 12), draw=skewed)
    data.loc[3, "z"] = np.nan
    results = ebf.eb("z ~ x | sd/sqrt(n)", data, transform=transform).fit(method)
    frame = results.summary_frame()
    assert np.isfinite(frame[["estimate", "mse", "ci_lower", "ci_upper"]]).all(axis=None)
    assert loss(results, data) < np.mean((data.z - data.truth) ** 2)
    assert "and pooled" in str(results.summary())


def test_new_units_are_treated_as_the_fitted_ones_were():
    data = groups(sizes=(1, 20), draw=skewed)
    results = pickle.loads(pickle.dumps(ebf.eb("z ~ x | sd/sqrt(n)", data).fit()))
    assert "freed of z's noise" in str(results.summary())
    again = results.get_prediction(data[:20]).summary_frame()
    pd.testing.assert_frame_equal(again, results.summary_frame()[:20], rtol=1e-6)
    arrays = ebf.EBModel(data.z, se=data.se, n=data.n).fit()
    assert_allclose(arrays.predict(data[:20]), arrays.fittedvalues[:20], rtol=1e-6)
    with pytest.raises(ebf.InputError, match="both z and se, n"):
        arrays.predict(z=[1.0], se=[0.1])


def test_a_row_without_covariates_has_a_pooled_mse():
    data = groups()
    data.loc[0, ["x", "sd", "n"]] = np.nan, np.nan, 1
    with pytest.warns(ebf.EBFormulaWarning, match="no covariates"):
        row = ebf.eb("z ~ x | sd/sqrt(n)", data).fit().summary_frame().loc[0]
    assert (row.estimate, row.mse) == (data.z[0], pytest.approx(0.16, rel=0.2))
    assert row.ci_upper - row.estimate == pytest.approx(1.96 * row.mse**0.5, rel=0.02)


def test_pooling_is_free_of_units_and_row_order():
    data = groups(sizes=(1, 20), draw=skewed)
    moved = data.assign(z=1e6 * data.z + 1e8, sd=1e6 * data.sd)[::-1]
    plain, other = (ebf.eb("z ~ x | sd/sqrt(n)", each).fit() for each in (data, moved))
    assert_allclose(other.mse[::-1] / 1e12, plain.mse, rtol=1e-6)


def test_the_mse_and_the_risks_error_count_the_doubt_about_the_variances():
    """With one degree of freedom in each of 12 units, the pooled variance is itself loose."""
    rows = []
    for seed in range(300):
        data = groups(seed, 12, (2, 2), lambda rng, t, n: rng.normal(t, 0.15, n))
        results = ebf.eb("z ~ 1 | sd/sqrt(n)", data).fit()
        fixed = ebf.EBModel(data.z, se=results.sampling_variance**0.5).fit()
        risk, other, true = results.risk(4), fixed.risk(4), loss(results, data)
        assert (results.mse > fixed.mse).all()
        rows.append([(risk.estimate - true) ** 2, risk.se**2, other.se**2])
    actual, stated, naive = np.sqrt(np.mean(rows, axis=0))
    assert stated == pytest.approx(actual, rel=0.25)
    assert stated > 1.1 * naive
    assert results.bootstrap_mse(1000).mean() > 1.02 * fixed.bootstrap_mse(1000).mean()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        ("estimated(se)", r"Write estimated\(se, n\)"),
        ("estimated(se, n, d=3)", r"df=d"),
        ("known(se, n)", r"Write known\(se\)"),
        ("estimated(se, -n)", "'-n' is negative"),
        ("estimated(se, 1)", "sampling variance cannot be estimated"),
        ("estimated(se, n, df=-n)", "degrees of freedom '-n' are missing or negative"),
        ("estimated(se, holed)", "'holed' is missing in row 4"),
    ],
)
def test_bad_spellings_are_named(data, error, message):
    with pytest.raises(ebf.InputError, match=message):
        ebf.eb(f"z ~ x | {error}", data.assign(holed=data.n.where(data.index != 4)))


@pytest.mark.parametrize("options", [{}, {"se": 1, "df": 3}, {"se": 1, "n": 3, "known": True}])
def test_arrays_give_the_errors_in_one_way(data, options):
    with pytest.raises(ebf.InputError, match="in one way"):
        ebf.EBModel(data.z, **options)


def test_only_a_known_standard_error_predicts_the_effect():
    data = ebf.datasets.simulate_xkb(3, 1000)
    bare, known = (ebf.eb(f"z ~ 1 | {error}", data) for error in ("se", "known(se)"))
    assert loss(known.fit("auto"), data) < 0.3 * loss(bare.fit("auto"), data)
    assert (
        ebf.EBModel(data.z, se=data.se, known=True)
        .fit("auto")
        .fittedvalues.equals(known.fit("auto").fittedvalues)
    )
    assert "Only if the standard errors come from elsewhere" in bare.fit().summary().extra_txt


def test_a_sample_size_predicts_the_effect():
    data = groups(sizes=(2, 30))
    data[["z", "truth"]] = data[["z", "truth"]].add(np.log(data.n), axis=0)
    model = ebf.eb("z ~ 1 | sd/sqrt(n)", data)
    assert loss(model.fit("auto"), data) < 0.85 * loss(model.fit(), data)


def test_auto_never_predicts_skewed_noise_from_its_standard_error():
    data = groups(sizes=(8, 40), draw=skewed)
    model = ebf.eb("z ~ 1 | se", data)
    assert loss(model.fit("auto"), data) < 1.05 * loss(model.fit("reml"), data)
    assert "passes noise" in ebf.eb("z ~ log(se) | se", data).fit().summary().extra_txt
    with pytest.warns(ebf.EBFormulaWarning, match=r"passes noise off as signal.*log\(n\)"):
        ebf.eb("z ~ log(se) | estimated(se, n)", data)


def test_the_default_allows_for_noise_in_a_bare_standard_error():
    data = groups(units=1500, sizes=(2, 5))
    model = ebf.eb("z ~ x | se", data)
    default, reml = model.fit(), model.fit("reml")
    assert loss(default, data) < 0.8 * loss(reml, data)
    assert "too noisy" in str(default.summary())
    assert default.params.index.tolist() == ["Intercept", "x"]
    assert default.sampling_variance.mean() == pytest.approx(np.mean(data.se**2))
    assert_allclose(default.predict(data[:5]), default.fittedvalues[:5])
    assert_allclose(reml.sampling_variance, data.se**2)
    assert ebf.eb("z ~ x | known(se)", data).fit().fittedvalues.equals(reml.fittedvalues)
    table = model.compare(["default", "reml"], reps=10)
    assert table.risk["default"] < 0.9 * table.risk["reml"]


@pytest.mark.parametrize("n", [10, 50, 1000])
def test_the_default_is_reml_where_the_model_holds(n):
    rng, same = np.random.default_rng(0), 0
    for _ in range(400):
        se = rng.lognormal(0, 0.5, n)
        model = ebf.EBModel(rng.normal(0, np.hypot(1, se)), se=se)
        same += model.fit().fittedvalues.equals(model.fit("reml").fittedvalues)
    assert same >= 396

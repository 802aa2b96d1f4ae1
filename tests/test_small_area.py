"""Proportions, transforms, benchmarking, aggregation, smoothing and diagnostics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import ebformula as ebf


@pytest.fixture
def counts(data):
    n = np.r_[0, 3, 4, data.n[3:]]
    hits = np.r_[
        0, 0, 4, np.random.default_rng(0).binomial(n[3:], special.expit(2 * data.z[3:] - 6))
    ]
    return data.assign(n=n, hits=hits)


def expectation(function, mean, variance):
    def integrand(u):
        return function(mean + variance**0.5 * u) * stats.norm.pdf(u)

    return integrate.quad_vec(integrand, -9, 9, epsabs=1e-11)[0]


def posterior_variance(results):
    return (results.prior_variance * (1 - results.gamma)).to_numpy()


def test_counts_use_browns_transform_and_come_back_by_quadrature(counts):
    results = ebf.eb("hits ~ x | trials(n)", counts, transform="arcsine").fit()
    n = counts.n.where(counts.n > 0)
    by_hand = counts.assign(z=np.arcsin(np.sqrt((counts.hits + 0.25) / (n + 0.5))), se=0.5 / n**0.5)
    inner, frame = ebf.eb("z ~ x | se", by_hand).fit(), results.summary_frame()

    def share(angle):
        return np.sin(np.clip(angle, 0, np.pi / 2)) ** 2

    t, estimate = inner.fittedvalues.to_numpy(), frame.estimate.to_numpy()
    assert_allclose(results.params, inner.params)
    assert_allclose(estimate, expectation(share, t, posterior_variance(inner)), atol=1e-8)
    assert_allclose(
        frame.mse,
        expectation(lambda a: (share(a) - estimate) ** 2, t, inner.mse.to_numpy()),
        atol=1e-8,
    )
    assert_allclose(frame.ci_upper, share(inner.summary_frame().ci_upper))
    assert_allclose(frame.direct, counts.hits / n)
    assert frame.status[0] == "not sampled"
    assert "arcsine" in str(results.summary())


@pytest.mark.parametrize(
    "method", ["reml", "monm", "sureshrink", "hb", "npmle", "crossfit", "auto"]
)
@pytest.mark.parametrize("formula", ["hits ~ x | trials(n)", "hits/n ~ x | neff(n/2)"])
@pytest.mark.parametrize("transform", [None, "arcsine"])
def test_proportions_stay_inside_the_unit_interval(counts, formula, method, transform):
    results = ebf.eb(formula, counts, transform=transform).fit(method)
    frame = results.summary_frame()
    assert (frame.ci_lower >= 0).all()
    assert (frame.ci_upper <= 1).all()
    assert frame.estimate.between(frame.ci_lower, frame.ci_upper).all()


@pytest.mark.parametrize("transform", ["log", "logit", "arcsine", None])
def test_the_bootstrap_repeats_the_transform(transform):
    rng = np.random.default_rng(0)
    n = rng.integers(30, 100, 400)
    share = rng.binomial(n, special.expit(rng.normal(-0.5, 0.3, 400))) / n
    formula = "p ~ 1 | sqrt(0.24 / n)" if transform in ("log", "logit") else "p ~ 1 | neff(n)"
    results = ebf.eb(formula, {"p": share, "n": n}, transform=transform).fit()
    assert results.bootstrap_mse().mean() == pytest.approx(results.mse.mean(), rel=0.1)


def test_logit(data):
    data.loc[3, "z"] = np.nan
    share = special.expit(data.z - 3)
    results = ebf.eb(
        "p ~ x | s", data.assign(p=share, s=data.se * share * (1 - share)), transform="logit"
    ).fit()
    inner = ebf.eb("z - 3 ~ x | se", data).fit()
    expected = expectation(special.expit, inner.fittedvalues.to_numpy(), posterior_variance(inner))
    assert_allclose(results.fittedvalues, expected, atol=1e-9)


@pytest.mark.parametrize("method", ["ml", "sure2"])
def test_log(data, method):
    data.loc[3, "z"] = np.nan
    results = ebf.eb("exp(z) ~ x | se * exp(z)", data, transform="log").fit(method)
    inner = ebf.eb("z ~ x | se", data).fit(method)
    # A bootstrapped MSE is noisy, so such a method is corrected with REML's.
    steady = inner if method == "ml" else inner.model.fit("reml")
    expected = expectation(np.exp, inner.fittedvalues.to_numpy(), steady.mse.to_numpy())
    assert_allclose(results.fittedvalues, expected)
    assert_allclose(results.mse, expected**2 * inner.mse)
    assert_allclose(results.summary_frame().ci_lower, np.exp(inner.summary_frame().ci_lower))


@pytest.mark.parametrize(
    ("formula", "transform", "message"),
    [
        ("w ~ x | se", "log", "needs 0 < z < inf, but 'w' is outside that range in rows"),
        ("z ~ x | se", "logit", "needs 0 < z < 1"),
        ("2*hits ~ x | trials(n)", None, "not between 0 and 'n' in rows 2"),
        ("hits/100 ~ x | trials(n)", None, r"not a whole number.*neff\(n\)"),
        ("100*hits/n ~ x | neff(n)", None, "divide percentages by 100"),
        ("hits ~ x | trials(n)", "log", "own transform"),
        ("z ~ x | se", "sqrt", "transform must be one of"),
    ],
)
def test_values_outside_the_domain(counts, formula, transform, message):
    with pytest.raises(ebf.InputError, match=message):
        ebf.eb(formula, counts, transform=transform)


def test_the_schools_survey():
    frames = []
    for seed in range(20):
        data = ebf.datasets.load_schools(seed, not_sampled=0.2)
        results = ebf.eb(
            "share * effective ~ low_income + asian + black + hispanic | trials(effective)", data
        ).fit()
        frames.append(results.summary_frame().assign(truth=data.truth))
    for status, frame in pd.concat(frames).groupby("status"):
        error = np.mean((frame.estimate - frame.truth) ** 2)
        assert frame.mse.mean() == pytest.approx(error, rel=0.15)
        assert frame.truth.between(frame.ci_lower, frame.ci_upper).mean() > 0.935
        assert status == "not sampled" or error < 0.5 * np.mean((frame.direct - frame.truth) ** 2)


@pytest.mark.parametrize("method", ["difference", "ratio", "mse"])
@pytest.mark.parametrize("total", [False, True])
def test_benchmarks_add_up_in_the_fit_and_in_every_replicate(data, method, total):
    data.loc[3, "z"], data.loc[4, "se"] = np.nan, 0
    plain = ebf.eb("z ~ x | se", data, zero_se="exact").fit("sure2")
    sizes = data.n.groupby(data.g).sum()
    targets = pd.Series({"c": 3.5, "a": 3.0, "b": 2.5}) * (sizes if total else 1)
    results = plain.benchmark(targets, "n", method, by="g", total=total)
    sums = (results.fittedvalues * data.n).groupby(data.g).sum()
    assert_allclose(sums if total else sums / sizes, targets.sort_index(), rtol=1e-13)
    assert results.fittedvalues[4] == data.z[4]
    assert_allclose(results.mse, plain.mse + (results.fittedvalues - plain.fittedvalues) ** 2)
    # If each replicate is benchmarked, a region's error is the gap and the posterior's alone.
    before, after = (each.aggregate("g", "n", total, reps=5) for each in (plain, results))
    reml = plain.model.fit()
    plug_in = (reml.gamma * data.se**2).where(data.z.notna(), reml.prior_variance)
    least, most = (
        (variance * data.n**2).groupby(data.g).sum() / (1 if total else sizes**2)
        for variance in (plug_in, reml.mse)
    )
    rest = after.mse - (after.estimate - before.estimate) ** 2
    assert rest.between(least, most).all()
    assert_allclose(rest, results.aggregate("g", "n", total, reps=5, seed=1).mse - after.mse + rest)


def test_a_distant_target_costs_risk_and_mse(data):
    plain = ebf.eb("z ~ x | se", data).fit()
    moved = plain.benchmark(data.z.mean() + 2)
    assert moved.bootstrap_mse().mean() == pytest.approx(plain.mse.mean() + 4, rel=0.1)
    assert moved.risk().estimate == pytest.approx(plain.risk().estimate + 4, rel=0.1)
    assert "Benchmarked" in str(moved.summary())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": 0.5, "weights": "w"}, "weights is missing, negative"),
        ({"target": {"a": 0.5}, "by": "g"}, "no figure for 'b', 'c'"),
        ({"target": 0.5, "by": "g"}, "one for each group"),
        ({"target": 50}, r"outside \[0, 1\]"),
        ({"target": 0.5, "method": "raking"}, "'difference', 'ratio', 'mse'"),
    ],
)
def test_bad_benchmarks(counts, arguments, message):
    with pytest.raises(ebf.InputError, match=message):
        ebf.eb("hits ~ x | trials(n)", counts).fit().benchmark(**arguments)


def test_the_mse_of_a_region_counts_shared_errors():
    rng, errors, stated = np.random.default_rng(0), [], []
    for _ in range(400):
        truth = rng.normal(0, 0.7, 80)
        z = np.where(np.arange(80) < 40, truth + rng.normal(size=80), np.nan)
        regions = (
            ebf.EBModel(z, se=1.0).fit().aggregate(np.arange(80) // 40, reps=10, seed=len(errors))
        )
        errors.append(regions.estimate - truth.reshape(2, 40).mean(axis=1))
        stated.append(regions.mse)
    assert_allclose(np.mean(stated, axis=0), np.mean(np.square(errors), axis=0), rtol=0.2)


def test_smoothing_recovers_the_variance_function():
    rng = np.random.default_rng(0)
    n = rng.integers(5, 50, 5000)
    se = np.sqrt(4 / n * rng.chisquare(4, 5000) / 4)
    se[:3], n[2] = [0, np.nan, np.nan], 0
    smoothed = ebf.smooth_se("se ~ log(n)", {"se": se, "n": n})
    assert np.isnan(smoothed[2])
    assert_allclose(smoothed.drop(2), 2 / np.sqrt(np.delete(n, 2)), rtol=0.04)


def test_diagnostics(data):
    data.loc[7, "z"] += 12
    data.loc[3, "z"] = np.nan
    results = ebf.eb("z ~ x | se", data).fit()
    checks, X = results.diagnostics(cv_threshold=0.25), np.c_[np.ones(60), data.x]
    variance = (
        results.prior_variance + data.se**2 - np.diag(X @ results.cov_params().to_numpy() @ X.T)
    )
    assert_allclose(checks.residuals, (data.z - results.prior_mean) / variance**0.5)
    assert_allclose(results.resid, data.z - results.prior_mean)
    assert checks.outliers.index.tolist() == [7]
    assert checks.normality_pvalue == pytest.approx(stats.shapiro(checks.residuals.dropna()).pvalue)
    brown = ((data.z - results.fittedvalues) ** 2 / (data.se**2 + results.mse)).sum()
    assert checks.brown.pvalue == pytest.approx(stats.chi2.sf(brown, 59))
    under = [
        (data.se / data.z.abs() < 0.25).sum(),
        (results.mse**0.5 / results.fittedvalues.abs() < 0.25).sum(),
    ]
    assert checks.publishable.tolist() == under
    assert f"{under[0]} direct, {under[1]} shrunken" in str(checks)


@pytest.fixture
def shares():
    rng = np.random.default_rng(0)
    truth, n = rng.beta(20, 80, 300), rng.integers(50, 150, 300)
    p = rng.binomial(n, truth) / n
    return pd.DataFrame({"p": p, "n": n, "se": np.sqrt(p * (1 - p) / n), "truth": truth})


@pytest.mark.filterwarnings("ignore:The standard errors")
def test_events_too_rare_for_the_arcsine(shares):
    with pytest.warns(ebf.EBFormulaWarning, match="rarer outcome"):
        ebf.eb(
            "k ~ 1 | trials(n)",
            shares.assign(k=np.random.default_rng(0).binomial(shares.n, 0.005)),
            transform="arcsine",
        )


@pytest.mark.parametrize(("response", "target"), [("w", 0.2), ("z", -3)])
def test_a_ratio_may_not_stretch_or_reverse_the_estimates(data, response, target):
    with pytest.raises(ebf.InputError, match="one sign"):
        ebf.eb(f"{response} ~ 1 | 0.3", data).fit().benchmark(target, method="ratio")


def test_an_infinite_variance_leaves_the_estimate_finite():
    data = {"z": [10, 14, 8, 20, 12, np.nan]}
    frame = ebf.eb("z ~ 1 | 2", data, transform="log").fit("hb").summary_frame()
    assert 10 < frame.estimate[5] < 16
    assert frame.mse[5] == np.inf


def test_hb_comes_back_from_a_transform_by_its_own_posterior(data):
    few = data.head(8).assign(p=lambda d: special.expit(d.z - 3))
    results = ebf.eb("p ~ 1 | se * p * (1 - p)", few, transform="logit").fit("hb")
    inner, cuts = ebf.eb("z - 3 ~ 1 | se", few).fit("hb"), (np.arange(400) + 0.5) / 400
    # The mean of a proportion is the integral of its upper tail.
    expected = np.mean([inner.prob_above(c) for c in special.logit(cuts)], axis=0)
    assert_allclose(results.fittedvalues, expected, atol=1e-5)

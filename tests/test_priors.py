"""Priors beyond one normal, and the decisions that rest on a posterior."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ebformula as ebf
from ebformula.estimators import npmle_law


def draw(n, effects, seed=0):
    rng = np.random.default_rng(seed)
    se, w = np.sqrt(rng.uniform(0.1, 1, n)), rng.normal(size=n)
    truth = effects(rng, w)
    return {"z": rng.normal(truth, se), "se": se, "w": w, "truth": truth}


def two_point(rng, w):
    return rng.choice([-1.0, 1.0], len(w))


def sparse(rng, w):
    return rng.normal(0, 3, len(w)) * (rng.uniform(size=len(w)) < 0.1)


def spread_by_w(rng, w):
    return rng.normal(0, np.exp(w / 2))


def loss(results, data):
    return np.mean((results.fittedvalues - data["truth"]) ** 2)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_scale_against_a_general_optimiser(method):
    data = draw(150, spread_by_w)
    z, X = data["z"], np.c_[np.ones(150), data["w"]]

    def deviance(alpha):
        return oracles.criterion(method, np.zeros(1), z, X, data["se"] ** 2 + np.exp(X @ alpha))[0]

    best = optimize.minimize(
        deviance, [0, 0], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}
    ).x
    hessian = optimize.approx_fprime(
        best, lambda a: optimize.approx_fprime(a, deviance, 1e-4), 1e-4
    )
    results = ebf.eb("z ~ w | se", data, scale="~ w").fit(method)
    assert_allclose(results.scale_params, best, atol=1e-5)
    assert_allclose(results.scale_bse, np.sqrt(np.diag(np.linalg.inv(hessian / 2))), rtol=1e-3)
    assert_allclose(results.prior_variance, np.exp(X @ best), rtol=1e-4)
    assert "Scale" in str(results.summary())


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (
            "reml",
            [0.7442010564, -0.007586243268, -4.659733387, -0.0003331009, 0.3058475, 0.00742145],
        ),
        ("ml", [0.7441318237, -0.007584938934, -4.671161088, -0.0004296149, 0.3075645, 0.00747854]),
    ],
)
def test_scale_against_metafor(method, expected):
    """metafor 3.8-1's beta, alpha and se.alpha, on this survey written to CSV, from

    rma(share, sei = se, mods = ~ low_income, scale = ~ hispanic, method = "REML" or "ML")
    """
    data = ebf.datasets.load_schools(seed=0)
    results = ebf.eb("share ~ low_income | se", data, scale="~ hispanic").fit(method)
    assert_allclose([*results.params, *results.scale_params], expected[:4], rtol=1e-5)
    assert_allclose(results.scale_bse, expected[4:], rtol=2e-4)  # its Hessian is numerical


def test_a_constant_scale_is_the_plain_model(data):
    scaled, plain = ebf.eb("z ~ x | se", data, scale="~ 1").fit(), ebf.eb("z ~ x | se", data).fit()
    assert_allclose(scaled.fittedvalues, plain.fittedvalues, rtol=1e-7)


@pytest.mark.parametrize("method", ["sure2", "fh", "hb", "crossfit"])
def test_a_method_that_cannot_use_scale_says_so(data, method):
    with pytest.raises(ebf.InputError, match=f"{method} cannot use scale.*reml"):
        ebf.eb("z ~ x | se", data, scale="~ w").fit(method)


@pytest.mark.parametrize("method", ["reml", "npmle", "spike-slab", "auto"])
def test_scale_is_free_of_units_and_reaches_unsampled_rows(data, method):
    data.loc[3, "z"] = np.nan
    plain, scaled = (
        ebf.eb(
            "z ~ x | se", data.assign(z=data.z * k, se=data.se * k, w=data.w / k), scale="~ w"
        ).fit(method)
        for k in (1, 1e6)
    )
    assert_allclose(scaled.fittedvalues / 1e6, plain.fittedvalues, atol=1e-5)
    assert np.isfinite(plain.get_prediction(data[2:4]).summary_frame().ci_upper).all()


def test_npmle_satisfies_the_optimality_conditions():
    data, grid = draw(500, sparse), np.linspace(-9, 9, 200)
    results = ebf.eb("z ~ 0 | se", data).fit(ebf.NPMLE(grid))
    atoms, weights = results._fit.shape.means.ravel(), results._fit.shape.weights.ravel()
    z, se = data["z"][:, None], data["se"][:, None]
    joint = stats.norm.pdf(z, atoms, se) * weights
    density = joint.sum(axis=1)
    assert np.max((1 / density) @ stats.norm.pdf(z, grid, se)) - 500 < 1e-5
    assert results.llf == pytest.approx(np.log(density).sum())
    assert_allclose(results.fittedvalues, joint @ atoms / density)
    assert_allclose(results.prob_above(2.0), joint @ (atoms > 2) / density, atol=1e-12)


def test_npmle_closes_the_gap_to_the_bayes_rule():
    data = draw(5000, two_point)
    model, bayes = ebf.eb("z ~ 1 | se", data), np.tanh(data["z"] / data["se"] ** 2)
    least = np.mean((bayes - data["truth"]) ** 2)
    assert loss(model.fit("npmle"), data) - least < 0.2 * (loss(model.fit(), data) - least)


@pytest.mark.parametrize(
    "effects", [lambda rng, w: 1e4 * w, lambda rng, w: np.r_[1e6, w[1:]]], ids=["wide", "outlier"]
)
def test_npmle_does_not_snap_precise_units_to_a_coarse_grid(effects):
    data = draw(2000, effects)
    results = ebf.eb("z ~ 1 | se", data).fit("npmle")
    assert loss(results, data) < 1.05 * np.mean((data["z"] - data["truth"]) ** 2)


def test_merging_units_barely_moves_npmle(monkeypatch):
    model = ebf.eb("z ~ 1 | se", draw(30_000, sparse))
    exact = model.fit("npmle")
    monkeypatch.setattr(npmle_law, "_CELLS", 2_000_000)
    merged = model.fit("npmle")
    assert 0 < exact.llf - merged.llf < 0.1


def test_spike_and_slab_against_a_general_optimiser():
    data = draw(
        3000,
        lambda rng, w: (
            2 + rng.normal(0, 3, len(w)) * (rng.uniform(size=len(w)) > special.expit(1 + w))
        ),
    )
    z, se, w = data["z"], data["se"], data["w"]

    # The tail that the manual states, about the median.
    unit = max(np.median((z - 2.03) ** 2) / 0.455, np.median(se**2))
    tail = stats.t.pdf(z, 3, 2.03, np.sqrt(36 * unit + se**2)) / 4 / (len(z) + 10)

    def criterion(parameters):
        mean, log_spread, *alpha = parameters
        null, slab = special.expit(alpha[0] + alpha[1] * w), np.sqrt(se**2 + np.exp(log_spread))
        density = null * stats.norm.pdf(z, mean, se) + (1 - null) * stats.norm.pdf(z, mean, slab)
        return -np.log(density + tail).sum() - np.mean(np.log(null * (1 - null)))

    best = optimize.minimize(criterion, [2, 2, 1, 1]).x
    hessian = optimize.approx_fprime(
        best, lambda a: optimize.approx_fprime(a, criterion, 1e-4), 1e-4
    )
    results = ebf.eb("z ~ 1 | se", data, scale="~ w").fit("spike-slab")
    assert_allclose([*results.params, *results.scale_params], best[[0, 2, 3]], atol=1e-4)
    assert_allclose(
        [*results.bse, *results.scale_bse],
        np.diag(np.linalg.inv(hessian))[[0, 2, 3]] ** 0.5,
        rtol=0.05,
    )


def test_credible_intervals_are_the_posteriors_quantiles(data):
    results = ebf.eb("z ~ 1 | se", data.head(12)).fit("hb")
    frame = results.summary_frame(0.2, "credible")
    assert results.prob_above(frame.ci_lower[0])[0] == pytest.approx(0.9)
    assert results.prob_above(frame.ci_upper[5])[5] == pytest.approx(0.1)


def test_prob_above_counts_the_uncertainty_of_the_fit(data):
    results = ebf.eb("z ~ x + offset(w) | se", data).fit()
    assert_allclose(results.prob_above(3), stats.norm.sf(3, results.fittedvalues, results.mse**0.5))


def test_a_spike_just_off_the_threshold_is_not_above_it():
    data = draw(3000, sparse)
    results = ebf.eb("z ~ 1 | se", data).fit("spike-slab")
    assert results.prob_above(0).mean() == pytest.approx(np.mean(data["truth"] > 0), abs=0.02)


def test_ranks_against_all_pairs(data):
    data.loc[3, "z"] = np.nan
    results = ebf.eb("z ~ x | se", data).fit()
    mean, mse, ranks = results.fittedvalues.to_numpy(), results.mse.to_numpy(), results.ranks(0.1)
    beaten = stats.norm.cdf((mean - mean[:, None]) / np.sqrt(mse + mse[:, None]))
    assert_allclose(ranks["rank"], beaten.sum(axis=1) + 0.5, atol=0.15)
    draws = stats.rankdata(-np.random.default_rng(0).normal(mean, mse**0.5, (20_000, 60)), axis=1)
    assert_allclose(
        ranks[["ci_lower", "ci_upper"]].T, np.quantile(draws, [0.05, 0.95], axis=0), atol=1.01
    )


@pytest.mark.parametrize(
    ("method", "effects", "least"),
    [
        ("npmle", sparse, 0.03),
        ("spike-slab", sparse, 0.03),
        ("reml", lambda rng, w: w, 0.5),
        ("reml", lambda rng, w: 0 * w, 0),
    ],
)
def test_discoveries_keep_their_rate(method, effects, least):
    rates, shares = [], []
    for seed in range(30):
        data = draw(1000, effects, seed)
        found = ebf.eb("z ~ 1 | se", data).fit(method).discoveries(0.1)
        rates.append(np.sum(found.sign != np.sign(data["truth"][found.index])) / max(len(found), 1))
        shares.append(len(found) / 1000)
    assert np.mean(rates) <= 0.1 + 2 * stats.sem(rates)
    assert np.mean(shares) >= least


def test_a_working_posterior_says_so(data):
    results = ebf.eb("z ~ x | se", data).fit("monm")
    with pytest.warns(ebf.EBFormulaWarning, match="working posterior"):
        results.prob_above(3)


@pytest.mark.parametrize("method", ["npmle", "spike-slab"])
def test_a_prior_that_the_data_do_not_support_claims_no_certainty(method):
    results = ebf.EBModel([0.5, -0.4, 1.2, 0.3, -0.2, 0.9, 0.1, 0.6], se=1).fit(method)
    with pytest.warns(ebf.EBFormulaWarning, match="too little evidence"):
        assert results.prob_above(0).max() < 0.8
    frame = results.summary_frame(interval="credible")
    assert (frame.ci_upper - frame.ci_lower > 1).all()


def test_a_unit_that_dominates_the_risk_is_pointed_out(data):
    data.loc[0, ["z", "se"]] = 70, 100
    assert "loss_weights=" in ebf.eb("z ~ 1 | se", data).fit("sure2").summary().extra_txt

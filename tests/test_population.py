"""`distribution` and `regress`, against textbook formulas and simulations with known truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ebformula as ebf


def draw(seed=0, n=1000, tied=0.6, spread=0.25, noise=0.8):
    rng = np.random.default_rng(seed)
    score, own, w, error = rng.normal(size=(4, n))
    truth, se = tied * score + (1 - tied**2) ** 0.5 * own, noise * np.exp(spread * score)
    w += 0.5 * truth
    columns = {"z": rng.normal(truth, se), "se": se, "w": w, "truth": truth, "g": np.arange(n) % 40}
    return pd.DataFrame(columns | {"y": 1 + 2 * truth - w + error})


@pytest.fixture
def units():
    return draw()


@pytest.fixture
def results(units):
    return ebf.eb("z ~ 1 | se", units).fit()


def test_the_moments_are_the_textbook_ones(units, results):
    found, variance = results.distribution(), units.z.var() - (units.se**2).mean()
    assert found.mean == pytest.approx(units.z.mean())
    assert found.mean_se == pytest.approx(units.z.sem())
    assert found.sd == found.residual_sd == pytest.approx(variance**0.5)
    assert found.reliability == pytest.approx(variance / units.z.var())
    squares = (units.z - units.z.mean()) ** 2 - units.se**2
    assert found.sd_se == pytest.approx(squares.sem() / 2 / found.sd, rel=0.05)


def test_weights_and_covariates(units):
    units["size"] = 1 / units.se
    found = ebf.eb("z ~ w | se", units).fit("sure2").distribution("size")
    assert found.mean == pytest.approx(np.average(units.z, weights=units["size"]))
    left = smf.wls("truth ~ w", units, weights=units["size"]).fit().resid
    assert (
        abs(found.residual_sd - np.average(left**2, weights=units["size"]) ** 0.5)
        < 2 * found.residual_sd_se
    )
    assert found.residual_sd < found.sd - 0.05


def test_the_share_follows_a_law_that_is_not_normal():
    rng = np.random.default_rng(0)
    truth = rng.exponential(size=4000)
    found = ebf.EBModel(rng.normal(truth, 0.6), se=0.6).fit().distribution()
    # A normal law of the same moments has half of its mass above 1.
    assert abs(found.share_above(1) - np.exp(-1)) < 2 * found.share_above_se(1) < 0.05
    assert found.share_above(-50) == pytest.approx(1)
    assert found.summary_frame(50).iloc[-1].ci_upper < 0.01


def test_without_noise_the_share_is_a_count(units):
    found = ebf.eb("truth ~ 1 | 0.001", units).fit().distribution()
    share = (units.truth > 0.5).mean()
    assert found.share_above(0.5) == pytest.approx(share, abs=0.002)
    assert found.share_above_se(0.5) == pytest.approx((share * (1 - share) / 1000) ** 0.5, rel=0.02)


def test_hopeless_units_do_not_swamp_the_rest():
    units = draw(n=3000, spread=2.0)
    results = ebf.eb("z ~ 1 | se", units).fit()
    found, second = results.distribution(), results.regress("y ~ effect + w")
    assert abs(found.mean) < 3 * found.mean_se < 0.15
    assert abs(found.sd - 1) < 3 * found.sd_se < 0.2
    assert abs(second.params["effect"] - 2) < 3 * second.bse["effect"] < 0.4
    assert "so noisy" in str(found)
    assert "so noisy" in str(second.summary())


def test_counts_and_exact_rows_are_on_the_reported_scale():
    rng = np.random.default_rng(0)
    rate, size = rng.gamma(4, 0.5, 2000), rng.uniform(1, 6, 2000)
    found = ebf.EBModel(rng.poisson(rate * size), exposure=size).fit().distribution()
    assert abs(found.sd - 1) < 2.5 * found.sd_se < 0.1
    assert abs(found.share_above(3) - np.mean(rate > 3)) < 0.025
    data = pd.DataFrame(
        {"z": np.r_[rng.normal(0, 1.1, 100), [9.0] * 100], "se": [0.5] * 100 + [0] * 100}
    )
    found = ebf.eb("z ~ 1 | se", data, zero_se="exact").fit().distribution()
    assert (found.nobs, found.share_above(8)) == (200, pytest.approx(0.5, abs=1e-3))
    assert found.mean == pytest.approx(data.z.mean())


def test_a_weak_signal_is_called_so(units):
    units["z"] = 0.9 * units.se * np.random.default_rng(1).normal(size=1000)
    results = ebf.eb("z ~ 1 | se", units).fit()
    with pytest.warns(ebf.EBFormulaWarning, match="too weak"):
        found = results.distribution()
    assert (found.weak, found.sd, found.summary_frame().ci_lower["sd"]) == (True, 0, 0)
    assert np.isfinite(found.summary_frame(0.1)).all(axis=None)
    with pytest.warns(ebf.EBFormulaWarning, match="too weak"):
        second = results.regress("y ~ effect")
    assert second.conf_int().loc["effect"].tolist() == [-np.inf, np.inf]


def test_the_slope_is_the_errors_in_variables_one(units, results):
    X = np.c_[np.ones(1000), units.z, units.w]
    gram = X.T @ X - np.diag([0, (units.se**2).sum(), 0])
    beta = np.linalg.solve(gram, X.T @ units.y)
    scores = X * (units.y - X @ beta).to_numpy()[:, None] + np.outer(units.se**2, [0, beta[1], 0])
    found = results.regress("y ~ effect + w", units)
    assert_allclose(found.params, beta, rtol=0.01)
    assert_allclose(found.bse, np.linalg.norm(scores @ np.linalg.inv(gram), axis=0), rtol=0.03)
    assert found.conf_int().loc["effect"].is_monotonic_increasing
    assert found.t_test("effect = 2").pvalue > 0.01


def test_without_noise_it_is_least_squares_with_robust_errors(units):
    results = ebf.eb("truth ~ 1 | 1e-6", units).fit()
    for formula in ("y ~ effect * w + C(g)", "effect ~ w", "I(y - effect) ~ w"):
        ours = results.regress(formula)
        theirs = smf.ols(formula, units.assign(effect=units.truth)).fit(cov_type="HC2")
        assert_allclose(ours.params, theirs.params[ours.params.index], rtol=1e-6)
        assert_allclose(ours.bse, theirs.bse[ours.params.index], rtol=1e-6)


def test_the_intervals_cover():
    hits = []
    for seed in range(150):
        results = ebf.eb("z ~ 1 | se", draw(seed, n=400)).fit()
        sd = results.distribution().summary_frame().loc["sd", ["ci_lower", "ci_upper"]]
        slope = results.regress("y ~ effect + w").conf_int().loc["effect"]
        hits.append([np.prod(sd - 1) < 0, np.prod(slope - 2) < 0])
    assert (np.mean(hits, axis=0) > 0.9).all()


def test_rows_are_matched_by_label_or_by_unit(units):
    units.index = [f"u{k}" for k in range(1000)]
    results = ebf.eb("z ~ 1 | se", units).fit()
    plain = results.regress("y ~ effect + w")
    assert_allclose(results.regress("y ~ effect + w", units[::-1]).params, plain.params)
    thrice = pd.concat([units] * 3).rename_axis("id").reset_index()
    repeated = results.regress("y ~ effect + w", thrice, unit="id")
    assert_allclose(repeated.params, plain.params)
    assert_allclose(repeated.bse, plain.bse)
    with pytest.raises(ebf.InputError, match="unit="):
        results.regress("y ~ effect", thrice)
    with pytest.raises(ebf.InputError, match="two clusters"):
        results.regress("y ~ effect", thrice, unit="id", cluster=np.arange(3000) % 13)
    with pytest.raises(ebf.InputError, match="'u0x'"):
        results.regress("y ~ effect", units.rename({"u0": "u0x"}))


def test_row_numbers_are_never_taken_for_labels(units):
    units["id"] = np.arange(1000)[::-1]
    results, shuffled = ebf.eb("z ~ 1 | se", units).fit(), units.sort_values("w", ignore_index=True)
    with pytest.raises(ebf.InputError, match="another order"):
        results.regress("y ~ effect", shuffled[["id", "y"]])
    by_column = results.regress("y ~ effect", shuffled, unit="id")
    assert_allclose(by_column.params, results.regress("y ~ effect", units).params)
    with pytest.raises(ebf.InputError, match="only numbered"):
        results.regress("y ~ effect", shuffled.rename(columns={"id": "key"}), unit="key")


def test_precise_units_far_from_the_mean_do_not_pass_for_noisy_standard_errors():
    rng = np.random.default_rng(0)
    score, own = rng.normal(size=(2, 2000))
    se = 0.2 * np.exp(1.5 * score)
    units = {"z": rng.normal(0.6 * score + 0.8 * own * np.exp(0.2 * score), se), "se": se}
    assert "noisy" not in ebf.eb("z ~ 1 | se", units).fit().method


def test_rows_that_are_left_out_are_named(units):
    units.loc[3, "z"], units.loc[5, "y"] = np.nan, np.nan
    results = ebf.eb("z ~ 1 | se", units).fit()
    with pytest.warns(ebf.EBFormulaWarning, match="rows 3, 5, for want of 'y', or a direct"):
        assert results.regress("y ~ effect").nobs == 998


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ I(effect^2)", "cannot correct"),
        ("y ~ scale(effect)", "cannot correct"),
        ("y ~ I(effect > 0)", "cannot correct"),
        ("y ~ w", "effect on one side"),
        ("y ~ effect | se", "bar too many"),
        ("y ~ effect + (1|g)", "no shared terms"),
    ],
)
def test_what_cannot_be_corrected_is_refused(results, formula, message):
    with pytest.raises(ebf.InputError, match=message):
        results.regress(formula)


def test_an_error_that_all_units_share_enters_the_mean_and_not_the_sd(units):
    alone, V = ebf.eb("z ~ 1 | se", units[:200]).fit().distribution(), np.diag(units.se[:200] ** 2)
    found = ebf.EBModel(units.z[:200], cov=V + 0.25).fit().distribution()
    assert found.mean_se**2 == pytest.approx(alone.mean_se**2 + 0.25, rel=0.01)
    assert found.sd == pytest.approx(alone.sd, rel=0.01)


def test_a_missing_value_code_in_the_outcome_is_refused(units, results):
    units.loc[7, "y"] = -666666666
    with pytest.raises(ebf.InputError, match="row 7"):
        results.regress("y ~ effect", units)


def test_loaded_results_take_other_data(units, results):
    loaded = pickle.loads(pickle.dumps(results))
    assert loaded.regress("y ~ effect", units).params.equals(results.regress("y ~ effect").params)
    with pytest.raises(ebf.InputError, match="pickle"):
        loaded.regress("y ~ effect")


def test_rows_without_a_prior_mean_do_not_inflate_the_residual_or_the_share():
    units = draw(n=4000, tied=0)
    units[["z", "truth"]] = units[["z", "truth"]].add(3 * (x := np.sin(units.index)), axis=0)
    with pytest.warns(ebf.EBFormulaWarning, match="no covariates"):
        results = ebf.eb("z ~ x | se", units.assign(x=x.where(units.g > 12))).fit()
    found = results.distribution()
    assert abs(found.residual_sd - 1) < 3 * found.residual_sd_se
    assert abs(found.share_above(4) - (units.truth > 4).mean()) < 3 * found.share_above_se(4)


def test_a_reordered_table_is_refused_whatever_its_index(units):
    shuffled = units.sort_values("w", ignore_index=True).drop(index=5)
    with pytest.raises(ebf.InputError, match="another order"):
        ebf.eb("z ~ 1 | se", units).fit().regress("y ~ effect", shuffled)
    panel = units.set_index("g").sort_index()
    with pytest.raises(ebf.InputError, match="another order"):
        ebf.eb("z ~ 1 | se", panel).fit().regress("y ~ effect", panel.sort_values(["g", "w"]))


def test_tests_of_the_slope_agree_with_its_interval(results):
    found = results.regress("y ~ effect + w")
    for end in found.conf_int().loc["effect"]:
        assert found.t_test(f"2 * effect = {2 * end}").pvalue == pytest.approx(0.05)
        assert found.wald_test(f"effect = {end}").pvalue == pytest.approx(0.05)

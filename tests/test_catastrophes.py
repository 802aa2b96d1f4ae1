"""Wide standard errors, totals, outliers and tails: quick versions of benchmarks/sweep.py."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ebformula as ebf
from ebformula.estimators.names import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:.*(risk is negative|far too large)")

EFFECTS = {
    "normal": lambda rng, se: rng.normal(size=len(se)),
    "heavy": lambda rng, se: rng.standard_t(3, len(se)),
    "sparse": lambda rng, se: rng.normal(0, 1.5, len(se)) * (rng.uniform(size=len(se)) < 0.1),
    "zero": lambda rng, se: 0 * se,
    "growing": lambda rng, se: rng.normal(0, 2 * se),
    "outlier": lambda rng, se: rng.normal(0, 0.5, len(se)) + 20 * (np.arange(len(se)) == 0),
}


def draw(seed, n, orders, effects, median=1.0):
    rng = np.random.default_rng(seed)
    se = median * 10 ** (orders * rng.uniform(-0.5, 0.5, n))
    truth = EFFECTS[effects](rng, se)
    return pd.DataFrame({"z": rng.normal(truth, se), "se": se, "truth": truth})


def loss(estimates, data):
    return np.mean((estimates - data.truth) ** 2)


@pytest.mark.parametrize("effects", EFFECTS)
@pytest.mark.parametrize("orders", [0.5, 4])
def test_neither_default_loses_or_misses(orders, effects):
    gaps = []
    for seed in range(8):
        data = draw(seed, 80, orders, effects)
        plain, auto = (
            ebf.eb("z ~ 1 | se", data).fit(m).summary_frame() for m in ("default", "auto")
        )
        errors, direct = [loss(each.estimate, data) for each in (plain, auto)], loss(data.z, data)
        misses = [0.935 - data.truth.between(x.ci_lower, x.ci_upper).mean() for x in (plain, auto)]
        gaps.append(
            [max(errors) - 1.05 * direct, errors[1] - 1.15 * errors[0] - 0.02 * direct, *misses]
        )
        assert (auto.mse < 10 * (data.se**2 + data.truth.var())).all()
    assert (np.mean(gaps, axis=0) < 2 * stats.sem(gaps)).all()


@pytest.mark.parametrize("error", ["se", "known(se)"])
def test_one_huge_standard_error_does_not_decide_auto(error):
    for seed in range(5):
        data = draw(seed, 200, 0.5, "normal", 0.6)
        data.loc[0, ["z", "se"]] = 1800, 1000
        model = ebf.eb(f"z ~ 1 | {error}", data)
        assert loss(model.fit("auto").fittedvalues, data) < 1.1 * loss(
            model.fit().fittedvalues, data
        )


@pytest.fixture
def totals():
    rng = np.random.default_rng(0)
    x = rng.lognormal(10, 2, 1500)
    truth = x * rng.normal(1, 0.2, 1500)
    return pd.DataFrame({"z": rng.normal(truth, 0.1 * x), "se": 0.1 * x, "x": x, "truth": truth})


def test_the_default_fits_a_spread_that_grows(totals):
    holed = totals.assign(z=totals.z.where(totals.index >= 500))
    results = ebf.eb("z ~ x | se", holed).fit()
    frame, sampled = results.summary_frame(), holed.z.notna()
    relative = ((frame.estimate - totals.truth) / totals.x) ** 2
    assert relative[sampled].mean() == pytest.approx(0.008, rel=0.12)
    assert (frame.mse / totals.x**2)[sampled].mean() == pytest.approx(0.008, rel=0.05)
    assert (frame.mse / totals.x**2)[~sampled].median() == pytest.approx(0.04, rel=0.25)
    assert results.params["x"] == pytest.approx(1, abs=0.03)
    assert results.details["Growing A"]["power of σ²"] == pytest.approx(1, abs=0.1)
    assert_allclose(results.predict(holed[490:510]), results.fittedvalues[490:510])


@pytest.mark.parametrize("method", ["reml", "dl", "james-stein", "sure2", "monm", "hb", "npmle"])
def test_a_named_methods_intervals_cover_at_every_precision(totals, method):
    frame = ebf.eb("z ~ x | se", totals).fit(method).summary_frame()
    inside = totals.truth.between(frame.ci_lower, frame.ci_upper)
    assert inside.mean() > 0.935
    assert inside.groupby(pd.qcut(totals.se, 5), observed=True).mean().min() > 0.9


@pytest.mark.parametrize("seed", range(12))
def test_a_summary_prints_no_impossible_figure(seed):
    results = ebf.eb("z ~ 1 | se", draw(seed, 100, 3, "normal")).fit()
    facts = dict(results.summary().tables[0].plain.rows)
    assert "-" not in facts["Risk"].replace("e-", "")
    for label in ("Estimated gain", "Balanced gain"):
        assert max(map(float, re.findall(r"([\d.]+)% less", facts[label]))) <= 100


def test_the_balanced_risk_is_unbiased_and_its_error_is_as_stated():
    rows = []
    for seed in range(200):
        data = draw(seed, 60, 3, "normal")
        results = ebf.EBModel(data.z, se=data.se).fit()
        weights = 1 / (data.se**2 + (data.se**2).median())
        true = weights @ (results.fittedvalues - data.truth) ** 2 / (weights @ data.se**2)
        risk = results.risk(4)
        rows.append([risk.balanced - true, risk.balanced_se, risk.se / risk.direct])
    error, se, plain = np.transpose(rows)
    assert abs(error.mean()) < 2.5 * stats.sem(error)
    assert np.sqrt(np.mean(se**2)) == pytest.approx(error.std(), rel=0.2)
    assert se.mean() < plain.mean() / 2


@pytest.mark.parametrize("method", ["sure1", "sure2", "monm", "mon"])
def test_a_loss_weight_of_two_is_a_repeated_unit(data, method):
    times = np.arange(60) % 3 + 1
    weighted = ebf.eb("z ~ x | se", data.assign(k=times), loss_weights="k").fit(method)
    rows, z = data.loc[data.index.repeat(times)], data.z.to_numpy()
    if weighted._fit.joint:
        repeated = ebf.eb("z ~ x | se", rows).fit(method)
        assert_allclose(weighted.fittedvalues[rows.index], repeated.fittedvalues, rtol=1e-6)
        assert weighted.sure == pytest.approx(repeated.sure)
        return
    # A repeated unit would bring new noise, so here the leverage differs: check the definition.
    X = np.c_[np.ones(60), data.x]
    hat, b = X @ np.linalg.solve(X.T * times @ X, X.T * times), 1 - weighted.gamma.to_numpy()

    def sure(b):
        terms = b**2 * (z - hat @ z) ** 2 + data.se**2 * (1 - 2 * b * (1 - hat.diagonal()))
        return np.average(terms, weights=times)

    assert_allclose(weighted.prior_mean, hat @ z)
    assert weighted.sure == pytest.approx(sure(b))
    assert sure(b) <= min(sure(data.se**2 / (A + data.se**2)) for A in np.geomspace(0.01, 50, 300))


@pytest.mark.parametrize("method", METHODS)
def test_loss_weights_reach_the_risk_and_never_a_likelihood(data, method):
    plain, even, weighted = (
        ebf.EBModel(data.z, data[["x"]], se=data.se, loss_weights=weights).fit(method)
        for weights in (None, [7] * 60, data.n * (data.index > 4))
    )
    assert_allclose(even.fittedvalues, plain.fittedvalues, rtol=1e-6)
    assert weighted.risk(4).direct == pytest.approx(
        np.average(data.se[5:] ** 2, weights=data.n[5:])
    )
    tuned = method.startswith(("sure", "mon", "crossfit"))
    assert method == "auto" or tuned != np.allclose(weighted.fittedvalues, plain.fittedvalues)


def test_loss_weights_say_whose_errors_auto_minds():
    """The precise units have a mean of their own, which shrinking to one mean gets wrong."""
    data, model = ebf.datasets.simulate_xkb(5, 2000), {}
    for name, rows in [("precise", data.se < 0.5), ("noisy", data.se > 0.5)]:
        model[name] = ebf.eb("z ~ 1 | se", data, loss_weights=1.0 * rows).fit("auto").fittedvalues
    precise = data[data.se < 0.5]
    assert loss(model["precise"], precise) < 0.7 * loss(model["noisy"], precise)


@pytest.mark.parametrize(
    ("weights", "message"), [("w", "negative.*rows"), ([0] * 60, "every fitted")]
)
def test_bad_loss_weights(data, weights, message):
    with pytest.raises(ebf.InputError, match=f"loss_weights.*{message}"):
        ebf.eb("z ~ x | se", data, loss_weights=weights)


def test_an_outlier_is_named_and_does_not_drag_the_rest():
    data = draw(0, 150, 0.3, "outlier", 0.75).rename(lambda k: f"area {k}")
    model, clean = ebf.eb("z ~ 1 | se", data), ebf.eb("z ~ 1 | se", data[1:]).fit().fittedvalues
    assert re.search(r"'area 0'\..*auto", model.fit().summary().extra_txt)
    for method in ("student", "auto"):
        estimates = model.fit(method).fittedvalues
        assert loss(estimates[1:], data[1:]) < 1.15 * loss(clean, data[1:])
        assert estimates.iloc[0] == pytest.approx(data.z.iloc[0], abs=0.3)


@pytest.mark.parametrize("effects", ["normal", "sparse"])
@pytest.mark.parametrize("size", [1e3, 1e7])
@pytest.mark.parametrize("method", ["spike-slab", "student"])
def test_one_vast_effect_leaves_the_fit_alone(method, size, effects):
    data = draw(0, 2000, 0.3, effects, 0.5)
    before = loss(ebf.eb("z ~ 1 | se", data).fit(method).fittedvalues, data)
    data.loc[0, ["z", "truth"]] += size
    results = ebf.eb("z ~ 1 | se", data).fit(method)
    assert loss(results.fittedvalues, data) < 1.03 * before
    assert results.mse.mean() == pytest.approx(before, rel=0.4)


@pytest.mark.parametrize("effects", ["normal", "sparse", "zero"])
@pytest.mark.parametrize("n", [20, 2000])
@pytest.mark.parametrize("method", ["auto", "npmle", "student", "spike-slab"])
def test_no_prior_rules_out_what_it_has_not_seen(method, n, effects):
    data = draw(0, n, 0.3, effects, 0.5)
    se = np.array([0.05, 0.5, 0.5, 5])
    z = np.where([1, 1, 0, 1], data.z.max() + 15 * se, data.z.min() - 15 * se)
    new = ebf.eb("z ~ 1 | se", data).fit(method).get_prediction({"z": z, "se": se}).summary_frame()
    assert ((new.estimate - new.prior_mean) / (z - new.prior_mean)).between(0.9, 1.001).all()
    assert new.direct.between(new.ci_lower, new.ci_upper).all()
    assert (new.mse > 0.8 * se**2).all()


def test_clear_winners_have_intervals_of_their_own():
    data = draw(0, 5000, 0, "sparse", 0.5)
    frame = ebf.eb("z ~ 1 | se", data).fit("spike-slab").summary_frame()
    inside, winners = data.truth.between(frame.ci_lower, frame.ci_upper), data.z.abs() > 2
    assert inside[winners].mean() > 0.88
    assert inside.mean() > 0.95
    assert (np.abs(frame[["ci_lower", "ci_upper"]].T - frame.estimate).T[winners] > 0.3).all(
        axis=None
    )


@pytest.mark.parametrize("effects", ["heavy", "sparse", "normal"])
@pytest.mark.filterwarnings("ignore:.*too little evidence")
def test_npmle_is_not_too_sure_of_a_sign(effects):
    wrong = stated = 0
    for seed in range(4):
        data = draw(seed, 2000, 0.4, effects, 2 if effects == "heavy" else 0.55)
        chance = ebf.eb("z ~ 1 | se", data).fit("npmle").prob_above(0)
        wrong += np.sum(data.truth[chance > 0.95] <= 0)
        stated += np.sum(1 - chance[chance > 0.95])
    assert wrong < 1.5 * stated + 2 * stated**0.5


def test_student_against_the_exact_t_prior():
    data, grid = draw(0, 400, 0.5, "heavy"), np.linspace(-60, 60, 6001)[:, None]
    kernel = stats.norm.pdf(data.z, grid, data.se)

    def joint(parameters):
        return stats.t.pdf(grid, 4, parameters[0], np.exp(parameters[1])) * kernel

    best = optimize.minimize(lambda p: -np.log(joint(p).sum(axis=0)).sum(), [0, 0])
    results = ebf.eb("z ~ 1 | se", data).fit(ebf.StudentT(4))
    expected = (grid * joint(best.x)).sum(axis=0) / joint(best.x).sum(axis=0)
    assert_allclose(results.fittedvalues, expected, atol=0.04)
    assert results.llf == pytest.approx(np.log(0.02 * joint(best.x).sum(axis=0)).sum(), abs=0.4)
    curvature = optimize.approx_fprime(
        best.x,
        lambda p: optimize.approx_fprime(p, lambda q: -np.log(joint(q).sum(axis=0)).sum(), 1e-4),
        1e-4,
    )
    assert results.bse.iloc[0] == pytest.approx(curvature[0, 0] ** -0.5, rel=0.05)


def test_student_costs_little_when_effects_are_normal():
    samples = [ebf.datasets.simulate_xkb(1, 300, seed) for seed in range(40)]
    student, reml = (
        np.mean([loss(ebf.eb("z ~ 1 | se", x).fit(method).fittedvalues, x) for x in samples])
        for method in ("student", "reml")
    )
    assert student < 1.03 * reml


@pytest.mark.parametrize("method", METHODS)
def test_no_mse_explodes_and_no_estimate_leaves_the_data(method):
    for seed in range(4):
        data = draw(seed, 30, 2, "zero")
        frame = ebf.eb("z ~ 1 | se", data).fit(method).summary_frame()
        wild = (frame.estimate - data.z) ** 2 > 9 * data.se**2
        assert (frame.mse < 10 * (data.se**2 + frame.prior_mean.abs().max() ** 2))[~wild].all()
        logs = data.assign(z=np.exp(data.z).where(data.index > 1), se=np.exp(data.z) * data.se)
        estimates = ebf.eb("z ~ 1 | se", logs, transform="log").fit(method).fittedvalues
        assert estimates.between(logs.z.min() / 2, 2 * logs.z.max()).all()


@pytest.mark.parametrize("method", ["sure2", "mon", "sureshrink", "npmle", "auto"])
def test_a_log_transform_gives_equal_rows_equal_estimates(data, method):
    results = ebf.eb("exp(z) ~ x | 2 * se * exp(z)", data, transform="log").fit(method)
    assert_allclose(
        results.predict(data.iloc[[0, 5, 0]]), results.fittedvalues[[0, 5, 0]], rtol=1e-9
    )


def test_a_regions_mse_counts_the_learners_shared_error():
    from sklearn.linear_model import LinearRegression

    rng, errors, stated = np.random.default_rng(0), [], []
    for seed in range(150):
        x = rng.normal(size=150)
        truth = rng.normal(x, 0.7)
        results = ebf.EBModel(rng.normal(truth), x, se=1.0).fit(ebf.CrossFit(LinearRegression()))
        regions = results.aggregate(x > 0, reps=10, seed=seed)
        errors.append(regions.estimate - pd.Series(truth).groupby(x > 0).mean())
        stated.append(regions.mse)
    assert np.mean(stated) == pytest.approx(np.mean(np.square(errors)), rel=0.2)


@pytest.mark.parametrize("method", ["default", "auto", "student"])
def test_many_singleton_levels_are_covered(method):
    level, covered = np.r_[np.arange(150), 150 + np.arange(50) // 10], []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        truth = rng.normal(0, 2, 155)[level] + rng.normal(0, 0.5, 200)
        data = {"z": rng.normal(truth), "level": level}
        frame = ebf.eb("z ~ C(level) | 1", data).fit(method).summary_frame()
        covered.append(np.mean((frame.ci_lower <= truth) & (truth <= frame.ci_upper)))
    assert np.mean(covered) > 0.935 - 2 * stats.sem(covered)


def test_a_scale_with_no_finite_maximum_is_penalised_and_says_so():
    data = draw(0, 300, 1, "normal", 2).assign(state=np.arange(300) % 30)
    results = ebf.eb("z ~ 1 | se", data, scale="~ C(state)").fit()
    assert results.converged
    assert results.scale_bse.max() < 5
    assert "no finite estimate" in results.summary().extra_txt
    assert results.mse.mean() == pytest.approx(loss(results.fittedvalues, data), rel=0.35)

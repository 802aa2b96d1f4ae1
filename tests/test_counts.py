"""Binomial and Poisson counts, against integrals on a grid and simulations with known truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ebformula as ebf
from ebformula.estimators.names import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:.*(risk is negative|risk below zero)")

FORMULAS = {"Poisson": "y ~ x | exposure(n)", "binomial": "y ~ x | trials(n)"}
STEPS = np.linspace(-9, 9, 1201)[:, None]
MASS = stats.norm.pdf(STEPS) / stats.norm.pdf(STEPS).sum()


@pytest.fixture(params=FORMULAS)
def family(request):
    return request.param


def rate_of(family):
    return np.exp if family == "Poisson" else special.expit


def draw(family, seed=0, units=60, level=-2.0, sd=0.6):
    rng = np.random.default_rng(seed)
    x, w, n = rng.normal(size=units), rng.normal(size=units), rng.integers(1, 80, units)
    truth = rate_of(family)(rng.normal(level + 0.4 * x, sd))
    y = rng.poisson(n * truth) if family == "Poisson" else rng.binomial(n, truth)
    return pd.DataFrame(
        {"y": y * 1.0, "n": n, "x": x, "w": w, "truth": truth, "g": np.arange(units) % 3}
    )


def joint(family, data, mean, A):
    """The rates on a grid for each unit, and prior × likelihood there."""
    rates = rate_of(family)(np.asarray(mean) + np.sqrt(A) * STEPS)
    y = data.y.to_numpy()
    n = data.n.to_numpy()
    chances = (
        stats.poisson.pmf(y, n * rates) if family == "Poisson" else stats.binom.pmf(y, n, rates)
    )
    return rates, MASS * chances


def log_likelihoods(*arguments):
    return np.log(joint(*arguments)[1].sum(axis=0))


def best(function, start):
    options = {"xatol": 1e-7, "fatol": 1e-11, "maxfev": 4000}
    return optimize.minimize(lambda p: -function(p), start, method="Nelder-Mead", options=options).x


@pytest.mark.parametrize("method", ["ml", "ampl"])
def test_likelihood_against_a_general_optimiser(family, method):
    data = draw(family, units=25)
    results = ebf.eb(FORMULAS[family].replace("x |", "x + offset(w/4) |"), data).fit(method)

    def mean(p):
        return p[0] + p[1] * data.x + data.w / 4

    def criterion(p):
        return (
            log_likelihoods(family, data, mean(p), np.exp(p[2])).sum() + (method == "ampl") * p[2]
        )

    found = best(criterion, [-2, 0.4, -1])
    assert_allclose([*results.params, np.log(results.prior_variance)], found, atol=1e-5)
    rates, mass = joint(family, data, mean(found), np.exp(found[2]))
    assert results.llf == pytest.approx(np.log(mass.sum(axis=0)).sum(), abs=1e-4)
    assert_allclose(results.fittedvalues, (rates * mass).sum(axis=0) / mass.sum(axis=0), rtol=1e-5)
    assert_allclose(results.prior_mean, (rates * MASS).sum(axis=0), rtol=1e-5)


def test_reml_and_its_interval_against_the_definition(family):
    data = draw(family, units=25)
    results = ebf.eb(FORMULAS[family].replace("x |", "1 |"), data).fit()

    def criterion(A):
        def at(mean):
            return log_likelihoods(family, data, np.full(25, mean), A).sum()

        mean = optimize.minimize_scalar(lambda b: -at(b), bracket=(-3, -1), tol=1e-10).x
        information = (2 * at(mean) - at(mean - 0.003) - at(mean + 0.003)) / 0.003**2
        return at(mean) - np.log(information) / 2

    A = optimize.minimize_scalar(lambda A: -criterion(A), bounds=(0.05, 3)).x
    assert results.prior_variance == pytest.approx(A, rel=1e-3)
    falls = [2 * (criterion(A) - criterion(end)) for end in results.prior_variance_interval(0.1)]
    assert_allclose(falls, stats.chi2.ppf(0.9, 1), rtol=2e-3)


def test_scale_against_a_general_optimiser(family):
    data = draw(family, units=40, sd=0.9)
    results = ebf.eb(FORMULAS[family].replace("x |", "1 |"), data, scale="~ w").fit("ml")

    def criterion(p):
        return log_likelihoods(
            family, data, np.full(40, p[0]), np.exp(p[1] + p[2] * data.w.to_numpy())
        ).sum()

    found = best(criterion, [-2, 0, 0.1])
    assert_allclose([*results.params, *results.scale_params], found, atol=1e-4)
    hessian = optimize.approx_fprime(
        found, lambda p: optimize.approx_fprime(p, criterion, 1e-4), 1e-4
    )
    assert_allclose(
        [*results.bse, *results.scale_bse], np.diag(np.linalg.inv(-hessian)) ** 0.5, rtol=0.01
    )
    assert np.isfinite(results.get_prediction(data[["w"]]).summary_frame().ci_upper).all()


def test_gamma_is_the_slope_and_tails_are_the_posteriors(family):
    data = draw(family, units=3000)
    results, some = ebf.eb(FORMULAS[family], data).fit(), data[:40].query("0 < y < n")
    moved = results.predict(some.assign(y=some.y + 1e-4)) - results.fittedvalues[some.index]
    assert_allclose(results.gamma[some.index], moved / (1e-4 / some.n), rtol=1e-3)
    mean = results.params.iloc[0] + results.params["x"] * data.x[:40]
    rates, mass = joint(family, data[:40], mean, results.prior_variance)
    above = (mass * (rates > 0.15)).sum(axis=0) / mass.sum(axis=0)
    assert_allclose(results.prob_above(0.15)[:40], above, atol=0.015)
    frame = results.summary_frame()[:40]
    inside = (rates > frame.ci_lower.to_numpy()) & (rates < frame.ci_upper.to_numpy())
    assert_allclose((mass * inside).sum(axis=0) / mass.sum(axis=0), 0.957, atol=0.01)


def test_npmle_satisfies_the_optimality_conditions(family):
    data, grid = draw(family, units=300), np.linspace(-4, 0, 60)
    results = ebf.eb(FORMULAS[family].replace("x |", "0 |"), data).fit(ebf.NPMLE(grid))
    atoms, weights = results._fit.shape.means.ravel(), results._fit.shape.weights.ravel()

    def chances(links):
        return np.stack([joint(family, data, np.full(300, t), 0)[1].sum(axis=0) for t in links])

    density = weights @ chances(atoms)
    assert np.max(chances(grid) @ (1 / density)) - 300 < 1e-4
    assert results.llf == pytest.approx(np.log(density).sum())
    assert_allclose(
        results.fittedvalues, weights * rate_of(family)(atoms) @ chances(atoms) / density
    )


def test_npmle_finds_two_kinds_of_unit(family):
    rng = np.random.default_rng(0)
    truth = rng.choice([0.05, 0.3], 1500)
    y = rng.poisson(30 * truth) if family == "Poisson" else rng.binomial(30, truth)
    model = ebf.eb(FORMULAS[family].replace("x |", "1 |"), {"y": y, "n": 30 + 0 * y})
    normal = np.mean((model.fit().fittedvalues - truth) ** 2)
    for method in ("npmle", "auto"):
        results = model.fit(method)
        error = np.mean((results.fittedvalues - truth) ** 2)
        assert error < 0.5 * normal
        assert results.mse.mean() == pytest.approx(error, rel=0.4)
    assert model.fit("npmle").prob_above(0.15).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_counts(family, method):
    data = draw(family)
    data.loc[3, "n"], data.loc[[3, 4], "y"] = 0, [0, np.nan]
    model = ebf.eb(FORMULAS[family], data)
    results = pickle.loads(pickle.dumps(model.fit(method)))
    frame, top = results.summary_frame(), 1 if family == "binomial" else np.inf
    assert frame.status[3:5].tolist() == ["not sampled"] * 2
    assert frame[["estimate", "prior_mean", "ci_lower", "ci_upper"]].stack().between(0, top).all()
    assert frame.estimate.between(frame.ci_lower, frame.ci_upper).all()
    assert (frame.mse > 0).all()
    errors = frame[["estimate", "direct"]].sub(data.truth, axis=0).dropna().pow(2).mean()
    assert errors.estimate < errors.direct
    assert family in str(results.summary())
    assert results.risk(4).direct == model.fit().risk(4).direct
    if method not in ("crossfit", "auto"):
        assert_allclose(results.predict(data), frame.estimate, rtol=1e-7)
        assert results.params["x"] == pytest.approx(0.4, abs=4 * results.bse["x"])


@pytest.mark.filterwarnings("ignore:.*working posterior")
@pytest.mark.parametrize("method", ["default", "monm", "npmle", "auto"])
def test_everything_that_follows_a_fit(family, method):
    data = draw(family, units=80)
    data.loc[3, "y"] = np.nan
    results = ebf.eb(FORMULAS[family], data).fit(method)
    assert results.bootstrap_mse().mean() == pytest.approx(results.mse.mean(), rel=0.15)
    moved = results.benchmark(0.16, "n", "ratio")
    assert np.average(moved.fittedvalues, weights=data.n) == pytest.approx(0.16)
    assert np.isfinite(moved.risk(4).estimate)
    assert (results.aggregate("g", reps=10).mse < results.mse.mean() / 5).all()
    assert stats.spearmanr(results.ranks()["rank"], data.truth).statistic < -0.7
    found = results.discoveries(0.05, 0.12)
    assert np.mean(np.sign(data.truth[found.index] - 0.12) == found.sign) > 0.85
    credible = results.summary_frame(interval="credible")
    assert data.truth.between(credible.ci_lower, credible.ci_upper).mean() > 0.85
    assert results.diagnostics().residuals.std() == pytest.approx(1, abs=0.2)
    for name in ("gamma", "shrinkage", "caterpillar", "risk", "residuals", "prior"):
        figure = getattr(results, f"plot_{name}")()
        assert figure.axes[0].has_data()
        pyplot.close(figure)


@pytest.mark.parametrize("method", ["default", "sure2"])
@pytest.mark.parametrize("level", [-4.0, -1.0])
def test_mse_coverage_and_risk(family, level, method):
    rows = []
    for seed in range(60):
        data = draw(family, seed, 150, level)
        results = ebf.eb(FORMULAS[family], data).fit(method)
        frame, risk = results.summary_frame(), results.risk(4, seed)
        error = np.mean((frame.estimate - data.truth) ** 2)
        covered = data.truth.between(frame.ci_lower, frame.ci_upper).mean()
        # A bootstrapped `mse` has the same draws in every data set, whose error would not average.
        mse = frame.mse if method == "default" else results.bootstrap_mse(100, seed)
        rows.append([error, mse.mean(), covered, risk.estimate - error, risk.direct])
    error, stated, covered, bias, direct = np.transpose(rows)
    assert abs(np.mean(stated - error)) < 0.1 * error.mean() + 2 * stats.sem(stated - error)
    assert covered.mean() > 0.935
    assert abs(bias.mean()) < 0.03 * direct.mean() + 2 * stats.sem(bias)


@pytest.mark.parametrize("method", ["default", "sure2"])
def test_a_finite_population(method):
    rows = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        members = rng.integers(3, 30, 200)
        having = rng.binomial(members, special.expit(rng.normal(-0.5, 0.5, 200)))
        n = np.minimum(rng.integers(0, 10, 200), members)
        y, truth = rng.hypergeometric(having, members - having, n), having / members
        results = ebf.EBModel(y, trials=n, population=members).fit(method)
        frame, whole = results.summary_frame(), n == members
        assert_allclose(
            frame.loc[whole, ["estimate", "ci_lower", "ci_upper"]].T, [truth[whole]] * 3
        )
        assert_allclose(frame.mse[whole], 0, atol=1e-20)
        errors = (frame.estimate - truth) ** 2
        inside = (frame.ci_lower - 1e-12 <= truth) & (truth <= frame.ci_upper + 1e-12)
        rows.append(
            [
                errors.mean(),
                frame.mse.mean(),
                inside.mean(),
                results.risk(4).estimate - errors[n > 0].mean(),
            ]
        )
    error, stated, covered, bias = np.transpose(rows)
    assert stated.mean() == pytest.approx(error.mean(), rel=0.1)
    assert covered.mean() > 0.935
    assert abs(bias.mean()) < 2.5 * stats.sem(bias)
    assert_allclose(results.benchmark(0.4).fittedvalues[whole], truth[whole])
    small, large = (results.get_prediction(population=[k], X=[[1.0]]).mse[0] for k in (2, 1e6))
    assert small > large + 0.1


def test_every_spelling_gives_the_same_fit():
    data = draw("binomial")
    expected = ebf.eb("y ~ 1 | trials(n)", data).fit().summary_frame()
    for model in [ebf.eb("y/n ~ 1 | neff(n)", data), ebf.EBModel(data.y, trials=data.n)]:
        pd.testing.assert_frame_equal(model.fit().summary_frame(), expected)
    plain, scaled = (ebf.eb(f"y ~ x | exposure({e})", data).fit() for e in ("n", "n * 1e9"))
    assert_allclose(scaled.mse * 1e18, plain.mse, rtol=1e-6)
    offset = ebf.eb("y ~ x + offset(log(n)) | exposure(1)", data).fit()
    assert_allclose(offset.fittedvalues / data.n, plain.fittedvalues, rtol=1e-6)


HARD = {
    "no events": lambda d: d.assign(y=0),
    "one event": lambda d: d.assign(y=1.0 * (d.index == 7)),
    "nothing else": lambda d: d.assign(y=d.n),
    "a level with none": lambda d: d.assign(y=d.y * (d.g != 1)),
    "a level with all": lambda d: d.assign(y=d.y.where(d.g != 1, d.n)),
    "a range with none": lambda d: d.assign(y=d.n * (d.x > 1.5)),
    "no spread": lambda d: d.assign(y=(d.n * 0.2).round()),
    "a billion trials": lambda d: d.assign(n=d.n * 1e9, y=(d.n * 1e9 * d.truth).round()),
    "wild sizes": lambda d: d.assign(n=(n := 10 ** (d.index % 8)), y=(n * d.truth).round()),
    "not whole": lambda d: d.assign(n=d.n / 2.7, y=d.y / 2.7),
    "single trials": lambda d: d.assign(n=1, y=1.0 * (d.w > 0.5)),
}


@pytest.mark.parametrize("method", ["default", "ml", "amrl", "sure2", "npmle", "auto"])
@pytest.mark.parametrize("case", HARD)
def test_hard_data(family, case, method):
    data = HARD[case](draw("binomial", units=45))
    model = ebf.eb(FORMULAS[family].replace("x |", "x + C(g) |"), data)
    if (method, case, family) == ("amrl", "single trials", "binomial"):
        with pytest.raises(ebf.InputError, match="too few for an adjusted likelihood"):
            model.fit(method)
        return
    results = model.fit(method)
    frame = results.summary_frame()
    assert results.converged
    assert np.isfinite(frame.iloc[:, :-1]).all(axis=None)
    assert (frame.ci_lower < frame.ci_upper).all()
    total, stated = data.y.sum(), frame.estimate @ data.n
    assert stated == pytest.approx(total, rel=0.25, abs=4)
    summary = str(results.summary())
    assert "nan" not in summary
    if case in ("no events", "a level with none") and method != "npmle":
        assert "no finite estimate" in " ".join(summary.split())
        assert (frame.estimate[data.g == 1] * data.n).sum() < 2


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y - 1 ~ x | exposure(n)", "'y - 1' is negative"),
        ("y ~ x | exposure(n * (x < 1))", "is positive, but the exposure.*is zero, in rows"),
        ("y ~ x | exposure(-n)", "exposure '-n' is negative"),
        ("y/n ~ x | exposure(n)", "is a rate.*count of events"),
        ("y ~ x | trials(n, population=n - 1)", "smaller than 'n'"),
        ("y ~ x | exposure(n, population=n)", r"Write exposure\(E\)"),
        ("y/n ~ x | sqrt(y)/n", r"is zero in rows.*exposure\(E\)"),
    ],
)
def test_bad_counts_are_named(formula, message):
    with pytest.raises(ebf.InputError, match=message):
        ebf.eb(formula, draw("binomial"))


def test_a_row_without_covariates_has_an_exact_interval():
    data = draw("binomial")
    data.loc[0, ["x", "y", "n"]] = np.nan, 0, 20
    with pytest.warns(ebf.EBFormulaWarning, match="no covariates"):
        row = ebf.eb("y ~ x | trials(n)", data).fit().summary_frame().loc[0]
    assert_allclose([row.ci_lower, row.ci_upper], stats.binomtest(0, 20).proportion_ci(), atol=1e-9)


@pytest.mark.parametrize("method", ["npmle", "auto"])
def test_a_far_count_is_believed(family, method):
    results = ebf.eb(FORMULAS[family], draw(family, sd=0.0, level=-3)).fit(method)
    new = results.get_prediction({"x": [0.0], "y": [150], "n": [300]}).summary_frame().loc[0]
    assert new.estimate > 0.45
    assert new.ci_lower < 0.5 < new.ci_upper


def test_reml_converges_on_a_handful_of_small_counts():
    rng = np.random.default_rng(0)
    for size in rng.integers(4, 15, 100):
        n = rng.integers(2, 12, size)
        hits = rng.binomial(n, 1 / (1 + np.exp(rng.normal(0, 1.5, size))))
        assert ebf.EBModel(hits, trials=n).fit().converged

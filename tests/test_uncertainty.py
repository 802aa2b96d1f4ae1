"""Quick versions of the studies in benchmarks/uncertainty.py, and the bootstrap's machinery."""

import io
import re
from dataclasses import dataclass

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ebformula as ebf
from ebformula.inference import replicates

pytestmark = pytest.mark.filterwarnings("ignore:.*(risk is negative|risk below zero)")


def simulations(count, example=1, n=50):
    for seed in range(count):
        data = ebf.datasets.simulate_xkb(example, n, seed)
        yield ebf.EBModel(data.z, se=data.se), data


def loss(results, data):
    return np.mean((results.fittedvalues - data.truth) ** 2)


@pytest.mark.parametrize("method", ["reml", "sure2", "monm", "sureshrink", "crossfit"])
def test_risk_is_unbiased_where_plug_in_sure_is_not(method):
    rows = []
    for model, data in simulations(250):
        results = model.fit(method)
        risk = results.risk(reps=10, seed=len(rows))
        rows.append([risk.estimate - loss(results, data), risk.estimate - results.sure, risk.se])
    error, tuning, se = np.transpose(rows)
    assert abs(error.mean()) < 0.03 * 0.55 + 2 * stats.sem(error)
    assert tuning.mean() > 5 * stats.sem(tuning)
    assert np.sqrt(np.mean(se**2)) == pytest.approx(error.std(), rel=0.25)


def test_risk_of_james_stein_is_steins_exact_formula():
    z = np.random.default_rng(0).normal(0, 2, 30)
    results = ebf.EBModel(z, se=1.0).fit("james-stein")
    risk = results.risk(reps=4000)
    exact = 1 - 27**2 / np.sum((z - z.mean()) ** 2) / 30
    assert risk.estimate == pytest.approx(exact, abs=3 * risk.monte_carlo_se)
    assert risk.monte_carlo_se < 0.1 * (risk.estimate - results.sure)
    assert (risk.direct, risk.relative) == (1, risk.estimate)


@pytest.mark.filterwarnings("error")
def test_a_negative_risk_is_explained():
    results = ebf.EBModel([0.5, -0.4, 0.3, -0.6, 0.1, 0.2, -0.3, 0.4], se=1.0).fit()
    with pytest.warns(ebf.EBFormulaWarning, match="negative.*noise"):
        assert results.risk().estimate < 0
    assert re.search(
        r"Risk +at most [\d.]+; direct, 1\n.*from .* to 100% less", str(results.summary())
    )


@pytest.mark.parametrize("method", ["reml", "sure1", "monm", "james-stein", "crossfit", "hb"])
def test_mse_matches_the_true_mse(method):
    rows = []
    for model, data in simulations(150):
        results = model.fit(method)
        rows.append([loss(results, data), results.mse.mean(), results.bootstrap_mse(10).mean()])
    true, *stated = np.mean(rows, axis=0)
    assert_allclose(stated, true, rtol=0.1)


def test_bootstrap_mse_matches_a_bootstrap_that_draws_the_truth(data):
    model, rng = ebf.eb("z ~ x | se", data), np.random.default_rng(0)
    reml, X = model.fit(), np.c_[np.ones(60), data.x]
    truths = rng.normal(reml.prior_mean, reml.prior_variance**0.5, (1500, 60))
    models = [ebf.EBModel(rng.normal(t, data.se), X, se=data.se) for t in truths]
    refits = [each.fit("monm").fittedvalues for each in models]
    # The posterior variance γσ² is too small at an estimated A, by as much as the refits show.
    shortfall = data.se**2 * (
        reml.gamma - np.mean([each.fit("reml").gamma for each in models], axis=0)
    )
    true = np.mean((refits - truths) ** 2, axis=0)
    ratio = (model.fit("monm").bootstrap_mse(1000) - shortfall) / true
    assert ratio.mean() == pytest.approx(1, abs=0.02)
    assert_allclose(ratio, 1, atol=0.17)


@pytest.mark.parametrize("method", ["james-stein", "sureshrink"])
def test_the_pooled_mse_of_many_units_matches_a_long_bootstrap(method):
    results = ebf.eb("z ~ x1 | se", ebf.datasets.simulate_xkb(1, 20_000, covariates=1)).fit(method)
    ratio = results.mse / results.bootstrap_mse(400)
    assert ratio.mean() == pytest.approx(1, abs=0.01)
    assert ratio.std() < 0.04


@pytest.mark.parametrize("method", ["reml", "sure2", "monm", "sureshrink", "crossfit", "npmle"])
@pytest.mark.parametrize("effects", ["t3", "sparse", "tiny", "by precision"])
def test_default_intervals_cover(method, effects):
    rng, covered = np.random.default_rng(0), []
    for _ in range(10 if method == "npmle" else 40):
        variance = rng.uniform(0.1, 1, 30)
        truth = {
            "t3": rng.standard_t(3, 30) / 3**0.5,
            "sparse": rng.normal(0, 3, 30) * (rng.uniform(size=30) < 0.1),
            "tiny": rng.normal(0, 0.2, 30),
            "by precision": 2 * variance,
        }[effects]
        results = ebf.EBModel(rng.normal(truth, variance**0.5), se=variance**0.5).fit(method)
        low, high = results._estimates.interval(0.05, "robust")
        covered.append(np.mean((low <= truth) & (truth <= high)))
    assert np.mean(covered) >= 0.935 - 2 * stats.sem(covered)


def test_intervals_are_nearly_the_oracles_when_effects_are_normal():
    data = ebf.datasets.simulate_xkb(1, 3000)
    frame = ebf.eb("z ~ 1 | se", data).fit().summary_frame()
    oracle = 3.92 * data.se / np.hypot(1, data.se)
    assert 0.98 < (frame.ci_upper - frame.ci_lower).mean() / oracle.mean() < 1.15


def test_normal_intervals(data):
    frame = ebf.eb("z ~ x | se", data).fit().summary_frame(0.1, "normal")
    assert_allclose(frame.ci_upper, frame.estimate + stats.norm.ppf(0.95) * frame.mse**0.5)
    assert_allclose(frame.ci_lower, 2 * frame.estimate - frame.ci_upper)


@pytest.mark.parametrize(
    ("m2", "kappa", "alpha"), [(0.2, np.inf, 0.05), (3, 2, 0.1), (40, 9, 0.01), (1, 1, 0.3)]
)
def test_the_critical_value_against_a_linear_programme(m2, kappa, alpha):
    chi = ebf.robust_critical_value(m2, kappa, alpha)
    bias = np.r_[m2**0.5, np.linspace(0, chi + 8, 3000)]
    misses = stats.norm.cdf(bias - chi) + stats.norm.cdf(-bias - chi)
    bound = [(bias**2 / m2) ** 2], [min(kappa, 1e9) + 1e-9]
    worst = optimize.linprog(-misses, *bound, [bias**0, bias**2], [1, m2])
    assert -worst.fun == pytest.approx(alpha, rel=1e-3)


@pytest.mark.parametrize("kappa", [3, np.inf])
def test_many_critical_values_are_interpolated_closely(kappa):
    m2 = np.r_[0, np.geomspace(1e-9, 1e9, 5000)]
    assert_allclose(
        ebf.robust_critical_value(m2, kappa)[::25],
        ebf.robust_critical_value(m2[::25], kappa),
        rtol=1e-5,
    )


def test_compare(data):
    model = ebf.eb("z ~ x | se", data)
    table = model.compare(["reml", "monm", ebf.Sure2()])
    assert table.risk.is_monotonic_increasing
    assert table.loc["monm", "risk"] == model.fit("monm").risk().estimate
    assert table.loc["direct", ["risk", "relative", "gamma"]].tolist() == pytest.approx(
        [np.mean(data.se**2), 1, 1]
    )
    assert table.loc["reml", "prior_variance"] == model.fit().prior_variance
    assert_allclose(table.difference, table.risk - table.risk.iloc[0])
    assert table.difference_se.iloc[0] == 0


def test_the_paired_standard_error_matches_the_spread_of_the_difference():
    errors, stated = [], []
    for model, data in simulations(150, example=3, n=100):
        table = model.compare(["reml", "sure2"], reps=10).drop("direct")
        true = [loss(model.fit(method), data) for method in table.index]
        errors.append(table.difference.iloc[1] - (true[1] - true[0]))
        stated.append(table.difference_se.iloc[1])
    assert np.sqrt(np.mean(np.square(stated)) / np.mean(np.square(errors))) == pytest.approx(
        1, abs=0.3
    )


@pytest.mark.parametrize(
    ("covariates", "df"), [("0", 2), ("x", 2), ("0 + x", 2), ("x + log(se)", 1)]
)
def test_the_precision_test_is_the_fall_in_weighted_squares(data, covariates, df):
    model = ebf.eb(f"z ~ {covariates} | se", data)
    results, logs = model.fit(), np.log(data.se)
    root = (results.prior_variance + data.se.to_numpy() ** 2) ** -0.5

    def squares(*columns):
        X = np.column_stack([model._reader.sample.X, *columns]) * root[:, None]
        return np.sum((data.z * root - X @ np.linalg.lstsq(X, data.z * root, rcond=None)[0]) ** 2)

    fall = squares(logs**0) - squares(logs**0, logs, logs**2)
    assert (results.precision_test.statistic, results.precision_test.df) == (
        pytest.approx(fall),
        df,
    )


def test_the_precision_test_holds_its_level():
    pvalues = [model.fit().precision_test.pvalue for model, _ in simulations(600, n=100)]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


@pytest.mark.parametrize("method", ["sure1", "sure2", "monm", "mon"])
def test_each_sure_rule_approaches_its_oracle(method):
    def excess(model, data):
        results, z, variance = model.fit(method), data.z.to_numpy(), data.se.to_numpy() ** 2
        errors, order, losses = z - data.truth.to_numpy(), np.argsort(variance), []
        for mean in np.linspace(0.4, 1, 25) if method in ("sure2", "mon") else [z.mean()]:
            r = z - mean
            if method.startswith("mon"):
                b = optimize.isotonic_regression((errors / r)[order], weights=r[order] ** 2).x
                shrinkage = b.clip(0, 1)[None, np.argsort(order)]
            else:
                shrinkage = variance / (np.geomspace(0.01, 1, 25)[:, None] + variance)
            losses.append(np.mean((errors - shrinkage * r) ** 2, axis=1).min())
        return loss(results, data) - min(losses)

    small, large = (
        np.mean([excess(*case) for case in simulations(10, 3, n)]) for n in (100, 10_000)
    )
    assert large < min(small / 4, 0.002)


def everything(results, **options):
    return np.r_[results.risk(40, **options).estimate, results.bootstrap_mse(40, **options)]


def test_results_do_not_depend_on_jobs_or_chunks(data, monkeypatch):
    results = ebf.eb("z ~ x | se", data).fit("sure2")
    whole = everything(results)
    monkeypatch.setattr(replicates, "CHUNK_CELLS", 600)
    assert_allclose(everything(results, n_jobs=1), whole, rtol=1e-9)
    assert_allclose(everything(results, n_jobs=2), whole, rtol=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_gives_the_serial_answer(data, monkeypatch):
    from distributed import Client, LocalCluster
    from sklearn.linear_model import Ridge

    def analyse():
        return everything(ebf.eb("z ~ x | se", data).fit(ebf.CrossFit(Ridge())))

    monkeypatch.setattr(replicates, "CHUNK_CELLS", 2000)
    serial = analyse()
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            assert_allclose(analyse(), serial, rtol=1e-12)
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) >= 3


@dataclass(frozen=True)
class Fragile(ebf.Estimator):
    """Fails whenever the first response is above a limit."""

    limit: float

    def fit(self, sample):
        if (sample.z[:, 0] > self.limit).any():
            raise ArithmeticError("too large")
        return FragileFit(self, sample)


class FragileFit(ebf.Fit):
    def predict(self, sample):
        return ebf.LinearPosterior.of(sample, np.zeros((1, 1)), np.full((1, 1), 0.5))


def test_failed_refits_are_counted_and_never_redrawn(data):
    results = ebf.eb("z ~ 1 | se", data).fit(Fragile(data.z[0]))
    with pytest.warns(ebf.EBFormulaWarning, match="of 200 refits failed"):
        risk = results.risk()
    assert (risk.reps, 70 < risk.failed < 130) == (200, True)
    assert risk.estimate == pytest.approx(results.sure)
    with pytest.warns(ebf.EBFormulaWarning, match="refits failed"):
        mse = results.bootstrap_mse()
    assert mse.attrs["failed"] > 0
    assert np.isfinite(mse).all()


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_progress_is_shown_only_to_a_person(data, monkeypatch, stream, shown):
    import tqdm.auto

    bar, output = tqdm.auto.tqdm, stream()
    monkeypatch.setattr(tqdm.auto, "tqdm", lambda *a, **k: bar(*a, **k | {"delay": 0}))
    monkeypatch.setattr("sys.stderr", output)
    ebf.eb("z ~ 1 | se", data).fit().risk()
    assert ("risk" in output.getvalue()) == shown

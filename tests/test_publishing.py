"""What users hand in: robust errors, chosen sets, the office's table, exact benchmarks, maps."""

import re

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import statsmodels.api as sm
from matplotlib import pyplot
from numpy.testing import assert_allclose

import ebformula as ebf
from ebformula.estimators.names import METHODS


def test_robust_errors_are_hc2_and_cr2(data):
    data["site"] = np.arange(60) // 5
    results = ebf.eb("z ~ x + w | se", data).fit("reml")
    weights, X = 1 / (results.prior_variance + data.se**2), np.c_[np.ones(60), data.x, data.w]
    peer = sm.WLS(data.z, X, weights).fit(cov_type="HC2")
    assert_allclose(results.robust().bse, peer.bse)
    white, residuals, totals = peer.model.wexog, np.asarray(peer.wresid), []
    bread = np.linalg.inv(white.T @ white)
    for rows in data.groupby("site").indices.values():
        sizes, axes = np.linalg.eigh(np.eye(len(rows)) - white[rows] @ bread @ white[rows].T)
        totals.append(bread @ white[rows].T @ (axes / sizes**0.5) @ axes.T @ residuals[rows])
    clustered = results.robust("site")
    assert_allclose(clustered.bse, np.linalg.norm(totals, axis=0))
    assert (clustered.conf_int()[1] - clustered.params > 2.2 * clustered.bse).all()
    assert clustered.wald_test("x").pvalue == pytest.approx(clustered.pvalues["x"])
    assert "12 clusters" in str(clustered.benchmark(3.0).summary())
    assert not results.bse.equals(clustered.bse)


@pytest.mark.parametrize(
    ("formula", "method"),
    [
        *[("z ~ x | se", m) for m in ("sure2", "mon", "hb", "student", "npmle", "spike-slab")],
        *[("y ~ x | exposure(1/se)", m) for m in ("reml", "sure1")],
    ],
)
def test_where_the_model_holds_robust_errors_are_the_usual_ones(formula, method):
    rng = np.random.default_rng(0)
    x, own, se = *rng.normal(size=(2, 3000)), rng.uniform(0.1, 1, 3000)
    data = {"z": rng.normal(x + own, se), "y": rng.poisson(np.exp((x + own) / 3) / se)}
    results = ebf.eb(formula, data | {"x": x, "se": se}).fit(method)
    assert_allclose(results.robust().bse, results.bse, rtol=0.1)


def test_prob_top_agrees_with_joint_draws(data):
    results = ebf.eb("z ~ x | se", data).fit()
    chances, ranks = results.prob_top(0.25), results.sample(4000).rank(ascending=False)
    assert chances.sum() == pytest.approx(15)
    assert_allclose(chances, (ranks <= 15).mean(axis=1), atol=0.04)
    assert_allclose(results.prob_top(0.75, lowest=True), 1 - chances, atol=1e-9)
    assert results.prob_top(0.01).sum() == pytest.approx(0.6)


def test_a_chosen_set_is_free_of_the_winners_curse():
    errors = []
    for seed in range(40):
        data = ebf.datasets.simulate_xkb(1, n=300, seed=seed)
        best = data.z.nlargest(30).index
        found = ebf.eb("z ~ 1 | se", data).fit().expected_value(best)
        errors.append((found[["direct", "estimate"]] - data.truth[best].mean()) / found.se)
    errors = pd.DataFrame(errors)
    assert errors.direct.mean() > 3
    assert abs(errors.estimate.mean()) < 0.5
    assert 0.7 < errors.estimate.std() < 1.3


def test_ways_to_choose_a_set(data):
    results = ebf.eb("z ~ x | se", data.assign(high=data.x > 4)).fit()
    expected = results.fittedvalues[data.x > 4].mean()
    for chosen in ("high", data.x > 4, (data.x > 4).tolist(), set(data.index[data.x > 4])):
        assert results.expected_value(chosen).estimate == pytest.approx(expected)
    assert results.expected_value(0.1).estimate == pytest.approx(
        results.fittedvalues.nlargest(6).mean()
    )
    for chosen, message in [
        ([99], "99"),
        (data.x > 9, "no row"),
        (3, "between 0 and 1"),
        ("x", "true or false"),
    ]:
        with pytest.raises(ebf.InputError, match=message):
            results.expected_value(chosen)


def test_the_official_table():
    schools = ebf.datasets.load_schools(not_sampled=0.2)
    results = ebf.eb("above ~ low_income | trials(surveyed)", schools).fit()
    table = results.official_table({"good": 0.15, "fair": 0.25})
    assert table.n.tolist() == schools.surveyed.tolist()
    assert_allclose(table.cv, results.mse**0.5 / results.fittedvalues)
    expected = pd.cut(table.cv, [0, 0.15, 0.25, np.inf], labels=["good", "fair", "unreliable"])
    assert table.quality.tolist() == expected.tolist()
    assert table.gain.isna().tolist() == (schools.surveyed == 0).tolist()
    errors = table[["direct", "estimate"]].sub(schools.truth, axis=0).dropna() ** 2
    assert table.gain.mean() == pytest.approx(
        1 - errors.estimate.sum() / errors.direct.sum(), abs=0.15
    )
    with pytest.raises(ebf.InputError, match="rising"):
        results.official_table({"a": 0.3, "b": 0.1})


def test_equal_answers_do_not_pass_for_a_precise_direct_estimate(data):
    data.loc[0, "se"] = 0
    assert ebf.eb("z ~ x | estimated(se, n)", data).fit().official_table().direct_cv[0] > 0.05


@pytest.mark.parametrize("formula", ["z ~ x | se", "z ~ x + (1|g) | se"])
def test_an_exact_benchmark_has_no_error(data, formula):
    results = ebf.eb(formula, data).fit()
    target = results.aggregate("g").estimate + 0.1
    exact = results.benchmark(target, by="g", exact=True)
    assert_allclose(exact.aggregate("g").mse, 0, atol=1e-20)
    assert results.benchmark(target, by="g").aggregate("g").mse.min() > 0.009
    assert 0.85 < exact.mse.mean() / results.mse.mean() < 0.97
    with pytest.warns(ebf.EBFormulaWarning, match="standard errors from the model"):
        results.benchmark(10.0, exact=True)


def test_the_mse_under_an_exact_benchmark_is_right():
    stated = actual = covered = 0
    for seed in range(30):
        data = ebf.datasets.simulate_xkb(1, n=200, seed=seed).assign(pair=np.arange(200) // 2)
        results = ebf.eb("z ~ 1 | se", data).fit()
        table = results.benchmark(
            data.groupby("pair").truth.mean(), by="pair", exact=True
        ).summary_frame()
        stated, actual = (
            stated + table.mse.sum(),
            actual + ((table.estimate - data.truth) ** 2).sum(),
        )
        covered += data.truth.between(table.ci_lower, table.ci_upper).mean() / 30
    assert stated / actual == pytest.approx(1, abs=0.07)
    assert covered > 0.94


@pytest.mark.parametrize("method", METHODS)
def test_a_reader_can_follow_the_summary_and_read_its_figures(data, method):
    results = ebf.eb("z ~ x | se", data).fit(method)
    summary = results.summary()
    assert not re.search("working|duality|Signal sd", str(summary))
    assert not re.search(r'write |"\w+"|\w=|\(\)', summary.as_latex())
    assert f"{results.variance_components.estimate.iloc[0]:.4g}" in str(summary)
    assert np.min(results.prior_variance) >= 0
    for figures in results.details.values():
        assert (
            all(f"{value:.4g}" in str(summary) and value != 0 for value in figures)
            or method == "crossfit"
        )
    assert "the rule" not in results.methods_paragraph()


def test_the_paragraph_names_what_was_fitted(data):
    data.loc[0, "z"] = np.nan
    text = ebf.eb("z ~ bs(x) + w + (1|g) | estimated(se, n)", data).fit("ml").methods_paragraph()
    for words in (
        "59 units",
        "by maximum likelihood",
        "bs(x) and w",
        "each g (3 groups)",
        "pooled",
        "One further",
    ):
        assert words in text


def test_summary_table(data):
    model = ebf.eb("z ~ x | se", data)
    fits = {"R&D": model.fit(), "=auto": model.fit("auto"), "c": model.fit().regress("w ~ effect")}
    table = ebf.summary_table(fits, stars=True)
    cells = {row[0]: row[1:] for row in table.tables[0].cells}
    assert cells["x"] == [f"{fits['R&D'].params['x']:.4g}***", "", ""]
    assert cells["Prior variance A"][1] == f"{fits['=auto'].prior_variance:.4g}"
    assert cells["Risk"][1] == f"{fits['=auto'].risk().estimate:.4g}"
    assert cells["N"] == ["60"] * 3
    spread = fits["R&D"].distribution()
    assert f"{spread.share_above(3):.4g}" in str(ebf.summary_table([spread], above=3))
    assert r"R\&D" in table.as_latex()
    assert "'=auto" in table.as_csv()
    assert "R&amp;D" in table.as_html()


def test_the_prior_as_a_frame():
    rng = np.random.default_rng(0)
    z = rng.normal(np.repeat([-4, 6], [300, 100]))
    prior = ebf.eb("z ~ 0 | 1", {"z": z}).fit(ebf.NPMLE([-4, 0, 6])).prior_frame()
    assert_allclose(prior[prior.weight > 0.02], [[-4, 0, 0.75], [6, 0, 0.25]], atol=0.01)
    assert prior.weight.sum() == pytest.approx(1)
    normal = ebf.EBModel(z, se=1.0).fit()
    assert_allclose(normal.prior_frame(), [[z.mean(), (z.var(ddof=1) - 1) ** 0.5, 1]])


def test_a_map_colours_each_shape_by_its_own_row(data):
    shapes = geopandas.GeoSeries([shapely.box(k, 0, k + 1, 1) for k in range(31)])[::-1]
    data = data.assign(area=np.arange(60) // 2, year=np.arange(60) % 2)
    results = ebf.eb("z ~ x | se", data).fit()
    figure = results.plot_map(shapes, above=3, area="area", by="year")
    colours = figure.axes[1].collections[0].get_facecolor()[::-1]
    assert_allclose(colours[:30], pyplot.get_cmap("RdBu_r")(results.prob_above(3)[1::2]))
    assert_allclose(colours[30, :3], 0.8)
    pyplot.close(figure)
    with pytest.raises(ebf.InputError, match="several values"):
        results.plot_map(shapes, area="area")
    with pytest.raises(ebf.InputError, match="no shape"):
        results.plot_map(shapes)


def test_the_caterpillar_names_the_extremes_and_marks_those_not_sampled(data):
    data.loc[3, "z"] = np.nan
    results = ebf.eb("z ~ x | se", data.rename(index="u{}".format)).fit()
    (ax,) = results.plot_caterpillar().axes
    named = {label.get_text() for label in ax.get_yticklabels()}
    assert {results.fittedvalues.idxmin(), results.fittedvalues.idxmax(), "50 others"} <= named
    assert "not sampled" in [text.get_text() for text in ax.get_legend().texts]
    pyplot.close("all")


def test_joint_draws_of_rates_do_not_depend_on_the_exposures_units():
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(5 * rng.lognormal(0, 0.4, 200)), "x": rng.normal(size=200)}
    near_one, small = (ebf.eb(f"y ~ x | exposure({E})", data).fit() for E in (5, 5000))
    assert_allclose(1000 * small.sample(50), near_one.sample(50), rtol=1e-4)
    assert np.corrcoef(small.sample(500)).mean() < 0.05


def test_benchmarking_in_two_steps_is_as_in_one(data):
    results = ebf.eb("z ~ x | se", data).fit()
    once, twice = results.benchmark(4.0), results.benchmark(3.5).benchmark(4.0)
    pd.testing.assert_frame_equal(twice.summary_frame(), once.summary_frame())
    assert_allclose(twice.bootstrap_mse(10), once.bootstrap_mse(10))
    with pytest.warns(ebf.EBFormulaWarning, match="does not adjust"):
        assert once.expected_value(0.5).equals(results.expected_value(0.5))

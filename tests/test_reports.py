"""Summaries, tests of coefficients, plots, and the way in from a regression."""

import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from numpy.testing import assert_allclose
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.summary2 import summary_col

import ebformula as ebf

LABELS = ["<b>R&D_50%</b>", "a,b", "=1+1", '[x]\\y^{2}~#$"', "@SUM(1)"]


@pytest.fixture
def labelled(data):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), columns=LABELS)
    return ebf.EBModel(data.z.rename("-cmd|'x'"), X, se=data.se).fit().summary()


def test_labels_stay_text_in_html(labelled):
    for markup in (labelled.as_html(), labelled.tables[1].as_html(), labelled._repr_html_()):
        page = ElementTree.fromstring(f"<div>{markup}</div>")
        assert {cell.text for cell in page.iter("th")} >= set(LABELS)
        assert not list(page.iter("b"))


def test_labels_stay_text_in_csv(labelled):
    rows = [row for row in csv.reader(io.StringIO(labelled.as_csv())) if len(row) == 7]
    assert [row[0] for row in rows[1:]] == [*LABELS[:2], "'=1+1", LABELS[3], "'@SUM(1)"]
    assert all(np.isfinite(float(row[1])) for row in rows[1:])
    assert "'-cmd" in labelled.as_csv()


def test_labels_stay_text_in_latex(labelled, tmp_path):
    assert r"\textless{}b\textgreater{}R\&D\_50\%" in labelled.as_latex()
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}%s\end{document}"
    (tmp_path / "page.tex").write_text(page % labelled.as_latex(), encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "page"], cwd=tmp_path, input=b"", capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")


def test_the_summary_fits_on_a_screen_and_keeps_small_numbers(data):
    data.loc[3, "z"] = np.nan
    results = ebf.eb("z ~ I(x * 1e9) | se", data).fit()
    summary = results.summary()
    lines = str(summary).splitlines()
    assert isinstance(summary, Summary)
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 100
    for text in (
        "59 shrunk, 1 not sampled",
        f"{results.params.iloc[1]:.4g}",
        f"{results.risk().estimate:.4g}",
    ):
        assert text in str(summary)
    assert summary.extra_txt is None


@pytest.fixture
def pair(data):
    """Our fit, and statsmodels' weighted least squares at the same A."""
    results = ebf.eb("z ~ x + w + C(g) | se", data).fit()
    X = np.c_[np.ones(60), data.x, data.w, data.g == "b", data.g == "c"]
    return results, sm.WLS(data.z, X, 1 / (results.prior_variance + data.se**2)).fit(
        cov_type="fixed scale"
    )


def test_coefficients_as_in_statsmodels(pair):
    ours, theirs = pair
    for name in ("params", "bse", "tvalues", "pvalues"):
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1))


@pytest.mark.parametrize(
    ("text", "peer"),
    [
        ("x = 1", "x1 = 1"),
        ("w = -1e-2", "x2 = -0.01"),
        ("x = w = 1", "x1 = x2 = 1"),
        ("C(g)[T.b] = C(g)[T.c], 2*x - w = 2", "x3 = x4, 2*x1 - x2 = 2"),
        (["x", "w"], "x1, x2"),
        (np.eye(5)[3:], "x3, x4"),
        ((np.eye(5)[1:3], [1, 0]), "x1 = 1, x2"),
    ],
)
def test_hypotheses_as_in_statsmodels(pair, text, peer):
    ours, theirs = pair
    assert_allclose(ours.t_test(text).summary_frame(), theirs.t_test(peer).summary_frame())
    assert ours.wald_test(text).pvalue == pytest.approx(theirs.wald_test(peer, scalar=True).pvalue)
    assert "chi2" in str(ours.wald_test(text))


def test_wald_test_on_badly_scaled_covariates(data):
    data["t"] = data.x.round()
    nice = ebf.eb("z ~ bs(t) | se", data).fit().wald_test(np.eye(4)[1:])
    raw = (
        ebf.eb("z ~ t + I(t^2) + I(t^3) | se", data.assign(t=data.t + 2000))
        .fit()
        .wald_test(np.eye(4)[1:])
    )
    assert raw.statistic == pytest.approx(nice.statistic, rel=1e-4)


@pytest.mark.parametrize("text", ["y = 0", "x * w = 1", "x / w = 1", "x ="])
def test_a_hypothesis_that_cannot_be_tested(pair, text):
    with pytest.raises(ebf.InputError, match="coefficients are 'Intercept', 'x'"):
        pair[0].t_test(text)


def test_summary_col(data):
    fits = [ebf.eb("z ~ x | se", data).fit(), ebf.eb("z ~ x + w | se", data).fit("sure2")]
    text = summary_col(fits, stars=True).as_text()
    assert f"{fits[0].params['x']:.4f}***" in text
    assert f"({fits[1].bse['w']:.4f})" in text


def test_plots_draw_the_results_on_the_axes_given(data):
    model = ebf.eb("z ~ x | se", data.head(20).rename(lambda k: f"$x^{{{k}$"))
    results, (figure, axes) = model.fit(), pyplot.subplots(3)
    assert results.plot_gamma(model.fit("monm"), ax=axes[0]) is figure
    variance, gamma = axes[0].lines[0].get_data()
    assert_allclose(gamma, results.prior_variance / (results.prior_variance + variance))
    assert [text.get_text() for text in axes[0].get_legend().texts] == ["reml", "monm"]
    results.plot_caterpillar(ax=axes[1])
    assert_allclose(axes[1].lines[0].get_xdata(), np.sort(results.fittedvalues))
    sure1 = model.fit("sure2")
    sure1.plot_risk(axes[2])
    assert axes[2].lines[0].get_ydata().min() == pytest.approx(sure1.sure, abs=1e-3)
    figure.canvas.draw()
    pyplot.close(figure)

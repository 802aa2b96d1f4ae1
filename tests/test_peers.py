"""Published figures, and the answers of R's sae, metafor, emdi, ebci and mixsqp."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

import ebformula as ebf

MILK, INCOME = "yi ~ factor(MajorArea) | SD", "Mean ~ cash + self_empl | sqrt(Var_Mean)"
# Xie, Kou and Brown (2012): all, non-pitchers, pitchers, and the fitted mean. Two printed figures
# do not follow from the definitions, and are left out: sure1's for pitchers, and mon's mean.
BATTING = {
    "mm": (0.585, 0.357, 0.129, 0.5276),
    "ml": (0.888, 0.398, 0.118, 0.5382),
    "james-stein": (0.535, 0.348, 0.165, None),
    "sure1": (0.505, 0.278, None, 0.5095),
    "sure2": (0.422, 0.282, 0.123, 0.4557),
    "mon": (0.419, 0.278, 0.077, None),
    "monm": (0.409, 0.261, 0.081, 0.5095),
}


@pytest.fixture
def players(published):
    return ebf.datasets.fetch_batting()


def relative_error(estimates, players):
    errors = [
        ((players.later_z - x) ** 2 - players.later_se**2).sum() for x in (estimates, players.z)
    ]
    return errors[0] / errors[1]


def assert_same_fit(results, peer, rtol, spread="A"):
    assert results.prior_variance == pytest.approx(peer[spread], rel=rtol)
    assert_allclose(results.params, peer["beta"], rtol=rtol)
    assert_allclose(results.bse, peer["se_beta"], rtol=rtol)


def floats(values):
    return np.array(values, dtype=float)


@pytest.mark.parametrize("method", BATTING)
def test_batting_table(players, method):
    groups = [players, players[~players.pitcher], players[players.pitcher]]
    assert [len(group) for group in groups] == [567, 486, 81]
    fits = [ebf.eb("z ~ 1 | se", group).fit(method) for group in groups]
    ratios = [
        relative_error(fit.fittedvalues, group) for fit, group in zip(fits, groups, strict=True)
    ]
    printed = floats(BATTING[method][:3])
    assert np.nanmax(np.abs(ratios - printed)) <= 0.001
    if mean := BATTING[method][3]:
        assert fits[0].params["Intercept"] == pytest.approx(mean, abs=1e-4)


def test_the_printed_sure1_for_pitchers_is_the_one_without_leverage(players):
    pitchers = players[players.pitcher]
    z, variance = pitchers.z.to_numpy(), pitchers.se.to_numpy() ** 2
    b = variance / (np.r_[0, np.geomspace(1e-6, 1, 5000)][:, None] + variance)
    printed, exact = (
        relative_error(
            z - b[oracles.sure(z, z.mean(), b, variance, h).argmin()] * (z - z.mean()), pitchers
        )
        for h in (0, 1 / len(z))
    )
    assert printed == pytest.approx(0.123, abs=0.001)
    ours = ebf.eb("z ~ 1 | se", pitchers).fit("sure1").fittedvalues
    assert relative_error(ours, pitchers) == pytest.approx(exact, abs=1e-4)


def test_hb_is_close_to_browns_harmonic_prior(players):
    ours = ebf.eb("z ~ 1 | se", players).fit("hb").fittedvalues
    assert relative_error(ours, players) == pytest.approx(0.884, abs=0.004)


def test_batting_grand_mean(players):
    groups = [players, players[~players.pitcher], players[players.pitcher]]
    means = [ebf.eb("z ~ 1 | se", group).fit("sure1").prior_mean for group in groups]
    assert_allclose(list(map(relative_error, means, groups)), [0.853, 0.378, 0.127], atol=0.001)


@pytest.mark.parametrize(
    ("covariates", "method", "ratio"),
    [
        ("bs(log(se), df=4)", "monm", 0.294),
        ("pitcher * at_bats", "reml", 0.192),
    ],
)
def test_other_batting_figures(players, covariates, method, ratio):
    """These are not published: they are from a separate implementation of the definitions."""
    results = ebf.eb(f"z ~ {covariates} | se", players).fit(method)
    assert relative_error(results.fittedvalues, players) == pytest.approx(ratio, abs=0.001)


def test_auto_beats_the_batting_table(players):
    results = ebf.eb("z ~ 1 | known(0.5 / sqrt(at_bats))", players).fit("auto")
    assert relative_error(results.fittedvalues, players) <= 0.33


@pytest.mark.parametrize("method", ["ml", "reml", "fh"])
@pytest.mark.parametrize(
    ("name", "formula"), [("milk", MILK), ("grapes", "grapehect ~ area + workdays - 1 | sqrt(var)")]
)
def test_sae(published, reference, name, formula, method):
    results = ebf.eb(formula, published(f"{name}.csv")).fit(method)
    peer = reference(f"sae_fh_{name}_{method}")
    assert_same_fit(results, peer, 1e-8)
    assert_allclose(results.fittedvalues, peer["eblup"], rtol=1e-8)
    assert_allclose(results.mse, peer["mse"], rtol=1e-8)
    assert_allclose(
        [results.llf, results.aic, results.bic], [peer[k] for k in ("loglik", "aic", "bic")]
    )


@pytest.mark.parametrize(
    ("method", "name"),
    [("reml", "reml"), ("ml", "ml"), ("fh", "pm"), ("prasad-rao", "he"), ("dl", "dl")],
)
def test_metafor(published, reference, method, name):
    results = ebf.eb(MILK, published("milk.csv")).fit(method)
    peer = reference(f"metafor_milk_{name}")
    assert_same_fit(results, peer, 1e-8, spread="tau2")
    assert results.prior_variance_se == pytest.approx(peer["se_tau2"], rel=1e-8)
    assert_allclose(results.fittedvalues, peer["blup"], rtol=1e-8)


@pytest.fixture(params=["", "_partial"])
def austria(request, published, reference):
    data = published(f"austria_districts{request.param}.csv")
    return data, lambda name: reference(f"emdi_austria{request.param}_{name}")


@pytest.mark.parametrize("method", ["reml", "ml", "amrl", "ampl", "amrl-yl", "ampl-yl"])
def test_emdi_likelihoods(austria, method):
    data, peer = austria[0], austria[1](method.replace("-", "_"))
    results = ebf.eb(INCOME, data).fit(method)
    assert_same_fit(results, peer, 1e-8)
    assert_allclose(results.fittedvalues, peer["eblup"], rtol=1e-8)
    mse = floats(peer.get("numpy_only", {}).get("mse_bias_subtracted", peer["mse"]))
    assert_allclose(results.mse[~np.isnan(mse)], mse[~np.isnan(mse)], rtol=1e-8)
    assert (results.mse > 0).all()


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_emdi_log(austria, method):
    data, peer = austria[0], austria[1](f"log_bc_crude_{method}")
    results = ebf.eb(INCOME, data, transform="log").fit(method)
    rows = data.Mean.notna() | (method == "reml")  # under ML emdi has the wrong sign elsewhere
    assert_same_fit(results, peer, 1e-6)
    assert_allclose(results.fittedvalues[rows], floats(peer["estimate"])[rows], rtol=1e-7)
    assert_allclose(results.mse[rows], floats(peer["mse"])[rows], rtol=1e-7)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_emdi_arcsine(austria, method):
    data, peer = austria[0], austria[1](f"arcsin_{method}")
    results = ebf.eb("MTMED ~ cash + self_empl | neff(n)", data, transform="arcsine").fit(method)
    rows = data.n.notna()
    assert_same_fit(results, peer, 1e-7)
    assert_allclose(
        results.fittedvalues[rows], floats(peer["numpy_only"]["bc_clipped"])[rows], rtol=1e-7
    )


@pytest.mark.parametrize(
    ("method", "name"), [("difference", "raking"), ("ratio", "ratio"), ("mse", "MSE_adj")]
)
def test_emdi_benchmarks(austria, method, name):
    results = ebf.eb(INCOME, austria[0]).fit().benchmark(20140.09, "ratio_n", method)
    assert_allclose(results.fittedvalues, austria[1]("benchmark")[name], rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "file", "formula"),
    [
        ("poisson_sids74", "nc_sids", "sids74 ~ I(nonwhite74 / births74) | exposure(births74)"),
        ("poisson_lip", "scotland_lip", "cases ~ aff | exposure(expected)"),
        ("poisson_homicides90", "us_homicides", "homicides90 ~ deprivation90 | exposure(3*pop90)"),
        ("binomial_cbpp", "cbpp", "cases ~ C(period) | trials(size)"),
    ],
)
def test_glmer(published, reference, name, file, formula):
    results, peer = ebf.eb(formula, published(f"{file}.csv")).fit("ml"), reference(f"glmer_{name}")
    assert results.prior_variance == pytest.approx(peer["A"], rel=1e-6)
    assert_allclose(results.params, peer["beta"], rtol=1e-6)
    assert_allclose(results.bse, peer["se_beta"], rtol=1e-5)
    assert results.llf == pytest.approx(peer["loglik"], abs=1e-6)
    exact = peer["numpy_only"]
    assert results.prior_variance_se == pytest.approx(exact["se_A"], rel=1e-6)
    assert_allclose(results.fittedvalues, exact["rate_mean"], rtol=1e-6)
    assert_allclose(results._fit.posterior().variance[0] ** 0.5, exact["rate_sd"], rtol=1e-6)


def test_ebci_critical_values(reference):
    peer = reference("ebci_cva")
    ours = ebf.robust_critical_value(peer["m2"], floats(peer["kappa"]), peer["alpha"])
    assert_allclose(ours, peer["cv"], rtol=0, atol=1e-5)


def test_mixsqp(published, reference):
    peer = reference("mixsqp_npmle_woba")
    results = ebf.eb("x ~ 0 | s", published("woba.csv")).fit(ebf.NPMLE(grid=peer["grid"]))
    assert results.llf == pytest.approx(peer["loglik"], abs=1e-6)
    assert_allclose(results.fittedvalues, peer["posterior_mean"], atol=1e-5)


def test_commuting_zones_keep_every_row(published):
    with pytest.warns(ebf.EBFormulaWarning, match="'stayer25' are missing"):
        results = ebf.eb("theta25 ~ stayer25 | se25", published("commuting_zones.csv")).fit()
    counts = results.summary_frame().status.value_counts().to_dict()
    assert counts == {"shrunk": 595, "not sampled": 123, "no covariates": 23}
    assert results.precision_test.pvalue < 0.001


@pytest.mark.filterwarnings("ignore:The covariates")
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("milk", MILK),
        ("grapes", "grapehect ~ area + workdays - 1 | sqrt(var)"),
        ("austria_districts", INCOME),
        ("austria_districts_partial", INCOME),
        ("commuting_zones", "theta25 ~ stayer25 | se25"),
    ],
)
def test_the_default_is_reml_on_the_peers_data(published, name, formula):
    model = ebf.eb(formula, published(f"{name}.csv"))
    assert model.fit().fittedvalues.equals(model.fit("reml").fittedvalues)


def test_precision_predicts_batting_skill(players):
    results = ebf.eb("z ~ 1 | known(se)", players).fit("reml")
    assert results.precision_test.pvalue < 0.001
    assert '"auto" allows' in results.summary().extra_txt
    remedied = ebf.eb("z ~ bs(log(se)) | known(se)", players).fit()
    assert "Precision" not in str(remedied.summary())

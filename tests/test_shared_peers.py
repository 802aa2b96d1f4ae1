"""Shared terms, against sae and metafor."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ebformula as ebf


def matrix(pairs):
    return sparse.csr_array((pairs.weight, (pairs.i, pairs.j)))


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_sae_spatial(published, reference, method):
    data, W = published("grapes.csv").reset_index(), matrix(published("grapes_neighbours.csv"))
    formula = "grapehect ~ area + workdays - 1 + sar(index, W) | sqrt(var)"
    res, theirs = ebf.eb(formula, data).fit(method), reference(f"sae_sfh_grapes_{method}")
    assert W.shape == (len(data), len(data))
    assert_allclose(res.variance_components.estimate, [theirs["A"], theirs["rho"]], rtol=1e-5)
    assert_allclose(res.params, theirs["beta"], rtol=1e-5)
    assert_allclose(res.bse, theirs["se_beta"], rtol=1e-5)
    assert_allclose(res.fittedvalues, theirs["eblup"], rtol=1e-5)
    assert_allclose([res.llf, res.aic], [theirs["loglik"], theirs["aic"]], rtol=1e-5)
    assert_allclose(res.mse, theirs["mse"], rtol=0.05)


@pytest.mark.parametrize(("model", "term"), [("st", " + ar1(Time|place)"), ("s", "")])
def test_sae_space_and_time(published, reference, model, term):
    data, W = published("spacetime.csv"), matrix(published("spacetime_neighbours.csv"))
    data["place"] = data.Area.factorize()[0]
    res = ebf.eb(f"Y ~ X1 + X2 - 1 + sar(place, W){term} | sqrt(Var)", data).fit()
    theirs = reference(f"sae_stfh_spacetime_{model}")
    rho = [theirs["rho2"]] if term else []
    marginal = theirs["sigma22"] / (1 - np.sum(rho) ** 2)
    expected = [theirs["sigma21"], theirs["rho1"], marginal, *rho]
    assert W.shape[0] == data.Area.nunique()
    assert_allclose(res.variance_components.estimate, expected, rtol=1e-5)
    assert_allclose(res.params, theirs["beta"], rtol=1e-5)
    assert_allclose(res.bse, theirs["se_beta"], rtol=1e-5)
    assert_allclose(res.fittedvalues, theirs["eblup"], rtol=1e-5)


def test_metafor_nested(published, reference):
    data, theirs = published("konstantopoulos.csv"), reference("metafor_nested_konstantopoulos")
    res = ebf.eb("yi ~ (1|district/school) | sqrt(vi)", data).fit()
    assert_allclose(res.variance_components.estimate, list(theirs["sigma2"].values()), rtol=1e-8)
    assert_allclose([res.params, res.bse], [theirs["beta"], theirs["se_beta"]], rtol=1e-8)
    assert_allclose(res.fittedvalues, theirs["blup"], atol=1e-8)
    assert_allclose(np.sqrt(res.gamma * data.vi), theirs["numpy_only"]["blup_se"], rtol=1e-8)
    effects = res.random_effects["district"].loc[data.district]
    assert_allclose(effects.estimate, theirs["effects"]["district"], atol=1e-8)
    assert_allclose(effects.se, theirs["effects_se"]["district"], rtol=1e-8)


def test_metafor_crossed(published, reference):
    data, theirs = published("glasgow_respiratory.csv"), reference("metafor_crossed_glasgow")
    formula = "log(observed/expected) ~ jsa + (1|zone) + (1|year) | known(1/sqrt(observed))"
    res = ebf.eb(formula, data).fit()
    assert_allclose(res.variance_components.estimate, list(theirs["sigma2"].values()), rtol=5e-5)
    assert_allclose([res.params, res.bse], [theirs["beta"], theirs["se_beta"]], rtol=5e-5)
    assert_allclose(res.fittedvalues, theirs["blup"], atol=5e-6)
    effects = res.random_effects["zone"].loc[data.zone]
    assert_allclose(effects.se, theirs["effects_se"]["zone"], rtol=5e-5)


@pytest.mark.parametrize(
    ("case", "terms"),
    [
        ("un_berkey", "outcome + (0 + outcome|trial)"),
        ("ar_ishak", "C(time) + ar1(time|study)"),
    ],
)
def test_metafor_with_correlated_errors(published, reference, case, terms):
    theirs = reference(f"metafor_{case}")
    data, entries = published(theirs["data"]), published(theirs["V"])
    V = sparse.csr_array((entries.value, (entries.i, entries.j)))
    res = ebf.eb(f"yi ~ 0 + {terms} | cov(V)", data).fit()
    assert_allclose(
        res.variance_components.estimate, np.append(theirs["tau2"], theirs["rho"]), rtol=1e-7
    )
    assert_allclose([res.params, res.bse], [theirs["beta"], theirs["se_beta"]], rtol=1e-7)
    assert_allclose(res.fittedvalues, theirs["blup"], rtol=1e-7)
    assert_allclose(np.sqrt(res.gamma * V.diagonal()), theirs["numpy_only"]["blup_se"], rtol=1e-7)

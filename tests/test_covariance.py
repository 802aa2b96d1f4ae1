"""Correlated errors, against dense formulas and simulation."""

import pickle

import dense
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ebformula as ebf

TERMS = {
    "": lambda data, p: 0,
    "+ (1|state)": lambda data, p: p[0] * dense.same(data.state),
}


def correlated(seed, blocks="area", side=4):
    """A panel whose errors are correlated within blocks, and their covariance."""
    data, rng = dense.panel(seed, side)[0], np.random.default_rng(seed)
    loadings = rng.normal(size=(len(data), 3))
    V = (loadings @ loadings.T * dense.same(data.eval(blocks)) + np.eye(len(data))) / 3
    V *= np.outer(data.se, data.se)
    return data.assign(z=rng.multivariate_normal(data.theta, V)), V


def fit(data, V, terms="", method="reml", **options):
    return ebf.eb(f"z ~ x {terms} | cov(V)", data, **options).fit(method)


def parts(data, terms, parameters):
    G = TERMS[terms](data, parameters) + parameters[-1] * np.eye(len(data))
    return G, np.c_[np.ones(len(data)), data.x], data.z.to_numpy()


@pytest.mark.parametrize("method", ["reml", "ml", "sure2"])
@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("blocks", ["area", "0 * area"])
def test_dense_formulas_agree(blocks, terms, method):
    data, V = correlated(0, blocks)
    data.loc[[3, 20], "z"], seen = np.nan, np.delete(np.arange(len(data)), [3, 20])
    res, own = fit(data, V, terms, method), V[np.ix_(seen, seen)]
    found = res.variance_components.estimate.to_numpy()
    beta, _, mean, errors = dense.blup(*parts(data, terms, found), V)
    assert_allclose(res.params, beta, atol=1e-6)
    assert_allclose(res.fittedvalues, mean, atol=1e-6)
    assert_allclose(res.gamma[seen], (errors.diagonal() / V.diagonal())[seen], atol=1e-6)

    def criterion(parameters, restricted=method == "reml"):
        G, X, z = parts(data.iloc[seen], terms, parameters)
        if method != "sure2":
            return dense.likelihood(G, X, z, own, restricted)
        _, _, mean, errors = dense.blup(G, X, z, own)
        return np.sum((mean - z) ** 2) + 2 * errors.trace()

    least = dense.lowest(criterion, [(0, 50)] * len(found), 4, np.random.default_rng(0))
    assert criterion(found) < least + 1e-5
    if method != "sure2":
        assert_allclose(-2 * res.llf, criterion(found, False) + len(seen) * np.log(2 * np.pi))


def test_the_prior_is_reported_as_without_correlation():
    data, V = correlated(1)
    res = fit(data, V)
    assert_allclose(res.prior_mean, res.params.iloc[0] + res.params.iloc[1] * data.x)
    low, high = res.prior_variance_interval()
    assert low < res.prior_variance == res.variance_components.estimate["A"] < high
    assert_allclose(res.predict(data), res.fittedvalues)
    assert_allclose(res.predict(data[["x"]]), res.prior_mean)
    with pytest.raises(ebf.InputError, match="must be one that was fitted"):
        res.predict(data.assign(z=0.0))


@pytest.mark.parametrize("method", ["reml", "monm", "hb"])
def test_a_diagonal_covariance_is_a_standard_error(data, method):
    expected = ebf.eb("z ~ x | se", data).fit(method)
    res = fit(data, np.diag(data.se**2), method=method)
    assert_allclose(res.fittedvalues, expected.fittedvalues)
    assert_allclose(res.mse, expected.mse, rtol=0.1)


def test_every_form_gives_one_answer():
    data, V = correlated(2)
    expected, names = fit(data, V).fittedvalues, data.index.map("row {}".format)
    frame = pd.DataFrame(V, names, names).iloc[::-1].sample(frac=1, axis=1, random_state=0)
    X = np.c_[np.ones(len(data)), data.x]
    for res in [
        fit(data, sparse.coo_matrix(V)),
        fit(data, V.tolist()),
        fit(data.set_axis(names), frame),
        fit(data.set_axis(names), pd.DataFrame(V)),
        fit(data, pd.DataFrame(V).rename(columns=str)),
        ebf.EBModel(data.z, X, cov=V).fit(),
    ]:
        assert_allclose(res.fittedvalues, expected)
    some = fit(data.set_axis(names).iloc[5:], frame).fittedvalues
    assert_allclose(some, fit(data[5:], V[5:, 5:]).fittedvalues)


@pytest.mark.parametrize("digits", [16, 8])
def test_centring_changes_only_the_level(digits):
    data, V = correlated(3, "0 * area")
    centre = np.eye(len(data)) - 1 / len(data)
    centred = data.assign(z=(centre @ data.z).round(digits))
    res, expected = fit(centred, (centre @ V @ centre).round(digits)), fit(data, V)
    assert_allclose(res.prior_variance, expected.prior_variance, rtol=1e-5)
    assert_allclose(res.fittedvalues, centre @ expected.fittedvalues, atol=1e-5)
    assert fit(centred, centre @ V @ centre, "- 1", "ml").prior_variance > res.prior_variance / 2


def test_a_contrast_without_error_is_kept():
    data, V = correlated(4)
    V[:2], V[:, :2] = 0, 0
    V[:2, :2] = 1
    assert_allclose(np.diff(fit(data, V).fittedvalues[:2]), np.diff(data.z[:2]), rtol=1e-4)


def test_a_transform_carries_the_covariance():
    data, V = correlated(5)
    logs, V = data.assign(z=data.z / 10), V / 100
    z = np.exp(logs.z)
    res = fit(data.assign(z=z), V * np.outer(z, z), transform="log")
    assert_allclose(res.params, fit(logs, V).params)


@pytest.mark.filterwarnings("ignore:.*working posterior")
@pytest.mark.parametrize("method", ["reml", "sure2", "auto"])
@pytest.mark.parametrize("terms", TERMS)
def test_uncertainty_uses_the_covariance(terms, method):
    data, V = correlated(6, "state", side=7)
    res = fit(data, V, terms, method)
    found = fit(data, V, terms).variance_components.estimate.to_numpy()
    errors = dense.blup(*parts(data, terms, found), V)[3]
    sd = np.sqrt(errors.diagonal())
    assert np.abs(np.corrcoef(res.sample(10_000)) - errors / np.outer(sd, sd)).max() < 0.06
    assert 1 <= res.mse.mean() / np.mean(sd**2) < 1.1
    assert 0.9 < res.bootstrap_mse(reps=30).mean() / np.mean(sd**2) < 1.3
    assert "known covariance" in str(res.summary())
    assert pickle.loads(pickle.dumps(res)).summary_frame().equals(res.summary_frame())


def test_the_risk_is_that_of_the_rotated_problem():
    """Along V's axes the errors are independent, and the total squared error is the same."""
    data, V = correlated(7, "state", side=6)
    values, axes = np.linalg.eigh(V)
    X = np.c_[np.ones(len(data)), data.x]
    rotated = ebf.EBModel(axes.T @ data.z.to_numpy(), axes.T @ X, se=values**0.5).fit("reml")
    res = fit(data, V)
    ours, theirs = res.risk(reps=2000), rotated.risk(reps=2000)
    assert abs(ours.estimate - theirs.estimate) < 3 * ours.monte_carlo_se + 0.01 * ours.direct
    assert_allclose(ours.se, theirs.se, rtol=0.1)
    assert_allclose(res.mse.mean(), rotated.mse.mean(), rtol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda V: V[1:, 1:], "rows and no labels"),
        (lambda V: V.diagonal(), "square"),
        (np.triu, "not symmetric"),
        (lambda V: -V, "negative variance"),
        (lambda V: np.where(V == 0, np.nan, V), "missing or infinite"),
        (lambda V: np.where(V == 0, -0.2, V), "not positive semi-definite"),
        (lambda V: pd.DataFrame(V).rename(index=str, columns=str), "lacks the index label"),
        (lambda V: pd.DataFrame(V).add_prefix("V"), "same labels"),
        (lambda V: np.full(V.shape, "a"), "must hold numbers"),
    ],
)
def test_a_bad_covariance_names_its_cause(change, message):
    data, V = correlated(8)
    with pytest.raises(ebf.InputError, match=message):
        fit(data, change(V))


def test_what_cannot_use_it_is_refused():
    data, V = correlated(9)
    with pytest.raises(ebf.InputError, match=r"npmle cannot use cov\(V\).*sure2"):
        fit(data, V, method="npmle")
    with pytest.raises(ebf.InputError, match="scale="):
        fit(data, V, scale="~ x")
    chain = sparse.diags_array([0.1, 1.0, 0.1], offsets=[-1, 0, 1], shape=(5001, 5001))
    with pytest.raises(ebf.InputError, match="block of 5,001 rows"):
        ebf.EBModel(np.arange(5001.0), cov=chain)

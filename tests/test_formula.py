"""The formula: each way of writing it gives the arrays' answer, or an error that says why not."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import ebformula as ebf


def estimates(formula, data, **options):
    return ebf.eb(formula, data, **options).fit().fittedvalues


def from_arrays(z, columns, se):
    X = np.column_stack([np.ones(len(z)), *columns])
    return ebf.EBModel(np.asarray(z), X, se=np.asarray(se) + np.zeros(len(z))).fit().fittedvalues


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("se**2", lambda d: d.se**2),
        ("1/sqrt(n)", lambda d: d.n**-0.5),
        ("known(x/sqrt(n))", lambda d: d.x / d.n**0.5),
        ("se - x/100", lambda d: d.se - d.x / 100),
        ("0.5", lambda d: 0.5),
        ("1e-3", lambda d: 1e-3),
        ("2*se^0.5/3", lambda d: 2 * d.se**0.5 / 3),
        ("-log(se/2)", lambda d: -np.log(d.se / 2)),
        ("(1 + n % 2)/2", lambda d: (1 + d.n % 2) / 2),
        (
            "where((g == 'a') | (x > 3), 1, se)",
            lambda d: np.where((d.g == "a") | (d.x > 3), 1, d.se),
        ),
    ],
)
def test_the_standard_error_is_arithmetic(data, text, value):
    assert_allclose(estimates(f"z ~ w |{text}", data), from_arrays(data.z, [data.w], value(data)))


def test_the_response_is_arithmetic(data):
    assert_allclose(
        estimates("z - w ~ x | se", data), from_arrays(data.z - data.w, [data.x], data.se)
    )
    assert_allclose(estimates("100*z ~ x | 100*se", data), 100 * estimates("z ~ x | se", data))


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint8", "Int8"])
def test_powers_of_integers(data, dtype):
    expected = from_arrays(data.z, [data.n**2.0], data.se)
    assert_allclose(estimates("z ~ I(n^2) | se", data.astype({"n": dtype})), expected)


@pytest.mark.parametrize(
    "formula",
    [
        "z ~ x",
        "z ~ x | se | n",
        "z ~ x || se",
        "z ~ x |",
        "z ~ x + (1|g)",
        "x | se",
        "~ x | se",
        "z ~ | se",
        "z | se ~ x",
        "z ~ log(x | se",
        "",
    ],
)
def test_a_malformed_formula_shows_the_right_form(data, formula):
    with pytest.raises(ebf.InputError, match=r"z ~ x1 \+ x2 \| se"):
        ebf.eb(formula, data)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("z ~ x + x^2 | se", r"I\(x\*\*2\)"),
        ("z ~ x + z | se", "also among the covariates"),
        ("z ~ x:offset(w) | se", "term of its own"),
        ("z ~ x - offset(w) | se", "term of its own"),
        ("z ~ nothing(x) | se", r"nothing\(\), which is not defined"),
        ("z ~ log(g) | se", "'g' does not hold numbers"),
        ("z ~ x | sqrt(w)", r"'sqrt\(w\)' is undefined in rows"),
    ],
)
def test_formulas_that_would_mislead(data, formula, message):
    with pytest.raises(ebf.InputError, match=message):
        ebf.eb(formula, data)


@pytest.mark.parametrize(
    "state", [lambda d: d.g, lambda d: d.g.astype("category"), lambda d: d.n.astype("category")]
)
def test_the_bar_is_not_for_fixed_effects(data, state):
    with pytest.raises(ebf.InputError, match=r"bar takes standard errors.*C\(state\)"):
        ebf.eb("z ~ x | state", data.assign(state=state(data)))


def test_the_dot_is_the_other_columns(data):
    assert ebf.eb("z ~ . | se", data).exog_names == ["Intercept", "x", "w", "g[T.b]", "g[T.c]", "n"]
    odd = data.rename(columns={"x": "my x"})
    assert ebf.eb("z ~ . - g + offset(w) | se/sqrt(n)", odd).exog_names == ["Intercept", "my x"]


def test_functions_from_r(data):
    assert_allclose(
        estimates("z ~ sqrt(x) | se", data), from_arrays(data.z, [data.x**0.5], data.se)
    )
    assert_allclose(estimates("z ~ factor(g) | se", data), estimates("z ~ g | se", data))
    knots = np.quantile(data.x, [0, 1 / 3, 2 / 3, 1])
    natural = CubicSpline(knots, np.random.default_rng(0).normal(size=(4, 3)), bc_type="natural")
    assert_allclose(
        estimates("z ~ ns(x, df=3) | se", data), from_arrays(data.z, natural(data.x).T, data.se)
    )


def test_bs_is_a_global_cubic(data):
    expected = from_arrays(data.z, [data.x, data.x**2, data.x**3], data.se)
    assert_allclose(estimates("z ~ bs(x) | se", data), expected)


@pytest.mark.parametrize(
    "name",
    [
        "my x",
        "x.1",
        "income.pc",
        "é",
        "µ",
        "scale",
        "C",
        "bs",
        "yield",
        "a|b~c",
        "it's",
        "2020",
        "x^2",
    ],
)
def test_awkward_names(data, name):
    odd, expected = data.rename(columns={"x": name}), estimates("z ~ bs(x) + C(g) + w:x | se", data)
    assert_allclose(estimates(f"z ~ bs(`{name}`) + C(g) + w:`{name}` | se", odd), expected)
    assert ebf.eb(f"z ~ `{name}` | se", odd).exog_names == ["Intercept", name]
    as_response = estimates(f"`{name}` ~ x | se", data.rename(columns={"z": name}))
    assert_allclose(as_response, estimates("z ~ x | se", data))


@pytest.mark.parametrize("name", ["scale", "C", "é", "income.pc", "µ"])
def test_names_that_need_no_quotes(data, name):
    odd = data.rename(columns={"x": name})
    assert_allclose(
        estimates(f"z ~ scale({name}) + C(g) | se", odd), estimates("z ~ x + g | se", data)
    )


@pytest.mark.parametrize(
    ("name", "message"), [("SE", "Did you mean 'SE'"), ("se ", "Did you mean 'se '.*backticks")]
)
def test_a_near_miss_is_suggested(data, name, message):
    with pytest.raises(ebf.InputError, match=message):
        ebf.eb("z ~ x | se", data.rename(columns={"se": name}))


@pytest.mark.parametrize("term", ["my x", "log(my x)"])
def test_a_name_with_a_space_needs_backticks(data, term):
    with pytest.raises(ebf.InputError, match="backticks"):
        ebf.eb(f"z ~ {term} | se", data.rename(columns={"x": "my x"}))


def test_the_callers_names_are_frozen(data, tmp_path):
    settings, cut = {"power": 2}, 3.0

    def bend(x):
        return x ** settings["power"]

    results = ebf.eb("z ~ bend(x) + I(x > cut) | se", data).fit()
    settings["power"], cut = 5, cut + 1
    expected = from_arrays(data.z, [data.x**2, data.x > 3], data.se)
    assert_allclose(results.predict(data), expected)
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps((results, data)))
    script = "import pickle; r, d = pickle.load(open('fit.pickle', 'rb')); print(r.predict(d)[0])"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(printed) == pytest.approx(expected[0])


@pytest.mark.parametrize("term", ["x", "log(x)"])
def test_a_callers_variable_never_stands_in_for_a_column(data, term):
    x = data.x.to_numpy()
    with pytest.raises(ebf.InputError, match="no column 'x'"):
        ebf.eb(f"z ~ {term} | se", data.drop(columns="x"))
    results = ebf.eb(f"z ~ {term} | se", data.assign(x=x)).fit()
    with pytest.raises(ebf.InputError, match="no column 'x'"):
        results.predict(data.drop(columns="x"))


def test_contrasts_and_levels(data):
    model = ebf.eb("z ~ C(g, contr.treatment('b')) | se", data)
    assert [name[-5:] for name in model.exog_names[1:]] == ["[T.a]", "[T.c]"]
    assert_allclose(model.fit().fittedvalues, estimates("z ~ g | se", data))
    with pytest.raises(ebf.InputError, match="not among its levels in rows 2, 5"):
        ebf.eb("z ~ C(g, levels=['a', 'b']) | se", data)


def test_arrays_are_used_as_given(data):
    results = ebf.EBModel(data.z, data[["x", "w"]], se=data.se).fit()
    pd.testing.assert_series_equal(results.params, ebf.eb("z ~ 0 + x + w | se", data).fit().params)

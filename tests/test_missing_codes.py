"""Codes for missing values are named with their rows, and real values pass in silence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ebformula as ebf

LONG = [-666666666, -999999999, -2147483648, 2147483647, 9999999, 99999998, -3.4028235e38]
SHORT = [-999, -9999, 999, 9999, 99999, 998, 888, -99, 99, -99.9, 999.9, -32768]
CAUSE = r"in rows 4, 9\b.*code for a missing value.*NaN"


def coded(data, column, code, rows=(4, 9)):
    return data.assign(**{column: data[column].mask(data.index.isin(rows), code)})


def by_formula(data):
    return ebf.eb("z ~ x + w | se", data)


def by_frame(data):
    return ebf.EBModel(data.z, data[["x", "w"]], se=data.se)


def by_arrays(data, form=np.ascontiguousarray):
    return ebf.EBModel(data.z.to_numpy(), form(data[["x", "w"]].to_numpy()), se=data.se.to_numpy())


def by_sparse(data):
    return by_arrays(data, sparse.csr_array)


ROUTES = [by_formula, by_frame, by_arrays, by_sparse]


@pytest.mark.parametrize("build", ROUTES)
@pytest.mark.parametrize("column", ["z", "se", "w"])
def test_a_long_code_is_an_error(data, build, column):
    for code in LONG:
        with pytest.raises(ebf.InputError, match=CAUSE):
            build(coded(data, column, code))


@pytest.mark.parametrize("build", ROUTES)
@pytest.mark.parametrize("column", ["z", "se", "w"])
def test_a_short_code_gets_one_warning(data, build, column):
    for code in SHORT:
        if column == "se" and code < 0:
            with pytest.raises(ebf.InputError, match=f"negative.*{CAUSE}"):
                build(coded(data, column, code))
            continue
        with pytest.warns(ebf.EBFormulaWarning, match=f"is {code} {CAUSE}") as caught:
            build(coded(data, column, code))
        assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("rows", [(4, 9), (998, 999)])
def test_every_row_of_a_long_matrix_is_screened(data, rows):
    long = coded(data.sample(1000, replace=True, random_state=0, ignore_index=True), "w", 999, rows)
    with pytest.warns(ebf.EBFormulaWarning, match=f"'x2' is 999 in rows {rows[0]}, {rows[1]},"):
        by_arrays(long)


@pytest.mark.parametrize(
    "formula",
    [
        "z ~ scale(w) | se",
        "z ~ bs(w, df=4) | se",
        "z ~ g:w | se",
        "z ~ offset(w) | se",
        "z ~ (1 + w|g) | se",
        "z - w/100 ~ 1 | se",
        "z ~ 1 | sqrt(w^2)",
    ],
)
def test_a_term_cannot_hide_a_code(data, formula):
    with pytest.raises(ebf.InputError, match=f"'w' is -666666666 {CAUSE}"):
        ebf.eb(formula, coded(data, "w", -666666666))


@pytest.mark.parametrize("dtype", ["float32", "Float64", "double[pyarrow]", str])
def test_a_code_in_any_dtype(data, dtype):
    with pytest.raises(ebf.InputError, match=CAUSE):
        by_formula(coded(data, "z", -666666666).astype({"z": dtype}))


@pytest.mark.parametrize("code", [-(2**63), 2**63 - 1])
def test_the_ends_of_a_long_integer(data, code):
    with pytest.raises(ebf.InputError, match=CAUSE):
        ebf.eb("z ~ n | se", coded(data, "n", code))


def test_codes_hide_behind_neither_each_other_nor_infinity(data):
    both = coded(coded(data, "w", 9999, [4]), "w", 9998, [9])
    with pytest.warns(ebf.EBFormulaWarning, match=f"is 9998, 9999 {CAUSE}"):
        by_formula(both)
    with pytest.warns(ebf.EBFormulaWarning, match=f"'se' is 9999 {CAUSE}"):
        by_formula(coded(coded(data, "se", 9999), "se", np.inf, [0]))


def test_codes_among_years_and_incomes(data):
    data = data.assign(x=1960.0 + data.index, w=np.exp(10 + data.w))
    for column, code in [("x", 9999), ("w", -999), ("w", -9)]:
        with pytest.warns(ebf.EBFormulaWarning, match=f"'{column}' is {code} {CAUSE}"):
            by_formula(coded(data, column, code))


def test_an_error_that_a_code_caused_names_it(data):
    with pytest.raises(ebf.InputError, match=f"undefined.*'x' is -999 {CAUSE}"):
        ebf.eb("z ~ log(x) | se", coded(data, "x", -999))


def test_a_formula_may_deal_with_a_code_itself(data):
    with pytest.warns(ebf.EBFormulaWarning, match=CAUSE):
        found = ebf.eb("z ~ where(x < 0, 0, x) | se", coded(data, "x", -666666666)).fit()
    assert_allclose(found.params, ebf.eb("z ~ x | se", coded(data, "x", 0)).fit().params)
    levels = coded(data.assign(k=data.index % 3), "k", -666666666)
    assert len(ebf.eb("z ~ C(k) | se", levels).exog_names) == 4


@pytest.mark.parametrize("build", [by_formula, by_frame])
@pytest.mark.parametrize("column", ["z", "w"])
def test_one_new_row_is_judged_by_the_fitted_ones(data, build, column):
    results = build(data).fit()
    with pytest.warns(ebf.EBFormulaWarning, match=f"'{column}' is -999 in row 4,"):
        results.predict(coded(data, column, -999).loc[[4]])
    with pytest.raises(ebf.InputError, match=f"'{column}' is -666666666 in row 4,"):
        results.predict(coded(data, column, -666666666).loc[[4]])
    hundreds = build(data.assign(w=6 * data.n)).fit()
    found = hundreds.predict(pd.DataFrame({"x": 1, "w": [998.5, 999, 999.5]}))
    assert found[1] == pytest.approx(found.mean())


@pytest.mark.parametrize(
    "build",
    [lambda d: ebf.eb("z ~ 1 | estimated(se, n)", d), lambda d: ebf.EBModel(d.z, se=d.se, n=d.n)],
)
def test_the_standard_error_of_one_draw_is_ignored_whatever_it_is(data, build):
    with pytest.raises(ebf.InputError, match=CAUSE):
        build(coded(data, "se", -222222222))
    found, expected = (build(coded(coded(data, "n", 1), "se", x)) for x in (-222222222, np.nan))
    assert_allclose(found.fit().fittedvalues, expected.fit().fittedvalues)


def test_scale_offset_weights_and_smoothing(data):
    bad = coded(data, "n", 999999999)
    for attempt in [
        lambda: ebf.eb("z ~ x | se", bad, scale="~ log(n)"),
        lambda: ebf.eb("z ~ x | se", bad, loss_weights="n"),
        lambda: ebf.eb("z ~ x | se", bad).fit().benchmark(3, "n"),
        lambda: ebf.EBModel(data.z, se=data.se, offset=bad.n),
        lambda: ebf.EBModel(data.z, se=data.se, scale=bad[["n"]]),
        lambda: ebf.smooth_se("se ~ log(n)", bad),
    ]:
        with pytest.raises(ebf.InputError, match=CAUSE):
            attempt()


REAL = {
    "hundreds": lambda rng: np.r_[999, rng.integers(100, 900, 59)],
    "thousands": lambda rng: np.r_[999, 9999, rng.integers(1000, 9000, 58)],
    "populations": lambda rng: np.r_[999, 9999, 99999, (1000 * rng.pareto(0.7, 56)).round(), 4e7],
    "one giant": lambda rng: np.r_[38_965_193, rng.integers(100, 900, 59)],
    "balances": lambda rng: np.r_[-999, rng.integers(-700, 5000, 59)],
    "percentages": lambda rng: np.r_[99, 99.9, rng.uniform(0, 60, 58)],
    "years": lambda rng: rng.integers(1990, 2000, 60),
    "dummy": lambda rng: rng.integers(2, size=60),
    "dummy of nines": lambda rng: 999 * rng.integers(2, size=60),
}


@pytest.mark.parametrize("kind", REAL)
def test_real_values_are_used_in_silence(data, kind):
    real = data.assign(w=REAL[kind](np.random.default_rng(0)))
    expected = by_formula(real.assign(w=real.w / 7)).fit().fittedvalues
    assert_allclose(by_formula(real).fit().fittedvalues, expected)

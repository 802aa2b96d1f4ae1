"""Sizes, counts, groups, times, W, V and microdata: the clean answer, or a clear message."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyfixest
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import ebformula as ebf

AREAS, YEARS, LONG_ID = 12, 4, 2**60
RING = np.roll(np.eye(AREAS), 1, axis=0) + np.roll(np.eye(AREAS), -1, axis=0)
RING[0, 5] = RING[5, 0] = 1
NAMES = np.array([f"area {k}" for k in range(AREAS)])
PAIRS = pd.DataFrame(np.argwhere(RING), columns=["a", "b"])
SQUARE = pd.DataFrame(RING, NAMES, NAMES)


def panel():
    rng, n = np.random.default_rng(0), AREAS * YEARS
    area = np.repeat(np.arange(AREAS), YEARS)
    data = pd.DataFrame({"area": area, "state": area // 3, "year": 2010 + np.arange(n) % YEARS})
    data = data.assign(x=rng.normal(size=n), se=rng.uniform(0.3, 0.6, n), n=rng.integers(8, 60, n))
    data["z"] = rng.normal(data.x + 2 * np.sin(area / 2))
    data["hits"] = rng.binomial(data.n, rng.uniform(0.2, 0.6, n))
    return data.assign(df=data.n - 2, N=3 * data.n).rename(lambda k: f"k{k}")


DATA = panel()
COVARIANCE = np.outer(DATA.se, DATA.se) * (
    0.6 * np.eye(len(DATA)) + 0.4 * np.equal.outer(*[DATA.area.to_numpy()] * 2)
)
LABELLED = pd.DataFrame(COVARIANCE, DATA.index, DATA.index)
FORMULAS = {
    "z ~ x | estimated(se, n, df=df)": ["n", "df"],
    "hits ~ x | trials(n, population=N)": ["hits", "n", "N"],
    "hits/n ~ x | neff(N)": ["N"],
    "hits ~ x | exposure(n)": ["hits", "n"],
    "z ~ x + (1|state) | se": ["state"],
    "z ~ x + car(area, W) | se": ["area"],
    "z ~ x + ar1(year|area) | se": ["year"],
}
DTYPES = {
    "nullable": lambda x: x.convert_dtypes(),
    "arrow": lambda x: x.convert_dtypes(dtype_backend="pyarrow"),
    "decimal": lambda x: x.map(lambda value: Decimal(str(value))),
    "category": lambda x: x.astype("category"),
    "text": lambda x: x.astype(str),
    "floats and text": lambda x: x.astype(float).where(np.arange(len(x)) % 2 == 0, x.astype(str)),
}
TABLES = {"polars": pl.from_pandas, "pyarrow": pa.table, "dict": lambda x: x.to_dict("list")}


def fit(formula, data=DATA, W=RING, V=COVARIANCE):
    return ebf.eb(formula, data).fit("reml").summary_frame()[["estimate", "mse"]]


def put(data, column, value):
    values = data[column].astype(object if isinstance(value, str) else float)
    return data.assign(**{column: values.mask(np.arange(len(data)) == 5, value)})


@pytest.mark.parametrize("formula", FORMULAS)
def test_any_dtype_table_or_index(formula):
    expected = fit(formula)
    for convert in DTYPES.values():
        data = DATA.assign(**{name: convert(DATA[name]) for name in FORMULAS[formula]})
        before = data.copy()
        assert_allclose(fit(formula, data), expected, atol=1e-6)
        pd.testing.assert_frame_equal(data, before)
    for convert in [*TABLES.values(), lambda x: x.set_axis([1, 2] * 24)]:
        assert_allclose(fit(formula, convert(DATA)), expected)


@pytest.mark.parametrize(
    ("formula", "column"),
    [(f, x) for f, columns in FORMULAS.items() for x in columns if x not in ("state", "area")],
)
def test_a_code_or_a_word_is_named(formula, column):
    with pytest.raises(ebf.InputError, match=f"'{column}' is -666666666 in row 'k5'.*code"):
        fit(formula, put(DATA, column, -666666666))
    with pytest.raises(ebf.InputError, match=f"'{column}' must hold numbers.*row 'k5'"):
        fit(formula, put(DATA, column, "n/a"))


@pytest.mark.parametrize(
    ("formula", "column", "value", "message"),
    [
        ("z ~ x | estimated(se, n)", "n", 9999, "'n' is 9999 in row 'k5'"),
        ("hits ~ x | exposure(n)", "hits", 9999, "'hits' is 9999 in row 'k5'"),
        ("hits ~ x | trials(n)", "n", np.nan, "'n' is missing in row 'k5'.*not sampled"),
        ("z ~ ar1(year|area) | se", "year", 9999, "'year' is 9999 in row 'k5'"),
        ("z ~ (1|state) | se", "state", -999, "'state' is -999 in row 'k5'"),
        ("z ~ (1|state) | se", "state", "n/a", "'state' has 'n/a' among labels that are numbers"),
        ("z ~ (1|state) | se", "state", "01", "spelled two ways.*'01', '1'"),
    ],
)
def test_what_may_be_meant_gets_a_warning(formula, column, value, message):
    with pytest.warns(ebf.EBFormulaWarning, match=message):
        ebf.eb(formula, put(DATA, column, value))


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.dt.to_period("Y")])
def test_dates_as_times_and_as_groups(form):
    dated = DATA.assign(year=form(pd.to_datetime(DATA.year.astype(str))))
    with pytest.raises(ebf.InputError, match=r"'year' holds dates.*\.dt\.year"):
        fit("z ~ ar1(year|area) | se", dated)
    assert_allclose(fit("z ~ ar1(year.dt.year|area) | se", dated), fit("z ~ ar1(year|area) | se"))
    assert_allclose(fit("z ~ (1|year) | se", dated), fit("z ~ (1|year) | se"))


@pytest.mark.parametrize("kind", DTYPES)
def test_a_group_is_found_in_new_rows_of_another_dtype(kind):
    other = DATA.assign(state=DTYPES[kind](DATA.state))
    for old, new in [(DATA, other), (other, DATA)]:
        results = ebf.eb("z ~ (1|state) | se", old).fit("reml")
        assert results.predict(old[["state"]]).nunique() == 4
        assert results.predict(new[["state"]]).equals(results.predict(old[["state"]]))


BACKWARDS = pd.DataFrame(RING).rename(columns=str).iloc[::-1, ::-1]
IDS = LONG_ID + np.arange(AREAS)
MAPS = {
    "polars matrix": (np.arange(AREAS), pl.DataFrame(RING)),
    "polars header": (NAMES, pl.from_pandas(SQUARE.iloc[::-1, ::-1])),
    "polars header of numbers": (np.arange(AREAS), pl.from_pandas(BACKWARDS)),
    "polars first column": (NAMES, pl.from_pandas(SQUARE.iloc[::-1].reset_index())),
    "pandas first column": (NAMES, SQUARE.iloc[::-1].reset_index()),
    "arrow with its index": (NAMES, pa.table(SQUARE.iloc[::-1])),
    "nullable": (NAMES, SQUARE.convert_dtypes()),
    "text": (NAMES, SQUARE.astype(str)),
    "padded header": (np.arange(AREAS), pd.DataFrame(RING).rename(columns="{:02}".format)),
    "long ids": (IDS, pd.DataFrame(RING, IDS, IDS.astype(str)).iloc[::-1]),
    "long pairs": (IDS, pl.from_pandas(PAIRS + LONG_ID)),
    "pairs of two dtypes": (np.arange(AREAS), PAIRS.astype({"a": float, "b": str})),
    "pairs twice": (np.arange(AREAS), pd.concat([PAIRS, PAIRS])),
    "pairs in a dict": (np.arange(AREAS), PAIRS.to_dict("list")),
    "json": (np.arange(AREAS), {str(k): list(np.flatnonzero(x)) for k, x in enumerate(RING)}),
}


@pytest.mark.parametrize("kind", MAPS)
def test_untidy_forms_of_w(kind):
    (labels, W), formula = MAPS[kind], "z ~ x + car(area, W) | se"
    assert_allclose(fit(formula, DATA.assign(area=labels[DATA.area]), W), fit(formula), atol=1e-6)


@pytest.mark.parametrize(
    ("W", "message"),
    [
        (put(PAIRS, "b", np.nan), "'b' is missing in row 5.*island"),
        (pd.concat([PAIRS.assign(w=1), PAIRS[:1].assign(w=2)]), r"two weights.*\(0, 1\)"),
        (put(pd.DataFrame(RING).rename(columns=str), "2", "x"), "'2' must hold numbers.*row 5"),
        (pd.DataFrame(RING, *[[0, *range(AREAS - 1)]] * 2), "missing or repeated: 0"),
        ([[1, 2], [0]], "unequal lengths"),
    ],
)
def test_a_bad_w(W, message):
    with pytest.raises(ebf.InputError, match=message):
        fit("z ~ car(area, W) | se", W=W)


@pytest.mark.parametrize("W", [put(PAIRS, "b", 9999), put(PAIRS.assign(w=1), "w", 9999)])
def test_a_code_in_w(W):
    with pytest.warns(ebf.EBFormulaWarning, match="'W' is 9999"):
        ebf.eb("z ~ car(area, W) | se", DATA)


def test_a_misspelled_area_is_not_an_island_in_silence():
    W, named = pd.DataFrame(NAMES[PAIRS]), DATA.assign(area=NAMES[DATA.area])
    with pytest.warns(ebf.EBFormulaWarning, match="'Area 1'.*island.*'area 1'"):
        ebf.eb("z ~ car(area, W) | se", put(named, "area", "Area 1"))
    assert fit("z ~ car(area, W) | se", put(named, "area", "area 13"), W).notna().all(axis=None)


COVARIANCES = {
    "polars matrix": pl.DataFrame(COVARIANCE),
    "polars header": pl.from_pandas(LABELLED.iloc[::-1, ::-1]),
    "polars first column": pl.from_pandas(LABELLED.iloc[::-1].reset_index()),
    "arrow with its index": pa.table(LABELLED.iloc[::-1]),
    "dict": LABELLED.iloc[::-1].to_dict(),
    "nullable": LABELLED.convert_dtypes(),
    "decimal": LABELLED.map(Decimal),
}


@pytest.mark.parametrize("kind", COVARIANCES)
def test_untidy_forms_of_v(kind):
    assert_allclose(fit("z ~ x | cov(V)", V=COVARIANCES[kind]), fit("z ~ x | cov(V)"))


def test_codes_and_holes_in_v():
    V = LABELLED.copy()
    V.iloc[1, 2] = V.iloc[2, 1] = -999
    with pytest.raises(ebf.InputError, match="beyond ±1 in rows 'k1', 'k2'"):
        fit("z ~ x | cov(V)", V=V)
    for value, message in [(9999, "is 9999 in row 'k1'"), (np.nan, "missing in row 'k1'")]:
        V = LABELLED.copy()
        V.iloc[1, 1] = value
        with pytest.warns(ebf.EBFormulaWarning, match=message):
            ebf.eb("z ~ x | cov(V)", DATA)


def test_a_header_that_is_half_the_index_is_not_taken_by_position():
    with pytest.raises(ebf.InputError, match="V lacks the index label in row 'k3'"):
        fit("z ~ x | cov(V)", V=pl.from_pandas(LABELLED).rename({"k3": "K3"}))


def direct(data, by="state", **options):
    return ebf.direct_estimates(
        "z ~ x", data, by, weights="n", cluster="area", return_cov=True, **options
    )[0]


@pytest.mark.filterwarnings("ignore:.*degrees of freedom in all")
def test_microdata_of_any_dtype_or_table():
    expected = direct(DATA)
    for convert in DTYPES.values():
        data = DATA.assign(**{name: convert(DATA[name]) for name in ["state", "area", "n"]})
        assert_allclose(direct(data), expected)
    long = DATA.assign(state=DATA.state + LONG_ID, area=DATA.area + LONG_ID)
    for convert in TABLES.values():
        assert_allclose(direct(convert(long)), expected)
    assert direct(DATA, pl.Series(long.state)).index.tolist() == sorted(set(long.state))


@pytest.mark.parametrize("column", ["z", "x", "n"])
def test_a_code_in_microdata(column):
    with pytest.raises(ebf.InputError, match=f"'{column}' is 999999999 in row 'k5'"):
        direct(put(DATA, column, 999999999))


def test_a_code_among_units_or_means():
    with pytest.warns(ebf.EBFormulaWarning, match="'state' is -999 in row 'k5'"):
        ebf.direct_estimates("z ~ 1", put(DATA, "state", -999), "state")
    with pytest.raises(ebf.InputError, match="'means: x' is -666666666 in row 2"):
        direct(DATA, means={"state": range(4), "x": [0, 0.1, -666666666, 0.2]})


def test_shares_as_get_dummies_names_them_for_floats():
    def estimates(data):
        means = pd.get_dummies(data[["area", "year"]], columns=["year"]).groupby("area").mean()
        return ebf.direct_estimates("z ~ C(year)", data, "area", means=means)

    assert_allclose(estimates(DATA.astype({"year": float})), estimates(DATA))


def test_too_many_columns_in_microdata():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 502))).add_prefix("x")
    with pytest.raises(ebf.InputError, match="limit of 500") as caught:
        ebf.direct_estimates("x0 ~ .", data, np.arange(1200) % 3)
    assert "reml" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize("column", ["z", "x"])
def test_a_code_behind_a_regression(column):
    data = put(DATA, column, -666666666).reset_index(drop=True)
    for results, term in [
        (smf.ols("z ~ C(area) + x", data).fit(), "C(area)"),
        (pyfixest.feols("z ~ x | area", data, vcov="iid"), "area"),
    ]:
        with pytest.raises(ebf.InputError, match=f"'{column}' is -666666666 in row 5"):
            ebf.effects_frame(results, term)


def test_a_share_that_leaves_its_range_by_rounding():
    shares = {"share": [1 + 2e-16, -1e-17, 0.5, 0.3, 0.6], "n": [4.5, 3, 10, 8, 9]}
    table = ebf.eb("share ~ 1 | neff(n)", shares).fit().summary_frame()
    assert table.direct[:2].tolist() == [1, 0]

"""Data as other programs leave it: Stata's labels, long ids, Arrow's extras, lone rows."""

import copy
import io
import pickle
import sys
from decimal import Decimal
from types import ModuleType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formulaic.transforms import hashed as their_hashed
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from statsmodels.iolib.summary2 import summary_col, summary_params

import ebformula as ebf


def estimates(formula, data, **options):
    return ebf.eb(formula, data, **options).fit("reml").fittedvalues


def through_stata(data, labels=None, **options):
    file = io.BytesIO()
    data.to_stata(file, write_index=False, value_labels=labels)
    file.seek(0)
    return pd.read_stata(file, **options)


@pytest.mark.parametrize("zero_se", ["exact", "missing"])
def test_a_standard_error_of_rounding_is_zero(data, zero_se):
    tiny, zero = (data.assign(se=data.se.mask(data.index == 4, x)) for x in (1e-16, 0))
    assert estimates("z ~ x | se", tiny, zero_se=zero_se).equals(
        estimates("z ~ x | se", zero, zero_se=zero_se)
    )


def test_smoothing_passes_over_a_standard_error_of_rounding():
    n = np.array([2, 4, 9, 16, 25, 36, 49, 64])
    assert_allclose(ebf.smooth_se("se ~ log(n)", {"n": n, "se": [1e-16, *n[1:] ** -0.5]}), n**-0.5)


BOTH_READINGS = r'zero_se="exact".*estimated\(se, n\)'


@pytest.mark.parametrize(
    "build", [lambda d: ebf.eb("z ~ 1 | se", d), lambda d: ebf.EBModel(d.z, se=d.se)]
)
def test_an_estimate_without_a_standard_error(build):
    data = pd.DataFrame({"z": [10, 12, 9, 11, 30], "se": [1, 1, 1, 1, np.nan]})
    message = f"'se' is missing in row 4.*{BOTH_READINGS}"
    with pytest.warns(ebf.EBFormulaWarning, match=message) as caught:
        results = build(data).fit()
    assert len(caught) == 1
    assert results.fittedvalues[4] == pytest.approx(data.z[:4].mean())
    with pytest.warns(ebf.EBFormulaWarning, match=message):
        results.predict(data)
    for code in (-1, -555555555):
        with pytest.raises(ebf.InputError, match=f"row 4.*{BOTH_READINGS}"):
            build(data.fillna(code))


@pytest.mark.parametrize("labelled", [2, 45])
def test_a_number_with_one_labelled_value(data, labelled):
    data["age"] = np.where(data.index < labelled, 99, data.n % 70).astype("int16")
    read = through_stata(data, {"age": {99: "refused"}})
    with pytest.raises(ebf.InputError, match=r"'refused' in rows 0, 1.*C\(age\).*to_numeric"):
        ebf.eb("z ~ age | se", read)
    assert_allclose(estimates("z ~ C(age) | se", read), estimates("z ~ C(age) | se", data))
    assert_allclose(
        estimates("z ~ (1|age) | se", read),
        estimates("z ~ (1|age) | se", data.replace({"age": {99: 70}})),
        atol=1e-6,
    )


@pytest.mark.parametrize("column", ["z", "x"])
def test_statas_missing_values(data, column):
    data.loc[4, column] = np.nan
    with pytest.raises(ebf.InputError, match=r"Stata's missing.*row 4.*convert_missing=False"):
        ebf.eb("z ~ x | se", through_stata(data, convert_missing=True))


TABLES = {
    "dict": dict,
    "dict of polars": lambda d: {name: pl.Series(x) for name, x in d.items()},
    "dict of arrow": lambda d: {name: pa.array(x) for name, x in d.items()},
    "polars": pl.DataFrame,
    "polars Int128": lambda d: pl.DataFrame(d).cast({"id": pl.Int128}),
    "pyarrow": pa.table,
    "object": lambda d: pd.DataFrame(d, dtype=object),
    "nullable": lambda d: pd.DataFrame(d | {"id": pd.array(d["id"], "Int64")}),
    "decimal": lambda d: d | {"id": [x and Decimal(x) for x in d["id"]]},
}


@pytest.mark.filterwarnings("ignore:The covariates")
@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("term", ["C(id)", "(1|id)"])
@pytest.mark.parametrize("start", [2**53, -(2**62)])
def test_long_ids_with_a_null_stay_apart(data, kind, term, start):
    ids = [None, *(start + k % 4 for k in range(1, 60))]
    data = data.assign(id=(data.index % 4).where(data.index > 0), z=data.z + data.index % 4 * 2)
    table = TABLES[kind](data.to_dict("list") | {"id": ids})
    results = ebf.eb(f"z ~ {term} | se", table).fit("reml")
    assert_allclose(results.fittedvalues, estimates(f"z ~ {term} | se", data))
    new = results.predict({"id": [start + 1, start + 3]})
    assert_allclose(new, ebf.eb(f"z ~ {term} | se", data).fit("reml").predict({"id": [1, 3]}))


@pytest.mark.parametrize("term", ["C(id)", "(1|id)"])
def test_ids_that_pandas_has_already_rounded(data, term):
    with pytest.warns(ebf.EBFormulaWarning, match="floats beyond 2⁵³.*Int64"):
        ebf.eb(f"z ~ {term} | se", data.assign(id=2.0**60 + np.arange(60) * 20))


def test_long_ids_are_not_a_quantity(data):
    with pytest.raises(ebf.InputError, match=r"beyond 2⁵³.*C\(id\).*astype"):
        ebf.eb("z ~ id | se", data.assign(id=2**60 + data.index % 3))


@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.to_pandas(types_mapper=pd.ArrowDtype)])
def test_an_ordered_arrow_dictionary_keeps_its_order(data, form):
    data["g"] = pd.Categorical(data.g, ["c", "a", "b"], ordered=True)
    found = ebf.eb("z ~ g | se", form(pa.Table.from_pandas(data))).fit().params
    pd.testing.assert_series_equal(found, ebf.eb("z ~ g | se", data).fit().params)


@pytest.mark.parametrize("name", [None, "county"])
def test_an_index_stored_by_arrow_is_the_index(data, name):
    data = data.sample(frac=1, random_state=0).rename_axis(name)
    found = estimates("z ~ . | se", pa.Table.from_pandas(data))
    pd.testing.assert_series_equal(found, estimates("z ~ . | se", data))


def test_an_index_stored_by_arrow_is_no_covariate_in_polars(data):
    data = data.sample(frac=1, random_state=0)
    found = estimates("z ~ . | se", pl.from_arrow(pa.Table.from_pandas(data)))
    assert_allclose(found, estimates("z ~ . | se", data))


def test_polars_int128_is_a_number(data):
    wide = pl.from_pandas(data).cast({"n": pl.Int128})
    assert_allclose(estimates("z ~ n | se", wide), estimates("z ~ n | se", data))


@pytest.mark.parametrize(
    "error", ["sqrt(a^2 - b^2 + k)", "sqrt((a - b)/(1 + k))", "log(k - b + 2*a)"]
)
def test_a_zero_does_not_excuse_an_undefined_value(data, error):
    data = data.assign(a=2 * data.se, b=0.3, k=1.0)
    data.loc[4, ["a", "k"]] = 0.1, 0
    with pytest.raises(ebf.InputError, match="is undefined in row 4"):
        ebf.eb(f"z ~ x | {error}", data)


@pytest.mark.parametrize(
    "error", ["sqrt(hits/n * (1 - hits/n)/n)", "1/sqrt(n - 3)", "hits * n^-1.5"]
)
def test_an_empty_sample_is_not_sampled(data, error):
    data["hits"] = (data.n * data.x / 6).round()
    data.loc[4, ["hits", "n"]] = 0
    results = ebf.eb(f"10*hits/n ~ 1 | known({error})", data).fit()
    assert results.status[results.status != "shrunk"].to_dict() == {4: "not sampled"}


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("exp10(w)", lambda d: 10**d.w),
        ("I(scale(x) + scale(x)^2)", lambda d: (s := (d.x - d.x.mean()) / d.x.std()) + s**2),
        ("I(center(x) * center(x))", lambda d: (d.x - d.x.mean()) ** 2),
        ("x.map(lambda v: log(v))", lambda d: np.log(d.x)),
        ("I(sum(sqrt(x + k) for k in (1, 2)))", lambda d: (d.x + 1) ** 0.5 + (d.x + 2) ** 0.5),
        ("hashed(n, levels=5)", lambda d: pd.Categorical(np.asarray(their_hashed(d.n, 5)))),
    ],
)
def test_terms_have_their_meaning_in_fitted_and_new_rows(data, term, value):
    results = ebf.eb(f"z ~ {term} | se", data).fit("reml")
    expected = estimates("z ~ v | se", data.assign(v=value(data)))
    assert_allclose(results.fittedvalues, expected)
    assert_allclose(pickle.loads(pickle.dumps(results)).predict(data[5:8]), expected[5:8])


def test_a_transform_in_a_loop_is_right_in_the_fit_and_refused_in_new_rows(data):
    results = ebf.eb("z ~ I(sum(scale(v) for v in (x, w))) | se", data).fit("reml")
    assert_allclose(results.fittedvalues, estimates("z ~ I(scale(x) + scale(w)) | se", data))
    with pytest.raises(ebf.InputError, match="inside a lambda, a loop"):
        results.predict(data[:3])


def test_formulaics_own_factor_is_refused(data):
    with pytest.raises(ebf.InputError, match="formulaic's own factors"):
        ebf.eb("z ~ their_hashed(g, 5) | se", data)


def test_one_row_as_a_series(data):
    data = data.rename(lambda k: f"k{k}").assign(k=np.arange(60) % 4)
    for model, rows in [
        (ebf.eb("z ~ x + g + C(k) | se", data), data),
        (ebf.eb("z ~ x + C(k) | se", data), data.drop(columns="g")),
        (ebf.EBModel(data.z, data[["x", "w"]], se=data.se), data),
        (ebf.EBModel(data.z, se=data.se), data),
    ]:
        results = model.fit()
        pd.testing.assert_series_equal(results.predict(rows.iloc[7]), results.fittedvalues[7:8])
    column = ebf.EBModel(data.z, data.x, se=data.se).fit()
    assert_allclose(column.predict(data.x), column.prior_mean)


@pytest.mark.filterwarnings("ignore:Dropped")
def test_summary_col_with_an_aliased_column(data):
    results = ebf.eb("z ~ cr(x, df=4) + w | se", data).fit()
    table = summary_col([results, ebf.eb("z ~ w | se", data).fit()]).tables[0]
    assert table.loc["w"].iloc[0] == f"{results.params['w']:.4f}"


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("method", ["reml", "sure2"])
def test_statsmodels_labels_aliased_large_factors_as_the_method_does(method):
    data = ebf.datasets.simulate_xkb(1, 1200).assign(g=np.arange(1200) % 120)
    data = data.assign(h=data.g // 2 % 60, v=np.sin(data.g), k=np.arange(1200) // 20)
    results = ebf.eb("z ~ v + C(k) + C(h) + C((g + 5) % 120) | se", data).fit(method)
    assert summary_params(results).index.equals(results.params.index)


def test_compare_takes_the_methods_that_apply(data):
    assert set(ebf.eb("z ~ x | se", data, scale="~ w").compare(reps=4).index) >= {"reml", "direct"}


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_pickle_holds_only_the_columns_that_are_used(data, form):
    results = ebf.eb("z ~ x + g | se", form(data.assign(patient="Confidential"))).fit()
    stored = pickle.dumps(results)
    assert not any(x in stored for x in (b"Confidential", b"patient", data.w[4].tobytes()))
    expected = results.benchmark(3, weights="n").fittedvalues
    assert copy.deepcopy(results).benchmark(3, weights="n").fittedvalues.equals(expected)
    loaded = pickle.loads(pickle.dumps(pickle.loads(stored)))
    assert loaded.benchmark(3, weights=data.n).fittedvalues.equals(expected)
    assert loaded.aggregate("g", reps=4).equals(results.aggregate("g", reps=4))
    with pytest.raises(ebf.InputError, match=r"no column 'n'.*pickle.*pass the values"):
        loaded.benchmark(3, weights="n")


def test_an_imported_function_is_kept_by_its_name(data, monkeypatch):
    module = ModuleType("helpers")
    exec("power = 2\ndef bend(x): return x**power", module.__dict__)
    monkeypatch.setitem(sys.modules, "helpers", module)
    results = ebf.eb("z ~ module.bend(x) | se", data).fit()
    module.power = 1
    assert_allclose(results.predict(data[["x"]] ** 2), results.prior_mean)


@pytest.mark.parametrize("n", [200, 3000])
def test_tied_variances_in_another_order(n):
    data = ebf.datasets.simulate_xkb(1, n, covariates=1)
    data = data.assign(se=data.se.round(1), z=data.z.round().mask(data.index % 10 == 0))
    shuffled = data.sample(frac=1, random_state=0)
    for method in ("monm", ebf.CrossFit(Ridge())):
        first, second = (
            ebf.eb("z ~ x1 | se", x).fit(method).summary_frame() for x in (data, shuffled)
        )
        pd.testing.assert_frame_equal(first, second.sort_index(), rtol=1e-7)


def test_batters_have_distinct_names(published):
    players, raw = ebf.datasets.fetch_batting(), published("Brown_batting_data.txt")
    assert players.index.is_unique
    names = raw["First Name"] + " " + raw["Last Name"]
    assert players.index.str.removesuffix(" (2)").isin(names).all()

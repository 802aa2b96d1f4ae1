"""Untidy data gives the clean frame's answer, or an error that names the column and the rows."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ebformula as ebf
from ebformula.formula import design

NUMBERS = ["prior_mean", "gamma", "estimate", "mse", "ci_lower", "ci_upper"]


def table(data, formula="z ~ x + g | se", method="reml", **options):
    return ebf.eb(formula, data, **options).fit(method).summary_frame()


def assert_same(found, expected, rtol=1e-9):
    assert_allclose(found[NUMBERS], expected[NUMBERS], rtol=rtol)
    assert found.status.tolist() == expected.status.tolist()


def put(data, column, rows, value):
    changed = data.astype({column: object if isinstance(value, str) else data[column].dtype})
    changed.loc[rows, column] = value
    return changed


@pytest.mark.filterwarnings("ignore:'z' is given but 'se' is missing")
@pytest.mark.parametrize(("column", "value"), [("z", np.nan), ("se", np.nan), ("se", np.inf)])
def test_a_unit_that_was_not_sampled_gets_the_prior_mean(data, column, value):
    frame = table(put(data, column, 4, value), "z ~ x | se")
    rest = ebf.eb("z ~ x | se", data.drop(4)).fit()
    assert_same(frame.drop(4), rest.summary_frame())
    x = np.array([1, data.x[4]])
    assert frame.status[4] == "not sampled"
    assert frame.estimate[4] == pytest.approx(x @ rest.params)
    assert frame.mse[4] == pytest.approx(rest.prior_variance + x @ rest.cov_params() @ x)


@pytest.mark.parametrize("term", ["x", "scale(x)", "I(x > 3)", "bs(x, df=5)"])
def test_a_missing_covariate_keeps_the_direct_estimate(data, term):
    holed = put(put(data, "x", [4, 9], np.nan), "z", 9, np.nan)
    with pytest.warns(ebf.EBFormulaWarning, match="'x' are missing in rows 4, 9") as caught:
        frame = table(holed, f"z ~ {term} | se")
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert_same(frame.drop([4, 9]), table(data.drop([4, 9]), f"z ~ {term} | se"))
    assert frame.loc[4, ["estimate", "mse", "gamma"]].tolist() == [data.z[4], data.se[4] ** 2, 1]
    assert frame.status[[4, 9]].tolist() == ["no covariates"] * 2
    assert np.isnan(frame.estimate[9])


def test_a_formula_that_uses_se_has_no_covariates_for_unsampled_rows(data):
    with pytest.warns(ebf.EBFormulaWarning, match="no covariates"):
        frame = table(put(data, "se", 4, np.inf), "z ~ bs(log(se)) | se")
    assert frame.status[4] == "no covariates"
    assert_same(frame.drop(4), table(data.drop(4), "z ~ bs(log(se)) | se"))


def test_a_zero_standard_error(data):
    zero = put(data, "se", 4, 0.0)
    with pytest.raises(ebf.InputError, match=r"'se' is zero in row 4.*\"exact\".*\"missing\""):
        table(zero)
    assert_same(table(zero, zero_se="missing"), table(put(data, "z", 4, np.nan)))
    exact = table(zero, zero_se="exact").loc[4]
    assert exact[["estimate", "ci_lower", "ci_upper"]].tolist() == [data.z[4]] * 3
    assert exact[["mse", "gamma", "status"]].tolist() == [0, 1, "exact"]


def test_standard_errors_that_are_far_too_large(data):
    with pytest.warns(ebf.EBFormulaWarning, match="far too large.*percent.*group code"):
        ebf.eb("z ~ x | n", data)
    assert ebf.eb("100*z ~ x | n", data).fit().nobs == 60


def test_pandas_arguments_must_share_an_index(data):
    other, model = data[::-1], ebf.eb("z ~ x | se", data)
    for attempt in [
        lambda: ebf.EBModel(data.z, se=other.se),
        lambda: ebf.EBModel(data.z, other[["x"]], se=data.se),
        lambda: ebf.eb("z ~ 1 | se", {"z": data.z, "se": other.se}),
        lambda: model.fit().benchmark(3, other.n),
        lambda: model.fit().aggregate(other.g),
        lambda: model.fit(ebf.CrossFit(folds=other.g)),
        lambda: model.fit(ebf.CrossFit(groups=other.g)),
    ]:
        with pytest.raises(ebf.InputError, match="different indexes"):
            attempt()


@pytest.mark.parametrize(
    ("column", "value", "term", "message"),
    [
        ("se", -1.0, "x", "'se' is negative in row 'k4'"),
        ("z", np.inf, "x", "'z' is infinite in row 'k4'"),
        ("x", np.inf, "x", "'x' is infinite or undefined in row 'k4'"),
        ("x", np.inf, "scale(x)", "'x' is infinite or undefined in row 'k4'"),
        ("x", 0.0, "log(x)", r"'log\(x\)' is infinite or undefined in row 'k4'"),
        ("x", -1.0, "bs(log(x))", "infinite or undefined in row 'k4'"),
        ("z", "?", "x", r"'z' must hold numbers, but has '\?' in row 'k4'"),
        ("se", "1,5", "x", "'se' must hold numbers, but has '1,5' in row 'k4'"),
        ("x", "n/a", "x", r"'x' must hold numbers, but has 'n/a' in row 'k4'.*C\(x\)"),
        ("se", 1e20, "x", "orders of magnitude.*row 'k4'"),
    ],
)
def test_bad_values_are_named(data, column, value, term, message):
    with pytest.raises(ebf.InputError, match=message):
        table(put(data, column, 4, value).rename(lambda k: f"k{k}"), f"z ~ {term} | se")


@pytest.mark.filterwarnings("ignore:The covariates")
@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["a", "b"] * 30),
        pd.Index(range(60, 0, -1)),
        pd.MultiIndex.from_product([[1, 1, 2], range(20)]),
    ],
)
def test_any_index_is_kept(data, index):
    holed = put(put(data, "x", 4, np.nan), "z", 7, np.nan)
    frame = table(holed.set_axis(index))
    assert frame.index.equals(index)
    assert_same(frame, table(holed))


CONVERSIONS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "float32": lambda d: d.astype({"z": "float32", "x": "float32"}),
    "decimal": lambda d: d.assign(x=d.x.map(Decimal), z=d.z.map(Decimal)),
    "object": lambda d: d.astype(object),
    "numbers as text": lambda d: d.assign(z=d.z.map(" {}".format), se=d.se.map(repr)),
    "string": lambda d: d.astype({"g": "string"}),
    "padded text": lambda d: d.assign(g=d.g.where(d.index % 2 == 0, d.g + " ")),
    "unused level": lambda d: d.assign(g=pd.Categorical(d.g, ["0", "a", "b", "c"])),
    "polars": lambda d: pl.from_pandas(d, nan_to_null=False),
    "polars categories": lambda d: pl.from_pandas(d).cast({"g": pl.Enum(["a", "b", "c", "d"])}),
    "pyarrow": pa.Table.from_pandas,
    "pyarrow dictionary": lambda d: pa.Table.from_pandas(d.astype({"g": "category"})),
    "dict": lambda d: d.to_dict("list"),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_dtypes_and_libraries(data, kind):
    clean = put(
        data.assign(z=(data.z * 64).round() / 64, x=(data.x * 64).round() / 64), "z", 7, np.nan
    )
    assert_same(table(CONVERSIONS[kind](clean)), table(clean))


def test_a_covariate_of_numbers_as_text_is_ambiguous(data):
    coded = data.assign(code=["06", "36", "48"] * 20)
    with pytest.raises(ebf.InputError, match=r"numbers as text.*C\(code\).*to_numeric"):
        table(coded, "z ~ code | se")
    assert_same(table(coded, "z ~ C(code) | se"), table(data, "z ~ g | se"))


@pytest.mark.parametrize("spelling", ["A", "a.", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_a_level_spelled_two_ways_is_pointed_out(data, spelling):
    with pytest.warns(ebf.EBFormulaWarning, match="'g' has levels that look like one"):
        table(put(data, "g", 0, spelling))


def test_accents_are_one_level_however_they_are_encoded(data):
    accented = put(data.replace({"g": {"c": "\u00e9"}}), "g", 2, "e\u0301")
    assert_same(table(accented), table(data))


def test_codes_too_long_for_a_float_stay_apart(data):
    coded = data.assign(code=2**60 + np.arange(60) % 3)
    assert_same(table(coded, "z ~ C(code) | se"), table(data, "z ~ g | se"))


def test_dates(data):
    dated = data.assign(day=pd.date_range("2020-01-01", periods=60, freq="YS"), year=np.arange(60))
    with pytest.raises(ebf.InputError, match="'day' holds dates"):
        table(dated, "z ~ day | se")
    assert_same(table(dated, "z ~ I(day.dt.year) | se"), table(dated, "z ~ year | se"))


@pytest.mark.parametrize(
    ("aliased", "plain", "named"),
    [
        ("x + I(2*x) + w", "x + w", r"'I\(2 \* x\)'"),
        ("x + bs(x)", "bs(x)", r"'bs\(x\)\[3\]'"),
        ("cr(x, df=4)", "0 + cr(x, df=4)", r"'cr\(x, df=4\)\[4\]'"),
        ("g * h", "C(cell)", r"'g\[T.c\]:h\[T.v\]'"),
    ],
)
def test_aliased_columns_are_dropped(data, aliased, plain, named):
    data["h"] = np.where((data.w > 0) & (data.g != "c"), "v", "u")
    data["cell"] = data.g + data.h
    with pytest.warns(ebf.EBFormulaWarning, match=f"Dropped {named}"):
        frame = table(data, f"z ~ {aliased} | se")
    assert_same(frame, table(data, f"z ~ {plain} | se"))


@pytest.mark.parametrize("method", ["reml", "sure2", "monm", "hb"])
def test_badly_scaled_data(data, method):
    data["t"] = np.arange(60) % 12
    expected = table(data, "z ~ bs(t) | se", method)
    assert_same(
        table(data.assign(t=data.t + 2010), "z ~ t + I(t^2) + I(t^3) | se", method), expected, 1e-4
    )
    far = table(data.assign(z=data.z + 1e9, t=data.t + 1e9), "z ~ bs(t) | se", method)
    assert_allclose(far.estimate - 1e9, expected.estimate, atol=1e-5)


def test_too_few_units(data):
    with pytest.raises(ebf.InputError, match="3 sampled units are too few for 3 coefficients"):
        table(data.head(3), "z ~ x + w | se")
    many = {"z": np.arange(200_000.0), "id": np.arange(200_000)}
    with pytest.raises(ebf.InputError, match=r"too few.*'C\(id\)'"):
        ebf.eb("z ~ C(id) | 1", many)
    with pytest.raises(ebf.InputError, match="limit of 5,000 columns"):
        ebf.eb("z ~ C(id // 10) | 1", many)
    with pytest.raises(ebf.InputError, match="nothing to fit"):
        table(data.head(0))


@pytest.mark.parametrize(
    "method", ["reml", "dl", "mm", "sure1", "sure2", "mon", "hb", "spike-slab"]
)
def test_a_sparse_factor_gives_the_dense_answer(method, monkeypatch):
    data = ebf.datasets.simulate_xkb(1, 600, covariates=1).assign(
        g=np.arange(600) % 60, h=np.arange(600) % 7
    )
    data.loc[5, "z"] = np.nan
    absorbed = ebf.eb("z ~ x1 + C(g) + C(h) | se", data)
    monkeypatch.setattr(design, "_SPARSE_FROM", 1000)
    dense = ebf.eb("z ~ x1 + C(g) + C(h) | se", data)
    assert [sparse.issparse(model._reader.sample.X) for model in (absorbed, dense)] == [True, False]
    ours, theirs = absorbed.fit(method), dense.fit(method)
    assert_allclose(ours.fittedvalues, theirs.fittedvalues, atol=1e-6)
    assert_allclose(ours.params, theirs.params, atol=1e-6)
    assert_allclose(ours.cov_params(), theirs.cov_params(), atol=1e-6)
    if method in ("reml", "dl", "hb"):
        assert_same(ours.summary_frame(), theirs.summary_frame(), 1e-6)


class TestNewRows:
    def test_fitted_rows_are_predicted_as_they_were_fitted(self, data):
        results = ebf.eb("z ~ bs(x, df=5) + center(w) + g | se", data).fit()
        assert_same(results.get_prediction(data[5:8]).summary_frame(), results.summary_frame()[5:8])
        assert_allclose(results.predict(data[["x", "w", "g"]][5:8]), results.prior_mean[5:8])

    def test_an_unseen_level(self, data):
        with pytest.raises(ebf.InputError, match=r"'g' has a level.*'d'.*row 0"):
            ebf.eb("z ~ g | se", data).fit().predict({"g": ["d", "a"]})
        with pytest.warns(ebf.EBFormulaWarning, match="'d'.*row 4"):
            frame = table(put(put(data, "g", 4, "d"), "z", 4, np.nan))
        assert np.isnan(frame.estimate[4])
        assert_same(frame.drop(4), table(data.drop(4)))

    def test_a_level_unseen_in_a_fold(self, data):
        frame = table(put(data, "g", 4, "d"), method="crossfit")
        assert frame.prior_mean[4] == pytest.approx(data.x[4], abs=1)

    def test_a_spline_is_held_at_its_boundary(self, data):
        results = ebf.eb("z ~ bs(x, df=5) + bs(w) | se", data).fit()
        with pytest.warns(ebf.EBFormulaWarning, match="row 0.*held at the boundary") as caught:
            found = results.predict({"x": [99, data.x.max()], "w": [-99, data.w.min()]})
        assert len(caught) == 1
        assert found[0] == pytest.approx(found[1])

    @pytest.mark.parametrize(
        "names", [{"se": "other"}, {"se": "SE"}, {"z": "Z"}, {"z": "z ", "se": "s"}]
    )
    def test_half_a_response_is_an_error(self, data, names):
        with pytest.raises(ebf.InputError, match="no column"):
            ebf.eb("z ~ x | se", data).fit().predict(data.rename(columns=names))

    def test_one_row_out_for_each_row_in(self, data):
        results = ebf.eb("z ~ C(k) | se", data.assign(k=np.arange(60) % 3)).fit()
        with pytest.warns(ebf.EBFormulaWarning, match="missing in row 'q'"):
            found = results.predict(pd.DataFrame({"k": [2.0, np.nan, 0.0]}, index=list("pqp")))
        assert_allclose(found, [results.prior_mean[2], np.nan, results.prior_mean[0]])
        assert found.index.tolist() == list("pqp")
        assert results.predict({"k": []}).empty

    def test_a_statistic_of_the_rows_is_refused(self, data):
        results = ebf.eb("z ~ I(x - x.mean()) | se", data).fit()
        with pytest.raises(ebf.InputError, match=r"center\(x\)"):
            results.predict(data.head())

    def test_arrays(self, data):
        X = np.c_[np.ones(60), data.x]
        results = ebf.EBModel(data.z, X, se=data.se).fit()
        assert_allclose(results.predict(X[:3]), results.prior_mean[:3])
        assert_allclose(
            results.predict(X[:3], z=data.z[:3], se=data.se[:3]), results.fittedvalues[:3]
        )
        with pytest.raises(ebf.InputError, match="both z and se"):
            results.predict(X[:3], z=data.z[:3])
        with pytest.raises(ebf.InputError, match="1 columns, but the fit had 2"):
            results.predict(X[:3, :1])
        plain = ebf.EBModel(data.z, se=data.se).fit()
        assert_allclose(plain.predict(data), plain.fittedvalues)

    def test_frames_given_as_arrays_are_matched_by_name(self, data):
        X = data[["x", "w"]].assign(one=1)
        results = ebf.EBModel(data.z, X, se=data.se, scale=X[["one", "w"]]).fit()
        new = {"X": X[["w", "one", "x"]], "scale": X[["w", "one"]], "z": data.z, "se": data.se}
        assert_allclose(results.predict(**new), results.fittedvalues)
        with pytest.raises(ebf.InputError, match="Unknown argument 'SE'"):
            results.predict(X, SE=0.5)

"""The forms of W and of labels, and what is refused."""

import dense
import numpy as np
import pandas as pd
import polars as pl
import pytest
from libpysal import graph, weights
from numpy.testing import assert_allclose
from scipy import sparse

import ebformula as ebf

DATA, MATRIX = dense.panel(0, side=4, years=8)
NAMES = np.array([f"area {k * 7 % len(MATRIX)}" for k in range(len(MATRIX))])
DATA["name"] = NAMES[DATA.area]
LISTS = {str(name): NAMES[row > 0].tolist() for name, row in zip(NAMES, MATRIX, strict=True)}
PAIRS = pd.DataFrame(NAMES[np.argwhere(MATRIX)], columns=["from", "to"])
FORMS = {
    "array": ("area", MATRIX),
    "sparse": ("area", sparse.coo_matrix(MATRIX)),
    "with a diagonal": ("area", MATRIX + np.eye(len(MATRIX))),
    "read from a file": ("area", pd.DataFrame(MATRIX).rename(columns=str)),
    "labelled": ("name", pd.DataFrame(MATRIX, NAMES, NAMES).iloc[::-1]),
    "dict": ("name", LISTS),
    "pairs": ("name", PAIRS),
    "pairs one way": ("name", PAIRS[PAIRS["from"] < PAIRS.to]),
    "pairs in polars": ("name", pl.from_pandas(PAIRS)),
    "libpysal weights": ("name", weights.W(LISTS, silence_warnings=True)),
    "libpysal graph": ("name", graph.Graph.from_dicts(LISTS)),
}


def fit(terms, data=DATA, W=MATRIX, method="reml", **options):
    return ebf.eb(f"z ~ x + {terms} | se", data, **options).fit(method)


@pytest.mark.parametrize("kind", ["sar", "car"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_w_gives_one_answer(kind, form):
    column, W = FORMS[form]
    expected = fit(f"{kind}(area, W)").fittedvalues
    assert_allclose(fit(f"{kind}({column}, W)", W=W).fittedvalues, expected, atol=1e-7)


@pytest.mark.parametrize("dtype", [float, "Int64", "category", object, "uint8"])
def test_labels_of_any_type_give_one_answer(dtype):
    terms = "car(area, W) + ar1(year|area) + (1|state)"
    data = DATA.astype({"area": dtype, "state": dtype}).set_axis(DATA.name)
    before = data.copy()
    assert_allclose(fit(terms, data).fittedvalues, fit(terms).fittedvalues, atol=1e-7)
    pd.testing.assert_frame_equal(data, before)


def test_a_row_without_a_label_is_kept():
    with pytest.warns(ebf.EBFormulaWarning, match="state"):
        res = fit("(1|state)", DATA.assign(state=DATA.state.where(DATA.index != 5)))
    assert res.fittedvalues[5] == DATA.z[5]
    assert_allclose(res.fittedvalues.drop(5), fit("(1|state)", DATA.drop(5)).fittedvalues)


@pytest.mark.parametrize(
    ("terms", "changes", "message"),
    [
        ("car(name, W)", {"W": LISTS, "data": DATA.replace("area 0", "x")}, r"not in W \('?x"),
        ("car(area, W)", {"W": MATRIX[:-1, :-1]}, "W has 18 rows"),
        ("car(area, W)", {"W": MATRIX[:-1]}, "square"),
        ("car(area, W)", {"data": DATA.assign(area=DATA.area + 1)}, "row numbers"),
        ("car(area, W)", {"W": -MATRIX}, "negative"),
        ("car(area, W)", {"W": 0 * MATRIX}, "no neighbours"),
        ("car(area, W)", {"W": PAIRS}, "no pair"),
        ("car(area, elsewhere)", {}, "Cannot find the neighbours"),
        ("car(area)", {}, "Cannot read"),
        ("ar1(year|area)", {"data": DATA.assign(year=DATA.year / 3)}, "whole number"),
        ("ar1(year|area)", {"data": DATA.assign(year=2000)}, "two times"),
        ("(1|state)", {"data": DATA.assign(state=1)}, "one group only"),
        ("(1|state) + (1|state)", {}, "twice"),
        ("x:(1|state)", {}, "Cannot read"),
        ("(x||state)", {}, "not correlated"),
        ("(1|state)", {"method": "monm"}, "monm cannot use shared terms.*reml"),
        ("(1|state)", {"scale": "~ x"}, "scale="),
    ],
)
def test_bad_input_names_its_cause(terms, changes, message):
    with pytest.raises(ebf.InputError, match=message):
        fit(terms, **changes)


def test_a_variance_of_zero_is_ordinary():
    data = DATA.assign(z=DATA.x + 0.1 * DATA.se * np.sin(np.arange(len(DATA))))
    res = fit("car(area, W) + (1|state)", data)
    assert (res.variance_components.estimate[["car(area)", "state", "A"]] == 0).all()
    plain = ebf.eb("z ~ x | se", data).fit("reml")
    assert_allclose(res.fittedvalues, plain.fittedvalues, atol=1e-7)
    assert res.summary_frame().mse.between(0, 2 * data.se**2).all()

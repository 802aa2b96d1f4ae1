"""Whatever the frame or the formula, the outcome is the clean answer or one of our errors."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ebformula as ebf

N = 24
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "z": RNG.integers(-40, 40, N) / 4,
        "se": RNG.integers(2, 9, N) / 4,
        "x": RNG.integers(1, 100, N).astype(float),
        "g": list("abc") * (N // 3),
    }
)
seeded = settings(
    derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)

NUMERIC = [
    lambda s: s,
    *(lambda s, t=t: s.astype(t) for t in ["float32", "Float64", "double[pyarrow]", object]),
    lambda s: s.map(lambda value: None if np.isnan(value) else Decimal(value)),
    lambda s: s.astype(pd.SparseDtype(float)),
]
TEXT = [lambda s, t=t: s.astype(t) for t in [object, "string", "category", "string[pyarrow]"]]
INDEXES = [
    pd.RangeIndex(N),
    pd.Index([0] * N),
    pd.Index([None, "a", 2.5] * (N // 3)),
    pd.date_range("2020", periods=N)[::-1],
    pd.MultiIndex.from_product([["a", "a"], range(N // 2)]),
]
holes = st.sets(st.integers(0, N - 1), max_size=4).map(sorted)
names = st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="`"), min_size=1, max_size=6
)


def outcome(formula, data):
    """The table, or None if the input is refused. Any other error or a failed refit is a fault."""
    with warnings.catch_warnings(action="ignore", category=ebf.EBFormulaWarning):
        warnings.filterwarnings("error", message=".*refits failed")
        try:
            results = ebf.eb(formula, data).fit()
        except ebf.InputError:
            return None
        str(results.summary())
        return results.summary_frame()


@seeded
@given(
    st.lists(st.sampled_from(NUMERIC), min_size=3, max_size=3),
    st.sampled_from(TEXT),
    st.sampled_from(INDEXES),
    st.lists(holes, min_size=4, max_size=4),
    st.lists(names, min_size=4, max_size=4, unique=True),
    st.sampled_from(["{x} + {g}", "bs({x}) + C({g})", "log({x}):{g}", "I({x}^2)"]),
)
def test_untidy_frames_give_the_clean_answer(numeric, text, index, missing, labels, terms):
    clean = CLEAN.copy()
    for column, rows in zip(clean, missing, strict=True):
        clean.loc[rows, column] = np.nan
    columns = [convert(clean[name]) for convert, name in zip([*numeric, text], clean, strict=True)]
    untidy = pd.concat(columns, axis=1).set_axis(labels, axis=1).set_axis(index)
    before, formula = untidy.copy(), "{z} ~ " + terms + " | {se}"
    expected = outcome(formula.format(**{name: name for name in clean}), clean)
    found = outcome(
        formula.format(**{k: f"`{v}`" for k, v in zip(clean, labels, strict=True)}), untidy
    )
    assert untidy.equals(before)
    assert found.index.equals(index)
    assert found.status.tolist() == expected.status.tolist()
    assert_allclose(found.iloc[:, :-1], expected.iloc[:, :-1], rtol=1e-9)


WORDS = [
    *[
        "z",
        "se",
        "x",
        "g",
        "y",
        "0",
        "1",
        "2",
        ".5",
        ".",
        "+",
        "-",
        "*",
        "/",
        ":",
        "**",
        "^",
        "~",
        "|",
        "(",
        ")",
        ",",
        "`",
        "'",
        "{",
        "}",
        "[",
        "]",
        "%",
        "==",
        ">",
        "np",
        "pi",
        "None",
        "True",
    ],
    *[
        "log(",
        "bs(",
        "ns(",
        "cr(",
        "C(",
        "I(",
        "poly(",
        "scale(",
        "offset(",
        "sqrt(",
        "trials(",
        "neff(",
        "lag(",
        "hashed(",
        "Q(",
    ],
    *["df=4", "df=0", "degree=0", "levels=3", "x.mean()", "'a'", "`x`", "x[0]", "\n", "\\"],
]
soup = st.lists(st.sampled_from(WORDS), min_size=1, max_size=6).map(" ".join)
atoms = st.sampled_from(
    ["x", "g", "se", "1", "0", "2", "'a'", "np", "log", "None", "[1, 2]", "-x", "df=4"]
)
functions = st.sampled_from([word for word in WORDS if word.endswith("(")])
nested = st.recursive(
    atoms,
    lambda inner: (
        st.builds("{}{})".format, functions, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from([*"+-*/:^,>", "=="]), inner)
    ),
    max_leaves=4,
)


formulas = st.one_of(
    soup,
    *(
        part.map(form.format)
        for part in (soup, nested)
        for form in ("z ~ {} | se", "z ~ x | {}", "{} ~ 1 | se")
    ),
)


def test_any_formula_gives_a_whole_table_or_our_error():
    fitted = set()

    @settings(seeded, max_examples=1500)
    @given(formulas)
    def attempt(formula):
        if (frame := outcome(formula, CLEAN)) is not None:
            fitted.add(formula)
            assert len(frame) == N
            shrunk = frame.loc[frame.status == "shrunk", ["estimate", "mse", "ci_upper"]]
            assert np.isfinite(shrunk).all(axis=None)

    attempt()
    assert len(fitted) >= 30


cells = st.sampled_from(
    [
        np.nan,
        np.inf,
        -1,
        0,
        1e300,
        1e-300,
        None,
        "",
        "?",
        "1,5",
        True,
        [1],
        pd.NaT,
        pd.Timestamp(0),
        1j,
        b"x",
    ]
)


@seeded
@given(
    st.lists(st.tuples(st.integers(0, N - 1), st.integers(0, 3), cells), max_size=3),
    st.booleans(),
    st.integers(0, N),
)
def test_any_cell_gives_a_whole_table_or_our_error(changes, infer, rows):
    values = CLEAN.to_numpy(dtype=object)
    for row, column, cell in changes:
        values[row, column] = cell
    data = pd.DataFrame(values[rows % 2 * rows :], columns=CLEAN.columns)
    frame = outcome("z ~ x + g | se", data.infer_objects() if infer else data)
    assert frame is None or len(frame) == len(data)
    holes_alone = all(cell is None or cell is np.nan for _, _, cell in changes)
    assert frame is not None or not holes_alone or len(data) < N

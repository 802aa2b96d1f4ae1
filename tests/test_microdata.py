"""direct_estimates, against R's survey, statsmodels, dense algebra and a known truth."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from pupils import classes, coverage, influence, movers, shrink
from scipy import sparse

import ebformula as ebf
from ebformula.prepare import independence

ESTIMATED = "estimate ~ 1 | estimated(se, n, df=df)"


@pytest.fixture
def pupils():
    return classes(teachers=30, rooms=3, size=(1, 6), room_sd=0.5)[0]


def test_plain_means_are_the_textbooks(pupils):
    frame = ebf.direct_estimates("score ~ 1", pupils, by="teacher")
    expected = pupils.groupby("teacher").score.agg(estimate="mean", se="sem", n="size")
    assert_frame_equal(frame, expected.assign(df=expected.n - 1).astype(float))


def test_equal_clusters_give_the_standard_error_of_their_means():
    data = classes(rooms=3, size=(4, 5), room_sd=1.0)[0]
    frame = ebf.direct_estimates("score ~ 1", data, by="teacher", cluster="room")
    rooms = data.groupby(["teacher", "room"]).score.mean()
    assert_allclose(frame.se, rooms.groupby("teacher").sem())
    assert_allclose(frame[["n", "df"]], [[3, 2]] * 12)


def test_weighted_means_agree_with_r_survey(published):
    """svyby(~api00 + api99, ~county, svydesign(~1, ~county, weights=~w), svymean), survey 4.1.1."""
    schools = published("api_schools.csv")
    schools["w"] = schools.level.map({"E": 3, "M": 1.5, "H": 1})
    three = schools[schools.county.isin(["Los Angeles", "Orange", "San Diego"])]
    formulas = ["api00 ~ 1", "api99 ~ 1"]
    frame, V = ebf.direct_estimates(formulas, three, "county", weights="w", return_cov=True)
    assert_allclose(frame.estimate[::2], [620.176599235, 722.414448669, 715.647874720])
    # Ours also removes the bias that unequal weights cause, which is of order 1/n.
    assert_allclose(frame.se[::2], [3.69308516888, 6.61003474242, 5.66981470648], rtol=5e-4)
    assert_allclose(np.diag(V, 1)[::2], [13.8442610736, 44.928926232, 33.4726098457], rtol=1e-3)
    assert not np.diag(V, 1)[1::2].any()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", [None, "room", "across"])
def test_large_units_agree_with_statsmodels(weights, cluster):
    data = classes(teachers=6, rooms=300, size=(1, 4), room_sd=0.5)[0]
    data["x"] += data.teacher
    data["across"], w = data.room % 300, data.w if weights else np.ones(len(data))
    frame, V = ebf.direct_estimates(
        "score ~ x + year", data, "teacher", weights=weights, cluster=cluster, return_cov=True
    )
    Z = pd.get_dummies(data[["x", "year"]], drop_first=True).astype(float)
    Z -= np.average(Z, axis=0, weights=w)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": data[cluster]}} if cluster else {}
    model = smf.wls("score ~ 0 + C(teacher) + x + year_b + year_c", data.assign(**Z), weights=w)
    peer = model.fit(**options or {"cov_type": "HC1"})
    assert_allclose(frame.estimate, peer.params[:6])
    assert_allclose(frame.se, peer.bse[:6], rtol=0.005)
    assert_allclose(V, peer.cov_params().iloc[:6, :6], atol=0.01 * V.max().max())


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("x + I(2*x) + year", ["x", "year"]),
        ("C(pupil) + x", ["pupil", "x"]),
        ("year:C(passed) + log(w)", ["both", "log_w"]),
        ("x*year", ["xa", "xb", "x", "year"]),
    ],
)
def test_estimates_are_the_dense_regressions(pupils, formula, columns):
    data = pupils.assign(pupil=(pupils.index % 67).astype(str), log_w=np.log(pupils.w))
    data["both"] = data.year + data.passed.astype(str)
    data["xa"], data["xb"] = data.x * (data.year == "a"), data.x * (data.year == "b")
    frame, _ = ebf.direct_estimates(
        f"score ~ {formula}", data, "teacher", weights="w", return_cov=True
    )
    assert_allclose(frame.estimate, influence(data, columns, data.w) @ data.score, atol=1e-10)


@pytest.mark.parametrize(
    ("covariates", "cluster"),
    [("x", None), ("pupil", None), ("x", "room"), ("pupil", "room"), ("x", "wave")],
)
def test_small_units_variances_are_unbiased(covariates, cluster):
    """Weights, covariates, a swept factor and clusters each use up what the residuals can say."""
    rng = np.random.default_rng(0)
    data = classes(teachers=40, rooms=3, size=(2, 6))[0]
    data["w"], data["wave"] = rng.lognormal(0, 0.6, len(data)), data.room % 7
    data["pupil"] = "p" + pd.Series(rng.permutation(len(data)) // 3).astype(str)
    data["x"] += data.teacher / 10
    groups = data[cluster or "room"].to_numpy()
    rows, sd = influence(data, [covariates], data.w), 0.8 * bool(cluster)
    truth = rows @ (np.eye(len(data)) + sd**2 * np.equal.outer(groups, groups)) @ rows.T
    own, pooled, draws = 0, 0, 30
    for _ in range(draws):
        data["score"] = rng.normal(rng.normal(0, sd, groups.max() + 1)[groups])
        frame, V = ebf.direct_estimates(
            f"score ~ {covariates}", data, "teacher", weights="w", cluster=cluster, return_cov=True
        )
        own, pooled = own + frame.se**2 / draws, pooled + V.to_numpy() / draws
    assert_allclose(np.mean(own / np.diag(truth)), 1, rtol=0.12)
    assert_allclose(np.mean(np.diag(pooled) / np.diag(truth)), 1, rtol=0.15)
    assert np.linalg.norm(pooled - truth) < 0.3 * np.linalg.norm(truth)


def test_the_columns_go_straight_into_estimated():
    data, truth = classes(teachers=400, size=(1, 8))
    frame = ebf.direct_estimates("score ~ x + year", data, by="teacher")
    assert frame.df[frame.n == 1].eq(0).all()
    assert_allclose(frame.se[frame.n == 1], 1, rtol=0.1)
    assert coverage(ebf.eb(ESTIMATED, frame).fit(), truth + 0.5 / 3).mean() > 0.92


@pytest.mark.parametrize("cluster", [None, "room"])
def test_stacked_outcomes_have_their_covariance_pooled(cluster):
    rng = np.random.default_rng(0)
    data = classes(teachers=1500, rooms=2, size=(1, 5))[0]
    noise, rooms = np.array([[1, 1.2], [1.2, 4]]), np.array([[1, -0.5], [-0.5, 1]]) * bool(cluster)
    data[["math", "read"]] = rng.multivariate_normal([0, 0], noise, len(data))
    data[["math", "read"]] += rng.multivariate_normal([0, 0], rooms, 3000)[data.room]
    data.loc[(data.index % 4 == 0) | (data.teacher == 1), "read"] = np.nan
    with pytest.warns(ebf.EBFormulaWarning, match="'read' leave out"):
        frame, V = ebf.direct_estimates(
            ["math ~ 1", "read ~ 1"], data, "teacher", cluster=cluster, return_cov=True
        )
    assert frame.columns.tolist() == ["teacher", "outcome", "estimate", "se", "n", "df"]
    assert frame.outcome[:4].tolist() == ["math", "read"] * 2
    assert_allclose(
        frame.estimate, data.groupby("teacher")[["math", "read"]].mean().to_numpy().ravel()
    )
    assert sparse.issparse(V)
    assert not V.diagonal(1)[1::2].any()
    assert V[[3]].nnz == frame.n[3] == 0
    counts = data.groupby(["teacher", "room"])[["math", "read"]].count()
    totals = counts.groupby("teacher").sum()
    shared = (counts.math * counts.read).groupby("teacher").sum() * rooms[0, 1]
    truth = (noise[0, 1] * totals.read + shared) / totals.prod(axis=1)
    assert_allclose(V.diagonal(1)[::2], truth.fillna(0), atol=0.12)
    assert np.all(V.diagonal(1)[::2] ** 2 <= 0.6 * V.diagonal()[::2] * V.diagonal()[1::2])


def test_stacked_outcomes_share_the_errors_of_their_slopes(pupils):
    pupils = pupils.assign(double=-2 * pupils.score, x=pupils.x + pupils.teacher)
    frame, V = ebf.direct_estimates(["score ~ x", "double ~ x"], pupils, "teacher", return_cov=True)
    _, one = ebf.direct_estimates("score ~ x", pupils, "teacher", return_cov=True)
    assert V.index.equals(frame.index)
    assert_allclose(V, np.kron(one, [[1, -2], [-2, 4]]), atol=1e-4)


def test_outcomes_with_correlated_errors_need_the_covariance():
    rng = np.random.default_rng(0)
    data, truth = classes(teachers=300, size=(5, 9))
    data["same"] = rng.normal(data.score - truth[data.teacher], 0.4) + truth[data.teacher] / 2
    data["apart"] = rng.normal(truth[data.teacher])
    with pytest.raises(ebf.InputError, match=r"outcome \+ \(0 \+ outcome\|teacher\) \| cov\(V\)"):
        ebf.direct_estimates(["score ~ 1", "same ~ 1"], data, by="teacher")
    assert len(ebf.direct_estimates(["score ~ 1", "apart ~ 1"], data, by="teacher")) == 600


@pytest.mark.parametrize("exact_up_to", [1000, 10])
def test_few_movers_need_the_covariance(exact_up_to, monkeypatch):
    monkeypatch.setattr(independence, "_EXACT_UP_TO", exact_up_to)
    data, truth = movers(size=40)
    with pytest.raises(ebf.InputError, match=r"return_cov=True.*estimate ~ 1 \| cov\(V\)"):
        ebf.direct_estimates("score ~ C(school)", data, by="teacher")
    frame, V = ebf.direct_estimates("score ~ C(school)", data, by="teacher", return_cov=True)
    assert np.sum((shrink(frame.estimate, V)[0] - truth) ** 2) < 0.6 * np.sum(truth**2)
    mixed = data.assign(school=np.random.default_rng(0).permutation(data.school))
    assert len(ebf.direct_estimates("score ~ C(school)", mixed, by="teacher")) == 100


def test_the_cost_of_the_diagonal_is_what_theory_says():
    """Pairs with a correlation of 0.8, and as much signal as noise: 1/2 against (9/14 + 1/6)/2."""
    V = sparse.kron(sparse.eye_array(10_000), [[1, 0.8], [0.8, 1]]).tocsr()
    rng, root = np.random.default_rng(0), np.linalg.cholesky([[2, 0.8], [0.8, 2]])
    z = (rng.normal(size=(10_000, 2)) @ root.T).ravel()
    cost = independence.cost_across_units(z, V.diagonal(), V.dot)
    assert cost == pytest.approx(1 / (9 / 14 + 1 / 6), rel=0.01)


@pytest.fixture
def means(pupils):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.dirichlet([9] * 3, 33), columns=["year_a", "year_b", "year_c"])
    return table.assign(x=rng.normal(0, 0.3, 33), teacher=rng.permutation(33))


def test_means_move_each_unit_to_its_population(pupils, means):
    frame, V = ebf.direct_estimates(
        "score ~ x + year", pupils, "teacher", means=means, return_cov=True
    )
    assert frame.index.tolist() == means.teacher.tolist()
    peer = smf.ols("score ~ 0 + C(teacher) + year + x", pupils).fit()
    population = means.set_index("teacher").sort_index()[["year_b", "year_c", "x"]]
    test = peer.t_test(np.c_[np.eye(30), population[:30]])
    assert_allclose(frame.estimate.sort_index()[:30], test.effect)
    assert_allclose(np.diag(V.loc[range(30), range(30)]), test.sd**2, rtol=0.3)
    level = pupils.teacher.map(dict(enumerate(peer.params[:30]))).mean()
    assert_allclose(frame.synthetic.sort_index(), level + population @ peer.params[30:].to_numpy())
    fitted = ebf.eb("estimate ~ offset(synthetic) | estimated(se, n, df=df)", frame).fit()
    assert fitted.summary_frame().status[[30, 31, 32]].eq("not sampled").all()
    for same in (means.drop(columns="year_a").set_index("teacher"), polars.from_pandas(means)):
        assert_frame_equal(
            ebf.direct_estimates("score ~ x + year", pupils, "teacher", means=same), frame
        )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: m[m.teacher != 4], "no row for 4 of 'teacher'"),
        (lambda m: pd.concat([m, m[m.teacher == 4]]), "repeats a unit in row 4"),
        (lambda m: m.drop(columns="teacher"), "as its index or among its columns"),
        (lambda m: m.drop(columns="x"), "no column 'x'"),
        (lambda m: m.drop(columns=["year_a", "year_b"]), "all but one of 'year_a', 'year_b'"),
        (lambda m: m.assign(x=m.x.where(m.teacher != 31)), "'x' is missing or infinite in row 31"),
        (lambda m: m.assign(year_a=100 * m.year_a), "do not add up to 1"),
    ],
)
def test_bad_means(pupils, means, spoil, message):
    with pytest.raises(ebf.InputError, match=message):
        ebf.direct_estimates("score ~ x + year", pupils, "teacher", means=spoil(means))


def test_totals_in_place_of_means_are_noticed(pupils, means):
    with pytest.warns(ebf.EBFormulaWarning, match="totals in place of means"):
        ebf.direct_estimates(
            "score ~ x", pupils, "teacher", means=means.assign(x=50), return_cov=True
        )


@pytest.mark.parametrize(
    "convert",
    [
        polars.from_pandas,
        pyarrow.Table.from_pandas,
        lambda data: data.to_dict("list"),
        lambda data: data.convert_dtypes().astype({"teacher": "category", "year": "category"}),
        lambda data: data.sample(frac=1, random_state=0).set_axis([0] * len(data)),
        lambda data: data.assign(x=1e8 * data.x + 1e12, w=data.w / 1e9),
    ],
)
def test_the_form_of_the_data_does_not_matter(pupils, convert):
    before, options = pupils.copy(), {"by": "teacher", "weights": "w", "cluster": "room"}
    expected = ebf.direct_estimates("score ~ x + year", pupils, **options)
    assert_frame_equal(
        ebf.direct_estimates("score ~ x + year", convert(pupils), **options), expected
    )
    assert_frame_equal(pupils, before)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_units_of_the_response_do_not_matter(pupils, scale):
    options = {"by": "teacher", "cluster": "room", "return_cov": True}
    frame, V = ebf.direct_estimates("score ~ x", pupils, **options)
    scaled, scaled_V = ebf.direct_estimates(
        "(score + 1e6) * k ~ x", pupils.assign(k=scale), **options
    )
    assert_allclose(scaled.se, scale * frame.se, rtol=1e-5)
    assert_allclose(scaled_V / scale**2, V, atol=1e-5)


def test_units_may_be_several_columns_or_an_array(pupils):
    frame = ebf.direct_estimates("score ~ 1", pupils, by=["teacher", "year"])
    expected = pupils.groupby(["teacher", "year"]).score.mean()
    pd.testing.assert_series_equal(frame.estimate, expected, check_names=False)
    frame = ebf.direct_estimates("score ~ 1", pupils, by=pupils.year.tolist())
    assert_allclose(frame.estimate, pupils.groupby("year").score.mean())


def test_labels_of_text_are_read_as_elsewhere(pupils):
    spaced = pupils.assign(year=pupils.year.where(pupils.index > 9, pupils.year + " "))
    assert ebf.direct_estimates("score ~ 1", spaced, "year").index.tolist() == list("abc")
    with pytest.raises(ebf.InputError, match="missing in row 0"):
        ebf.direct_estimates("score ~ 1", pupils, pupils.year.where(pupils.index > 0, ""))


def test_means_cannot_give_a_slope_to_what_is_constant_within_units(pupils):
    data = pupils.assign(tenure=pupils.teacher**0.5)
    means = data.groupby("teacher")[["tenure", "x"]].mean()
    with pytest.raises(ebf.InputError, match="collinear with 'tenure', so"):
        ebf.direct_estimates("score ~ tenure + x", data, "teacher", means=means)


def test_no_row_or_unit_vanishes_silently(pupils):
    spoiled = pupils.assign(
        x=pupils.x.where(pupils.teacher != 0), w=pupils.w * (pupils.teacher != 1)
    )
    with pytest.warns(ebf.EBFormulaWarning, match="missing values of 'x': rows 0, 1"):
        frame = ebf.direct_estimates("score ~ x", spoiled, "teacher", weights="w")
    assert frame.estimate[:2].isna().all()
    assert frame.n[:2].eq(0).all()
    rest = ebf.direct_estimates("score ~ x", pupils[pupils.teacher > 1], "teacher", weights="w")
    assert_frame_equal(frame[2:], rest)


@pytest.mark.parametrize("formula", ["score ~ 1", "score ~ year"])
def test_a_unit_with_no_spread_does_not_pass_for_exact(pupils, formula):
    pupils.loc[pupils.teacher == 0, "score"] = 0.1
    frame, V = ebf.direct_estimates(formula, pupils, "teacher", weights="w", return_cov=True)
    assert frame.se[0] == 0
    assert V.loc[0, 0] > 0.5 / frame.n[0]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("score ~ x | teacher", {}, "a bar too many.*absorbed"),
        ("score ~ (1|room)", {}, "Shared terms"),
        ("score ~ C(teacher)", {}, "drop 'teacher'"),
        ("score ~ score", {}, "also a covariate"),
        ("score ~ offset(x)", {}, "Subtract an offset"),
        ("score ~ x + tenure", {}, "collinear with 'tenure', so"),
        ("score ~ C(school)", {}, r"nested in 'school'.*\(1\|school\)"),
        ("score ~ C(room)", {}, "'room' is nested in 'teacher'"),
        ("score ~ C(island)", {}, r"no mover links \(outside the largest are 0, 1, 2\)"),
        ("score ~ log(passed)", {}, "infinite or undefined in rows"),
        ("1/passed ~ x", {}, "infinite in rows"),
        ("tenure ~ 1", {}, "does not vary"),
        ("score ~ 1", {"by": "techer"}, "Did you mean 'teacher'"),
        ("score ~ 1", {"by": "gap"}, "by='gap' is missing in row 3"),
        ("score ~ 1", {"by": "x"}, "No level of 'x' has more rows"),
        ("score ~ 1", {"weights": "x"}, "weights is missing, negative or infinite in rows"),
        ("score ~ 1", {"cluster": "school"}, "one cluster of 'school'"),
        (["score ~ 1", "score ~ x"], {}, "one formula for each outcome"),
        ([], {}, "one formula for each outcome"),
    ],
)
def test_bad_input(pupils, formula, options, message):
    teacher = pupils.teacher
    data = pupils.assign(tenure=teacher**0.5, school=teacher // 3, gap=teacher.drop(3))
    data["island"] = data.index % 2 + 2 * (teacher < 3)
    with pytest.raises(ebf.InputError, match=message):
        ebf.direct_estimates(formula, data, **{"by": "teacher"} | options)


def test_a_large_covariance_must_be_block_diagonal():
    data = classes(teachers=6000, size=(2, 4))[0]
    assert ebf.direct_estimates("score ~ 1", data, "teacher", return_cov=True)[1].nnz == 6000
    with pytest.raises(ebf.InputError, match="at most 5,000"):
        ebf.direct_estimates("score ~ x", data, "teacher", return_cov=True)

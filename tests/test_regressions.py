"""effects_frame, against statsmodels, pyfixest and simulations with a known truth."""

import numpy as np
import pandas as pd
import pyfixest
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pupils import classes, coverage, influence, movers, shrink

import ebformula as ebf

pytestmark = pytest.mark.filterwarnings("ignore:The (inplace|copy) keyword")

TERM = "C(teacher)"


@pytest.fixture
def pupils():
    return classes()[0]


def contrasts(fitted, k=12):
    """statsmodels' own effects and covariance, from a fit whose first columns are k dummies."""
    rows = np.eye(k, len(fitted.params))
    rows -= rows.mean(axis=0)
    return rows @ np.asarray(fitted.params), rows @ np.asarray(fitted.cov_params()) @ rows.T


def assert_same(found, expected, rtol=1e-6):
    (frame, V), (effects, covariance) = found, expected
    assert V.index.equals(frame.index)
    assert V.columns.equals(frame.index)
    assert_allclose(frame.effect, effects, atol=1e-6)
    assert_allclose(frame.se**2, np.diag(covariance), rtol=rtol)
    assert_allclose(V, covariance, atol=rtol * covariance.max())


@pytest.mark.parametrize(
    "term", ["C(teacher)", "teacher", "C(teacher, Treatment('t3'))", "C(teacher, Sum)"]
)
@pytest.mark.parametrize("intercept", ["1", "0"])
@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
def test_the_coding_does_not_matter(pupils, term, intercept, engine, monkeypatch):
    from statsmodels import formula

    if hasattr(formula, "options"):
        monkeypatch.setattr(formula.options, "formula_engine", engine)
    pupils = pupils[pupils.teacher < 6].assign(teacher=lambda d: "t" + d.teacher.astype(str))
    fitted = smf.ols(f"score ~ {intercept} + {term} + x", pupils).fit(cov_type="HC1")
    X = np.c_[pd.get_dummies(pupils.teacher), pupils.x].astype(float)
    found = ebf.effects_frame(fitted, term, return_cov=True)
    assert_same(found, contrasts(sm.OLS(pupils.score, X).fit(cov_type="HC1"), 6))
    assert found[0].index.tolist() == [f"t{k}" for k in range(6)]
    assert found[0].index.name == "teacher"
    assert found[0].n.tolist() == pupils.groupby("teacher").size().tolist()


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("errors", ["iid", "hetero", "cluster"])
@pytest.mark.parametrize(
    ("formula", "term"),
    [
        ("score ~ x | teacher + year", "teacher"),
        ("score ~ x + i(year) | teacher", TERM),
        ("score ~ x + C(teacher) | year", TERM),
    ],
)
def test_pyfixest_agrees_with_statsmodels_dummies(formula, term, errors, weights):
    data = classes(rooms=80, size=(2, 4), room_sd=0.5)[0].sample(frac=1, random_state=0)
    vcov = {"CRV1": "room"} if errors == "cluster" else errors
    # statsmodels counts every dummy as a parameter.
    fitted = pyfixest.feols(formula, data, vcov, weights=weights, ssc=pyfixest.ssc(k_fixef="full"))
    options = {"cov_type": {"iid": "nonrobust", "hetero": "HC1"}.get(errors, errors)}
    options |= {"cov_kwds": {"groups": data.room}} if errors == "cluster" else {}
    model = smf.wls("score ~ 0 + C(teacher) + year + x", data, weights=data.w if weights else 1.0)
    assert_same(ebf.effects_frame(fitted, term, True), contrasts(model.fit(**options)))


@pytest.mark.parametrize("family", ["poisson", "logit"])
def test_pyfixests_glms_agree_with_statsmodels(pupils, family):
    if family == "poisson":
        fitted = pyfixest.fepois("count ~ x | teacher + year", pupils, "iid", offset="w")
        peer = smf.poisson("count ~ 0 + C(teacher) + year + x", pupils, offset=pupils.w)
    else:
        fitted = pyfixest.feglm("passed ~ x | teacher + year", pupils, family="logit", vcov="iid")
        peer = smf.logit("passed ~ 0 + C(teacher) + year + x", pupils)
    assert_same(ebf.effects_frame(fitted, "teacher", True), contrasts(peer.fit(disp=0)), 1e-3)


def test_a_larger_factor_is_swept_out_instead():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"pupil": np.arange(600) // 3, "teacher": rng.integers(12, size=600)})
    data["x"], data["score"] = rng.normal(size=(2, 600))
    fitted = pyfixest.feols("score ~ x | pupil + teacher", data, "iid")
    peer = smf.ols("score ~ 0 + C(teacher) + C(pupil) + x", data).fit()
    assert_same(ebf.effects_frame(fitted, "teacher", True), contrasts(peer))
    assert ebf.effects_frame(fitted, "teacher").df.eq(peer.df_resid).all()


def test_a_regression_with_nothing_but_the_factor(pupils):
    fitted = pyfixest.feols("score ~ 1 | teacher^year", pupils, "hetero")
    means = pupils.groupby(["teacher", "year"]).score.mean()
    with pytest.warns(ebf.EBFormulaWarning, match="no record of vcov"):
        found = ebf.effects_frame(fitted, "teacher^year").effect
    pd.testing.assert_series_equal(found, means - means.mean(), check_names=False)


@pytest.mark.parametrize("cov_type", ["HC1", "HC0"])
def test_teachers_with_one_pupil_are_shrunk_and_covered(cov_type):
    inside = []
    for seed in range(6):
        data, truth = classes(seed, teachers=120, size=(1, 12))
        fitted = smf.ols("score ~ C(teacher) + x + year", data).fit(cov_type=cov_type)
        frame = ebf.effects_frame(fitted, TERM)
        assert_allclose(frame.se[frame.n == 1].mean(), 1, rtol=0.15)
        inside += [*coverage(ebf.eb("effect ~ 1 | se", frame).fit(), truth)[frame.n == 1]]
    assert np.mean(inside) > 0.88


def test_levels_with_no_events_do_not_pass_for_precise_in_a_linear_model():
    data = classes(teachers=100, size=(3, 30))[0]
    data["score"] = np.random.default_rng(0).binomial(1, 0.1, len(data))
    fitted = smf.ols("score ~ C(teacher) + x", data).fit(cov_type="HC1")
    frame = ebf.effects_frame(fitted, TERM)
    assert_allclose(frame.se, 0.3 / np.sqrt(frame.n), rtol=0.3)


@pytest.mark.parametrize("package", ["ols", "gee", "pyfixest"])
def test_two_clusters_to_a_level_give_unbiased_variances(package):
    data, _ = classes(teachers=300, rooms=2, size=(5, 6), room_sd=1.0)
    formula = "score ~ C(teacher) + x + year"
    fitted = {
        "ols": lambda: smf.ols(formula, data).fit("pinv", "cluster", {"groups": data.room}),
        "gee": lambda: smf.gee(formula, "room", data).fit(),
        "pyfixest": lambda: pyfixest.feols("score ~ x | teacher + year", data, {"CRV1": "room"}),
    }[package]()
    frame = ebf.effects_frame(fitted, TERM)
    assert frame.n.eq(2).all()
    assert frame.df.min() > 3
    assert_allclose(np.mean(frame.se**2), (1 + 1 / 5) / 2, rtol=0.2)


@pytest.mark.parametrize("model", ["logit", "probit", "poisson", "glm"])
def test_a_right_glm_has_robust_errors_like_its_classical_ones(model):
    data = classes(teachers=30, size=(22, 30))[0]
    formula = f"{'count' if model in ('poisson', 'glm') else 'passed'} ~ C(teacher) + x + year"
    options = {"family": sm.families.Poisson()} if model == "glm" else {}
    classical, robust = (
        ebf.effects_frame(getattr(smf, model)(formula, data, **options).fit(disp=0, **kind), TERM)
        for kind in ({}, {"cov_type": "HC0"})
    )
    assert_allclose(robust.se, classical.se, rtol=0.2)
    assert_allclose(robust.se.mean(), classical.se.mean(), rtol=0.06)


@pytest.mark.parametrize("power", [0, 1])
def test_weights_may_be_a_surveys_or_precisions(power):
    rng = np.random.default_rng(power)
    data = classes(teachers=200, size=(2, 8))[0]
    data["w"] = rng.lognormal(size=len(data))
    data["score"] = rng.normal(0, data.w ** (-power / 2))
    fitted = smf.wls("score ~ C(teacher)", data, weights=data.w).fit(cov_type="HC1")
    rows = influence(data, [], data.w)
    truth = (rows - rows.mean(axis=0)) ** 2 @ data.w**-power
    assert_allclose(ebf.effects_frame(fitted, TERM).se, np.sqrt(truth), rtol=0.2)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_few_movers_need_the_covariance(cov_type):
    errors = []
    for seed in range(3):
        data, truth = movers(seed, size=40)
        fitted = smf.ols("score ~ C(teacher) + C(school)", data).fit(cov_type=cov_type)
        with pytest.raises(ebf.InputError, match=r"return_cov=True.*effect ~ 1 \| cov\(V\)"):
            ebf.effects_frame(fitted, TERM)
        frame, V = ebf.effects_frame(fitted, TERM, return_cov=True)
        rows = influence(data.astype({"school": str}), ["school"])
        assert_allclose(frame.se, np.linalg.norm(rows - rows.mean(axis=0), axis=1), rtol=0.1)
        errors.append(np.sum((shrink(frame.effect, V)[0] - truth) ** 2) / np.sum(truth**2))
    assert np.mean(errors) < 0.6


def test_few_movers_in_pyfixest_give_what_they_give_in_statsmodels():
    data = movers(schools=6)[0]
    data["x"] = np.random.default_rng(1).normal(size=len(data))
    fitted = pyfixest.feols("score ~ x | teacher + school", data, "iid")
    peer = smf.ols("score ~ 0 + C(teacher) + C(school) + x", data).fit()
    assert_same(ebf.effects_frame(fitted, "teacher", return_cov=True), contrasts(peer, 30))
    with pytest.raises(ebf.InputError, match="return_cov=True"):
        ebf.effects_frame(fitted, "teacher")


@pytest.mark.parametrize("sizes", [[50, 50], [1, 100, 100], [2, 2, 2, 300], [1, 5, 25, 125, 625]])
@pytest.mark.parametrize("signal", [0, 3])
def test_centring_alone_is_never_refused(sizes, signal):
    teacher = np.repeat(np.arange(len(sizes)), sizes)
    data = {"teacher": teacher, "score": np.random.default_rng(0).normal(signal * teacher)}
    frame = ebf.effects_frame(smf.ols("score ~ C(teacher)", pd.DataFrame(data)).fit(), TERM)
    assert frame.n.tolist() == sizes


@pytest.mark.filterwarnings("ignore:.*rank")
def test_levels_with_no_rows_are_kept_as_not_sampled(pupils):
    pupils["teacher"] = pd.Categorical(pupils.teacher, range(-1, 12))
    fitted = smf.ols("score ~ C(teacher) + x", pupils).fit()
    frame, V = ebf.effects_frame(fitted, TERM, return_cov=True)
    peer = smf.ols("score ~ 0 + C(teacher) + x", pupils.astype({"teacher": int})).fit()
    assert_same((frame.iloc[1:], V.iloc[1:, 1:]), contrasts(peer))
    assert np.isnan(frame.effect[-1])
    assert frame.n[-1] == 0


def test_other_covariances_are_used_where_every_level_is_large(pupils):
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}
    fitted = smf.ols("score ~ 0 + C(teacher) + x", pupils).fit(**options)
    assert_same(ebf.effects_frame(fitted, TERM, True), contrasts(fitted))
    small = smf.ols("score ~ C(teacher) + x", pupils[::5]).fit(**options)
    with pytest.raises(ebf.InputError, match="too few for this covariance"):
        ebf.effects_frame(small, TERM)


def test_data_that_changed_after_the_fit_is_noticed(pupils):
    fitted = pyfixest.feols("score ~ x | teacher", pupils, copy_data=False)
    fitted._data["x"] = fitted._data["w"]
    with pytest.raises(ebf.InputError, match="its data is unchanged"):
        ebf.effects_frame(fitted, "teacher")


def ols(formula, **options):
    return lambda data: smf.ols(formula, data).fit(**options)


def clustered(name):
    return lambda data: ols(
        "score ~ C(teacher)", cov_type="cluster", cov_kwds={"groups": data[name]}
    )(data)


def feols(formula, **options):
    return lambda data: pyfixest.feols(formula, data, **options)


def glm(formula, family):
    return lambda data: smf.glm(formula, data, family=family).fit()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("fit", "term", "message"),
    [
        (ols("score ~ C(teacher)"), "teacher", r"Its terms are 'C\(teacher\)'"),
        (ols("score ~ C(teacher) * x"), TERM, "interaction"),
        (ols("score ~ x"), "x", "Fit it as a factor"),
        (ols("score ~ C(teacher) + I(teacher == 3)"), TERM, "collinear"),
        (ols("score ~ C(teacher) + C(school)"), TERM, r"nested in 'school'.*\(1\|school\)"),
        (
            glm("count ~ C(teacher) + x + tenure", sm.families.Poisson()),
            TERM,
            "collinear with 'tenure', so",
        ),
        (glm("rare ~ C(teacher)", sm.families.Binomial()), TERM, r"in 3 of 'teacher'.*trials\(n\)"),
        (glm("rare ~ C(teacher)", sm.families.Poisson()), TERM, r"always 0 in 3 .*exposure"),
        (lambda d: smf.logit("I(1 - rare) ~ C(teacher)", d).fit(disp=0), TERM, "always 1, in 3 "),
        (
            lambda d: smf.gee("score ~ C(teacher)", "teacher", d).fit(),
            TERM,
            "clustered on the factor",
        ),
        (clustered("teacher"), TERM, "clustered on the factor"),
        (clustered("school"), TERM, r"\(1\|school\)"),
        (lambda d: sm.OLS(d.score, d.x).fit(), TERM, "fitted from a formula"),
        (lambda d: smf.ols("score ~ C(teacher)", d).fit_regularized(), TERM, "no covariance"),
        (lambda d: d, TERM, "fitted from a formula"),
        (feols("score ~ x | teacher", vcov={"CRV1": "teacher"}), TERM, "clustered on the factor"),
        (feols("score ~ x | teacher + school"), TERM, r"\(1\|school\)"),
        (feols("score ~ x + tenure | teacher"), TERM, "collinear with 'tenure'"),
        (feols("score ~ i(teacher, x) | teacher"), TERM, "interaction"),
        (feols("score ~ x | teacher"), "tutor", "Its terms are 'x', 'teacher'"),
        (feols("score ~ x | teacher", lean=True), TERM, "lean=True"),
        (feols("score + count ~ x | teacher"), TERM, "fetch_model"),
        (feols("score ~ 1 | teacher | x ~ w"), TERM, "instrumental"),
        (feols("score ~ x | teacher", vcov={"CRV1": "count+school"}), TERM, "two-way"),
        (lambda d: pyfixest.fepois("rare ~ x | teacher", d), TERM, "chosen by their outcomes"),
    ],
)
def test_what_cannot_be_shrunk_is_refused_by_name(pupils, fit, term, message):
    teacher = pupils.teacher
    data = pupils.assign(
        school=teacher // 3, tenure=teacher**0.5, rare=pupils.passed * (teacher != 3)
    )
    fitted = fit(data)
    with pytest.raises(ebf.InputError, match=message):
        ebf.effects_frame(fitted, term)

"""Cross-fitting with users' learners and folds, and the average that `auto` takes."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import ebformula as ebf

FOLDS = np.arange(60) % 4


def crossfit(data, *args, formula="z ~ x + w | se", **options):
    return ebf.eb(formula, data).fit(ebf.CrossFit(*args, **options))


def loss(results, data):
    return np.mean((results.fittedvalues - data.truth) ** 2)


class Spy(RegressorMixin, BaseEstimator):
    """Records the weights of each fit."""

    calls = None

    def __init__(self, setting=0):
        self.setting = setting

    def fit(self, X, y, sample_weight=None):
        Spy.calls.append(sample_weight)
        self.mean_ = np.mean(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.fixture
def calls():
    Spy.calls = []
    return Spy.calls


def test_against_the_definition(data):
    data["se"], X = 0.8, data[["x", "w"]].to_numpy()
    results = crossfit(data, LinearRegression(), folds=FOLDS)
    for fold in range(4):
        test = fold == FOLDS
        mean = LinearRegression().fit(X[~test], data.z[~test]).predict(X[test])
        A = max(np.mean((data.z[test] - mean) ** 2) - 0.64, 0)
        assert_allclose(results.prior_variance[test], A, rtol=1e-8)
        assert_allclose(results.fittedvalues[test], mean + A / (A + 0.64) * (data.z[test] - mean))


@pytest.mark.parametrize("learner", [None, Ridge()], ids=["default", "ridge"])
@pytest.mark.parametrize("covariates", ["1", "x + w + g"])
def test_a_prior_mean_never_depends_on_its_own_fold(data, learner, covariates):
    changed = data.assign(z=np.where(FOLDS == 0, 50 * data.w, data.z))
    before, after = (
        crossfit(each, learner, folds=FOLDS, formula=f"z ~ {covariates} | se").prior_mean
        for each in (data, changed)
    )
    assert before[FOLDS == 0].equals(after[FOLDS == 0])
    assert (before[FOLDS != 0] != after[FOLDS != 0]).all()


def test_random_folds_do_not_depend_on_z(data):
    data["se"] = 1.0
    before, after = (
        crossfit(each, Ridge()).prior_mean
        for each in (data, data.assign(z=data.z + (data.index == 3)))
    )
    assert before[3] == after[3]
    assert (before == after).sum() == 12


@pytest.mark.parametrize(
    "learner", [DummyRegressor(strategy="constant", constant=3), KNeighborsRegressor(1)]
)
def test_a_useless_learner_still_beats_the_direct_estimates(learner):
    rng, gains = np.random.default_rng(0), []
    for _ in range(100):
        truth = rng.normal(size=50)
        z = truth + rng.normal(size=50)
        results = ebf.EBModel(z, rng.normal(size=50), se=1.0).fit(ebf.CrossFit(learner))
        gains.append(np.mean((z - truth) ** 2 - (results.fittedvalues - truth) ** 2))
    assert np.mean(gains) > 3 * np.std(gains) / 10


@pytest.mark.parametrize(
    "learner",
    [
        Spy(),
        make_pipeline(StandardScaler(), Spy()),
        GridSearchCV(
            make_pipeline(StandardScaler(), Spy()),
            {"spy__setting": [1]},
            cv=2,
            scoring=lambda *_, **__: 0,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*does not support sample_weight")
def test_weights_reach_the_learner(data, calls, learner):
    crossfit(data.assign(z=data.z * 1e4, se=data.se * 1e4), learner, folds=FOLDS)
    assert calls[-1].mean() == pytest.approx(1)
    assert np.all(np.diff(calls[-1][np.argsort(data.se[FOLDS != 3])]) < 0)


@pytest.mark.parametrize(
    "learner",
    [
        XGBRegressor(n_estimators=20, n_jobs=1),
        LGBMRegressor(verbose=-1, n_jobs=1),
        RandomForestRegressor(10),
    ],
    ids=["xgboost", "lightgbm", "forest"],
)
def test_other_libraries_learners_are_seeded_and_left_unfitted(learner):
    data = ebf.datasets.simulate_friedman(300)
    first, second = (
        crossfit(data, learner, formula="z ~ bs(x1) + x2 + x3 + x4 + x5 | se") for _ in range(2)
    )
    assert first.fittedvalues.equals(second.fittedvalues)
    assert loss(first, data) < 0.9 * np.mean((data.z - data.truth) ** 2)
    assert learner.get_params()["random_state"] is None


def test_a_search_is_seeded_and_keeps_candidates_that_take_no_weights(data):
    grid = {"ridge": [KNeighborsRegressor(), *(Ridge(alpha) for alpha in (0.1, 1, 10))]}
    search = GridSearchCV(
        make_pipeline(Ridge()), grid, cv=KFold(2, shuffle=True), error_score="raise"
    )
    assert crossfit(data, search).fittedvalues.equals(crossfit(data, search).fittedvalues)


def test_summaries_never_refit_the_learner(data, calls):
    data.loc[3, "z"] = np.nan
    for method in (ebf.CrossFit(Spy()), ebf.Auto(["reml", ebf.CrossFit(Spy())])):
        results = ebf.eb("z ~ x | se", data).fit(method)
        results.summary(), results.summary_frame(), results.bootstrap_mse(4)
    assert len(calls) == 10


def test_folds_by_labels_splitters_and_groups(data):
    data["fold"] = FOLDS
    expected = crossfit(data, Ridge(), folds=FOLDS).fittedvalues
    for options in [
        {"folds": "fold"},
        {"folds": GroupKFold(4), "groups": "fold"},
        {"folds": 4, "groups": data.fold},
    ]:
        assert_allclose(crossfit(data, Ridge(), **options).fittedvalues, expected)
    shuffled = data.sample(frac=1, random_state=0)
    assert_allclose(crossfit(shuffled, Ridge(), folds="fold").fittedvalues.sort_index(), expected)
    unseeded = [
        crossfit(data, Ridge(), folds=KFold(3, shuffle=True)).fittedvalues for _ in range(2)
    ]
    assert unseeded[0].equals(unseeded[1])


def test_fold_labels_are_for_input_rows(data):
    data.loc[3, "z"] = np.nan
    expected = crossfit(data.drop(3), Ridge(), folds=np.delete(FOLDS, 3)).fittedvalues
    assert_allclose(crossfit(data, Ridge(), folds=FOLDS).fittedvalues.drop(3), expected)


def test_a_single_split_shrinks_only_the_test_half(data):
    splitter = ShuffleSplit(1, test_size=0.5, random_state=0)
    train, test = next(splitter.split(data))
    results = crossfit(data, Ridge(), folds=splitter)
    frame = results.summary_frame()
    assert_allclose(frame.estimate[train], data.z[train])
    assert_allclose((frame.ci_upper - frame.estimate)[train], 1.959964 * data.se[train], rtol=1e-5)
    assert (frame.gamma[test] < 1).all()
    assert "A by fold" in str(results.summary())


def test_repeats_steady_the_estimates(data):
    def spread(repeats):
        fits = [
            crossfit(data, Ridge(), repeats=repeats, seed=seed).fittedvalues for seed in range(6)
        ]
        return np.var(fits, axis=0).mean()

    assert spread(10) < spread(1) / 4


def test_new_units_and_the_summary():
    data, new = ebf.datasets.simulate_friedman(500), ebf.datasets.simulate_friedman(500, seed=1)
    results = crossfit(data, formula="z ~ . - truth | se")
    assert np.mean((results.predict(new) - new.truth) ** 2) < 2.7  # the Bayes risk is 2
    explained = results._fit.details().tables["True values"]["share of it explained out of fold"]
    assert explained == pytest.approx(1 - 4 / data.truth.var(), abs=0.07)


@pytest.mark.parametrize(
    "learner", [None, GaussianProcessRegressor(alpha=1.0)], ids=["default", "dense only"]
)
def test_a_factor_with_many_levels(learner):
    rng, level = np.random.default_rng(0), np.arange(800) % 80
    truth = rng.normal(size=80)[level]
    data = pd.DataFrame({"z": rng.normal(truth), "level": level, "truth": truth})
    assert loss(crossfit(data, learner, formula="z ~ C(level) | 1"), data) < 0.25


def test_more_covariates_than_units():
    data = ebf.datasets.simulate_xkb(1, 40, covariates=60)
    results = crossfit(data, Ridge(), formula="z ~ . - truth | se")
    assert "Risk" in str(results.summary())
    assert np.isfinite(results.summary_frame().ci_upper).all()


@pytest.mark.parametrize(("example", "limit"), [(1, 1.05), (3, 0.5), (6, 0.5)])
def test_auto_against_the_best_single_rule(example, limit):
    losses = []
    for seed in range(10):
        data = ebf.datasets.simulate_xkb(example, 500, seed)
        model = ebf.eb("z ~ 1 | known(se)", data)
        losses.append(
            [loss(model.fit(m), data) for m in ("auto", "reml", "sure1", "sure2", "monm", "mon")]
        )
    auto, *others = np.mean(losses, axis=0)
    assert auto < limit * min(others)


def test_auto_is_the_average_that_its_summary_lists(data):
    model = ebf.eb("z ~ 1 | se", data.assign(z=data.z + 4 * data.se))
    results = model.fit(ebf.Auto(["reml", "sure2", "monm", "james-stein"]))
    weights = results._fit.details().tables["Weights"]
    assert sum(weights.values()) == pytest.approx(1)
    assert min(weights.values()) >= 0
    assert_allclose(
        results.fittedvalues, sum(w * model.fit(m).fittedvalues for m, w in weights.items())
    )
    assert all(name in str(results.summary()) for name in weights)


def test_auto_takes_the_nonparametric_prior_when_it_helps():
    rng = np.random.default_rng(0)
    truth = rng.choice([-1.5, 1.5], 2000)
    results = ebf.EBModel(truth + rng.normal(size=2000), se=1.0).fit("auto")
    assert results._fit.details().tables["Weights"]["npmle"] > 0.8

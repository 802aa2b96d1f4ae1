"""Threads, joblib's settings, and scikit-learn's composite learners."""

import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor

import ebformula as ebf
from ebformula.estimators.composites import is_learner
from ebformula.estimators.training import train
from ebformula.numerics.parallel import run_jobs

FOLDS = np.arange(60) % 3
ROUTES_ENSEMBLES = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 6)


def test_fits_on_threads_leave_warnings_on(data):
    def slow(x):
        time.sleep(0.001)
        return x

    def fit(_, slow=slow):
        return ebf.eb("z ~ slow(x) + bs(w) | se", data).fit().fittedvalues

    expected, before = fit(0), [x for x in warnings.filters if x[0] == "ignore"]
    with ThreadPoolExecutor(4) as pool:
        assert all(found.equals(expected) for found in pool.map(fit, range(40)))
    assert [x for x in warnings.filters if x[0] == "ignore"] == before


def test_the_package_never_changes_the_warning_filters():
    sources = [x.read_text("utf-8") for x in Path(ebf.__file__).parent.rglob("*.py")]
    assert not any(x in text for text in sources for x in ("catch_warnings", "simplefilter"))


def worker(_):
    time.sleep(0.02)
    return os.getpid(), threading.get_ident()


def workers(heavy, n_jobs=None):
    return set(run_jobs(worker, range(12), n_jobs=n_jobs, heavy=heavy, progress=False, label=""))


@pytest.mark.parametrize("heavy", [False, True])
def test_joblibs_count_of_jobs(heavy):
    with joblib.parallel_config(n_jobs=1):
        assert workers(heavy) == {worker(0)}
        assert len(workers(heavy, n_jobs=2)) == 2
    for count in (2, 3):
        with joblib.parallel_config(n_jobs=count):
            assert len(workers(heavy)) == count
            assert workers(heavy, n_jobs=1) == {worker(0)}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "loky", "threading"])
def test_joblibs_backends(data, backend):
    def analyse():
        model = ebf.eb("z ~ bs(x) | se", data)
        results = model.fit(ebf.CrossFit(Ridge()))
        regions = model.fit().aggregate("g", "n", reps=60)
        return [*results.bootstrap_mse(60), *model.compare(reps=60).risk, *regions.mse]

    serial = analyse()
    with joblib.parallel_config(backend=backend, n_jobs=2):
        assert_allclose(analyse(), serial, rtol=1e-12)
        in_this_process = {pid for pid, _ in workers(False)} == {os.getpid()}
    assert in_this_process == (backend == "threading")


class Spy(RegressorMixin, BaseEstimator):
    """A ridge that records whether each fit was weighted."""

    weighted = None

    def fit(self, X, y, sample_weight=None):
        Spy.weighted.append(sample_weight is not None and np.ptp(sample_weight) > 0)
        self.ridge_ = Ridge().fit(X, y, sample_weight)
        return self

    def predict(self, X):
        return self.ridge_.predict(X)


@pytest.fixture
def weighted():
    Spy.weighted = []
    return Spy.weighted


def crossfit(data, learner, **options):
    return ebf.eb("z ~ x + w | se", data).fit(ebf.CrossFit(learner, FOLDS, **options)).fittedvalues


def scaled(learner):
    return make_pipeline(StandardScaler(), learner)


def tree():
    return ExtraTreeRegressor(max_depth=2)


COMPOSITES = {
    "voting": VotingRegressor([("a", Spy()), ("b", tree()), ("c", "drop")]),
    "stacking": StackingRegressor([("a", Spy()), ("b", tree())], Spy(), cv=KFold(2, shuffle=True)),
    "pipeline": scaled(Spy()),
    "pipeline of voting": scaled(VotingRegressor([("a", Spy()), ("b", tree())])),
    "grid": GridSearchCV(Pipeline([("m", Spy())]), {"m": [tree(), tree()]}, cv=2),
    "grids": GridSearchCV(Pipeline([("m", Spy())]), [{"m": [Spy()]}, {"m": [tree()]}], cv=2),
    "grid of pipelines": GridSearchCV(
        Pipeline([("m", Spy())]), {"m": [Spy(), scaled(tree())]}, cv=2, error_score="raise"
    ),
    "random grid": RandomizedSearchCV(
        Pipeline([("m", Spy())]), {"m": [Spy(), RandomForestRegressor(2), tree()]}, n_iter=3, cv=2
    ),
}


@pytest.mark.parametrize("kind", COMPOSITES)
def test_composites_are_weighted_and_seeded_with_or_without_routing(data, weighted, kind):
    learner = COMPOSITES[kind]
    before, expected = repr(learner), crossfit(data, learner)
    with sklearn.config_context(enable_metadata_routing=True):
        assert crossfit(data, learner).equals(expected)
    assert all(weighted)
    assert not np.allclose(crossfit(data, learner, weighted=False), expected)
    assert repr(learner) == before


def test_a_stack_with_its_default_final_estimator(data, weighted):
    stack, sample = StackingRegressor([("a", Spy())]), ebf.eb("z ~ x | se", data)._sample
    assert all(map(is_learner, [stack, scaled(stack), GridSearchCV(scaled(stack), {})]))
    assert not any(map(is_learner, [StackingRegressor, scaled(StandardScaler()), "ridge"]))
    found, expected = (
        train(each, sample, np.array([1]), True, 0)(sample.X)
        for each in (stack, StackingRegressor([("a", Spy())], RidgeCV()))
    )
    assert_allclose(found, expected)
    assert set(weighted) == {True}


@pytest.mark.parametrize("ensemble", [VotingRegressor, lambda x: StackingRegressor(x, Ridge())])
def test_weights_reach_the_members_that_take_them(data, weighted, ensemble):
    learner = ensemble([("a", scaled(Spy())), ("b", KNeighborsRegressor()), ("c", RidgeCV())])
    told = pytest.warns(ebf.EBFormulaWarning, match="cannot pass weights")
    with nullcontext() if ROUTES_ENSEMBLES else told:
        crossfit(data, learner)
    assert set(weighted) == {ROUTES_ENSEMBLES}
    assert not sklearn.get_config()["enable_metadata_routing"]


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("wanted", [True, False])
@pytest.mark.parametrize("scoring", ["no search", None, "neg_mean_squared_error", ["r2"]])
def test_a_users_requests_are_obeyed(data, weighted, n_jobs, wanted, scoring):
    with sklearn.config_context(enable_metadata_routing=True):
        learner = scaled(Spy().set_fit_request(sample_weight=wanted))
        if scoring != "no search":
            grid = {"standardscaler__with_std": [True, False]}
            learner = GridSearchCV(learner, grid, scoring=scoring, refit="r2", error_score="raise")
        crossfit(data, learner, n_jobs=n_jobs)
    assert set(weighted) == {wanted}


def test_weights_that_a_stack_cannot_take_are_not_dropped_in_silence(data):
    stack = StackingRegressor([("a", Ridge())], KNeighborsRegressor())
    with pytest.warns(ebf.EBFormulaWarning, match="cannot pass weights.*final estimator"):
        found = crossfit(data, stack)
    assert found.equals(crossfit(data, stack, weighted=False))

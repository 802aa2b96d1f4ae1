"""What every estimator must do, including one that is written here and is in no table."""

import ast
import pickle
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import ebformula as ebf
from ebformula.estimators.names import METHODS, resolve
from ebformula.inference.estimates import Estimates


@dataclass(frozen=True)
class TowardsMedian(ebf.Estimator):
    """A user's rule: a moment estimate of A about the median."""

    def fit(self, sample):
        centre = np.median(sample.z, axis=1, keepdims=True)
        excess = np.mean((sample.z - centre) ** 2 - sample.variance, axis=1, keepdims=True)
        return MedianFit(self, sample, centre, np.maximum(excess, 0))


@dataclass(frozen=True)
class MedianFit(ebf.Fit):
    centre: np.ndarray
    spread: np.ndarray

    def predict(self, sample):
        gamma = self.spread / (self.spread + sample.variance)
        return ebf.Posterior(
            sample, self.centre + gamma * (sample.z - self.centre), self.centre, gamma
        )


@pytest.fixture(params=[*METHODS, TowardsMedian()], ids=lambda method: resolve(method).name)
def method(request):
    return request.param


NUMBERS = ["prior_mean", "gamma", "estimate", "mse", "ci_lower", "ci_upper"]


def table(data, method, formula="z ~ x | se"):
    return ebf.eb(formula, data).fit(method).summary_frame()[NUMBERS]


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_change_of_units(data, method, unit):
    scaled = table(data.assign(z=data.z * unit, se=data.se * unit, x=data.x / unit), method)
    assert_allclose(
        scaled / unit ** np.array([1, 0, 1, 2, 1, 1]), table(data, method), rtol=1e-5, atol=1e-6
    )


def test_change_of_location(data, method):
    moved = table(data.assign(z=data.z + 1e6, x=data.x + 1e6), method)
    assert_allclose(
        moved - 1e6 * np.array([1, 0, 1, 0, 1, 1]), table(data, method), rtol=1e-5, atol=1e-5
    )


def test_row_order(data, method):
    shuffled = table(data.sample(frac=1, random_state=1), method)
    assert_allclose(shuffled.sort_index(), table(data, method), rtol=1e-6, atol=1e-7)


def test_an_offset_is_a_shift(data, method):
    with_offset = table(data.assign(z=data.z + data.w), method, "z ~ x + offset(w) | se")
    assert_allclose(
        with_offset - np.outer(data.w, [1, 0, 1, 0, 1, 1]),
        table(data, method),
        rtol=1e-6,
        atol=1e-6,
    )


@pytest.mark.parametrize("covariates", ["0", "1", "x + g"])
def test_every_row_gets_a_positive_mse_and_an_interval(data, method, covariates):
    data.loc[[3, 7], ["z", "se"]] = np.nan
    frame = ebf.eb(f"z ~ {covariates} | se", data).fit(method).summary_frame()
    assert np.isfinite(frame[NUMBERS]).all(axis=None)
    assert (frame.mse > 0).all()
    assert (frame.ci_lower < frame.ci_upper).all()
    assert frame.estimate.between(frame.ci_lower, frame.ci_upper).all()
    skipped = frame.loc[[3, 7]]
    assert (skipped.status == "not sampled").all()
    assert (skipped.gamma == 0).all()
    assert_allclose(skipped.estimate, skipped.prior_mean, atol=1e-12)
    assert skipped.mse.min() > frame.mse.median()


def test_batch_equals_single(data, method):
    responses = data.z.to_numpy() * np.array([[1], [0.2], [30]]) + np.random.default_rng(1).normal(
        size=(3, 60)
    )
    sample = ebf.Sample(responses, ebf.Units(data.se.to_numpy() ** 2, np.c_[np.ones(60), data.x]))
    singles = [
        resolve(method).fit(sample.with_responses(z[None])).posterior().mean for z in responses
    ]
    assert_allclose(
        resolve(method).fit(sample).posterior().mean, np.vstack(singles), rtol=1e-6, atol=1e-7
    )


def test_inputs_are_untouched_and_later_changes_do_not_reach_the_results(data, method):
    z, X, se = (data[name].to_numpy(copy=True) for name in ("z", ["x", "w"], "se"))
    model = ebf.EBModel(z, X, se=se)
    before = model.fit(method).summary_frame()
    assert np.array_equal(np.c_[z, X, se], data[["z", "x", "w", "se"]])
    z[:], X[:], se[:] = 0, 0, 1
    pd.testing.assert_frame_equal(model.fit(method).summary_frame(), before, check_exact=True)


def test_same_seed_same_answer(data, method):
    first, second = (ebf.eb("z ~ x | se", data).fit(method) for _ in range(2))
    assert first.risk(reps=4, seed=3) == second.risk(reps=4, seed=3)
    assert first.bootstrap_mse(4, seed=3).equals(second.bootstrap_mse(4, seed=3))
    assert not first.bootstrap_mse(4, seed=3).equals(second.bootstrap_mse(4, seed=4))


def test_pickling(data, method):
    results = ebf.eb("z ~ bs(x) + g | se", data).fit(method)
    loaded = pickle.loads(pickle.dumps(results))
    assert_allclose(loaded.fittedvalues, results.fittedvalues, rtol=1e-12)
    assert_allclose(loaded.predict(data.head(4)), results.predict(data.head(4)), rtol=1e-12)


def test_identical_estimates(method):
    results = ebf.EBModel([1.0] * 6, se=1.0).fit(method)
    frame = results.summary_frame()
    assert_allclose(frame.estimate, 1)
    assert np.isfinite(frame.mse).all()
    assert (frame.mse > 0).all()
    assert (frame.ci_upper - frame.ci_lower > 0.1).all()
    assert "Risk" in str(results.summary())


def test_no_signal(data, method):
    quiet = data.assign(z=0.8 * data.se * np.random.default_rng(2).normal(size=60))
    frame = ebf.eb("z ~ 1 | se", quiet).fit(method).summary_frame()
    assert np.mean(frame.estimate**2) < 0.25 * np.mean(quiet.z**2)
    assert (frame.mse > 1e-3).all()
    assert (frame.ci_lower * frame.ci_upper < 0).mean() > 0.9


def test_tied_variances(data, method):
    tied = data.assign(se=data.se.round(0) + 0.5)
    frame = table(tied, method)
    assert_allclose(table(tied[::-1], method)[::-1], frame, rtol=1e-6, atol=1e-7)


def test_the_whole_interface(data, method):
    model = ebf.eb("z ~ x | se", data)
    results = model.fit(method)
    assert results.method in str(results.summary())
    assert set(model.compare([method], reps=4).index) == {resolve(method).name, "direct"}
    assert results.gamma_curve([0.01])[0] >= results.gamma_curve([100])[0] - 1e-12
    new = results.get_prediction(
        {"x": [3.0, 3.0], "z": [5.0, None], "se": [0.5, None]}
    ).summary_frame()
    assert new.prior_mean[1] < new.estimate[0] < 5.5
    assert results.benchmark(3.5).fittedvalues.mean() == pytest.approx(3.5)
    assert results.diagnostics().brown.df == 60
    for name in ("gamma", "shrinkage", "direct", "cv", "caterpillar", "risk", "residuals", "prior"):
        figure = getattr(results, f"plot_{name}")()
        assert figure.axes[0].has_data()
        pyplot.close(figure)


def test_names_ignore_case_and_an_unknown_one_lists_the_rest(data):
    model = ebf.eb("z ~ x | se", data)
    assert model.fit("SURE2").method == "sure2"
    with pytest.raises(ebf.InputError, match=r"Unknown method 'sure3'.*reml.*crossfit"):
        model.fit("sure3")


@pytest.mark.parametrize(
    ("method", "member"),
    [("crossfit", "params"), ("mon", "llf"), ("npmle", "aic"), ("reml", "scale_params")],
)
def test_what_does_not_exist_is_not_made_up(data, method, member):
    with pytest.raises(ebf.NotAvailableError, match=f"{method} has no"):
        getattr(ebf.eb("z ~ x | se", data).fit(method), member)


class StandardNormal(ebf.Estimator):
    def fit(self, sample):
        return StandardNormalFit(self, sample)


class StandardNormalFit(ebf.Fit):
    def predict(self, sample):
        return ebf.NormalPosterior.under(sample, np.zeros((1, 1)), np.ones((1, 1)))


def test_a_users_normal_posterior_has_a_prior(data):
    results = ebf.eb("w ~ 0 | se", data).fit(StandardNormal())
    assert ((results.prob_above(0) > 0.5) == (data.w > 0)).all()  # and there is no warning
    assert "working" not in str(results.summary())


def test_only_estimators_ask_for_the_class_of_a_posterior_a_fit_or_an_estimator():
    package, asked = Path(ebf.__file__).parent, {}
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in (
                "isinstance",
                "issubclass",
            ):
                folder = path.relative_to(package).parts[0]
                asked.setdefault(folder, set()).update(
                    re.findall(r"\w+", ast.unparse(node.args[1]))
                )

    def family(kind):
        return {kind.__name__}.union(*map(family, kind.__subclasses__()))

    ours = family(ebf.Posterior) | family(ebf.Fit) | family(ebf.Estimator) | family(Estimates)
    assert {folder for folder, names in asked.items() if names & ours} == {"estimators"}

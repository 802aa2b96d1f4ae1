"""Getting a seed and weights to every part of a scikit-learn pipeline, search or ensemble."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np

from ebformula.errors import warn
from ebformula.estimators.folds import lacks_seed

_WEIGHT = "sample_weight"


def is_learner(learner: Any) -> bool:
    """Whether it can fit and predict. A stack shows its `predict` only once it has been fitted."""
    if isinstance(learner, type) or not hasattr(learner, "fit"):
        return False
    if hasattr(learner, "predict") or hasattr(learner, "final_estimator"):
        return True
    if hasattr(learner, "steps"):
        return is_learner(learner.steps[-1][1])
    return _is_search(learner) and is_learner(learner.estimator)


def seeded_copy(learner: Any, seed: int) -> Any:
    """An unfitted copy, in which every part that had no seed has this one."""
    from sklearn.base import clone

    learner = clone(learner, safe=False)
    for part in _parts(learner):
        if lacks_seed(part):
            part.random_state = seed
        for name, value in _settings(part).items():
            if name.endswith("random_state") and value is None:
                part.set_params(**{name: seed})
    return learner


def weight_route(learner: Any) -> tuple[str | None, bool]:
    """The keyword under which `fit` takes weights, if any, and whether by metadata routing.

    Routing is used where the user has made requests, or where no keyword reaches the regressors,
    as in an ensemble of pipelines. The learner's open requests are then filled in.
    """
    from sklearn import config_context, get_config

    parts, keyword = list(_parts(learner)), _keyword(learner)
    is_asked = get_config()["enable_metadata_routing"] and any(
        _request(part, "fit") is not None for part in parts
    )
    regressors = [part for part in parts if is_learner(part) and not hasattr(part, "estimators")]
    if (keyword and not is_asked) or (not keyword and not any(map(_takes_weights, regressors))):
        return keyword, False
    with config_context(enable_metadata_routing=True), suppress(NotImplementedError):
        for part in parts:
            _fill_requests(part)
        if all(map(_consumes, [learner, *(x for part in parts for x in _given_all_weights(part))])):
            return _WEIGHT, True
        if is_asked or not any(hasattr(part, "final_estimator") for part in parts):
            return None, True
    if keyword is None:
        warn(
            f"scikit-learn cannot pass weights to the parts of this {type(learner).__name__}, so "
            "it is fitted without them. That needs version 1.6, and in a stack a final estimator "
            "that takes weights. To do without, pass weighted=False."
        )
    return keyword, False


def _settings(part: Any) -> dict[str, Any]:
    return part.get_params(deep=False) if hasattr(part, "get_params") else {}


def _parts(value: Any) -> Iterator[Any]:
    """Every estimator and splitter in a setting, those among a search's candidates included."""
    if isinstance(value, Mapping):
        inner = list(value.values())
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == "O"):
        inner = list(value)
    elif isinstance(value, type | str) or not (hasattr(value, "fit") or hasattr(value, "split")):
        return
    else:
        yield value
        inner = list(_settings(value).values())
    for each in inner:
        yield from _parts(each)


def _takes_weights(part: Any, method: str = "fit") -> bool:
    return hasattr(part, method) and _WEIGHT in signature(getattr(part, method)).parameters


def _is_search(part: Any) -> bool:
    return hasattr(part, "refit") and hasattr(part, "estimator")


def _given_all_weights(part: Any) -> list[Any]:
    """The regressors that fail if they cannot take the weights which this part is given.

    They are a stack's final one, and those that a search may swap in, which would just lose.
    """
    if (final := getattr(part, "final_estimator", None)) is not None:
        return [final]
    grids = getattr(part, "param_grid", None) or getattr(part, "param_distributions", [])
    options = [x for grid in np.atleast_1d(grids) for x in grid.values() if np.iterable(x)]
    return [rival for values in options for rival in values if is_learner(rival)]


def _keyword(learner: Any) -> str | None:
    """The keyword that takes weights to every regressor, without metadata routing."""
    if isinstance(members := getattr(learner, "estimators", None), list):
        members = [member for _, member in members if member != "drop"]
        reached = all(_keyword(x) == _WEIGHT for x in [*members, *_given_all_weights(learner)])
        return _WEIGHT if reached else None
    if _takes_weights(learner):
        return _WEIGHT
    if hasattr(learner, "steps"):
        name, last = learner.steps[-1]
        inner = _keyword(last)
        return inner and f"{name}__{inner}"
    wrapped = learner.estimator if _is_search(learner) else getattr(learner, "regressor", None)
    if wrapped is None or any(_keyword(x) != _WEIGHT for x in _given_all_weights(learner)):
        return None
    return _keyword(wrapped)


def _request(part: Any, method: str) -> bool | str | None:
    """What the user has said of the weights for one of this part's own methods."""
    # The public `get_metadata_routing` hides these where a part has parts, as RidgeCV has.
    own = part._get_metadata_request() if hasattr(part, "_get_metadata_request") else None
    return getattr(own, method).requests.get(_WEIGHT) if hasattr(own, method) else None


def _fill_requests(part: Any) -> None:
    """Regressors and scores are weighted, and transformers are not, unless the user has said."""
    for method in ("fit", "score"):
        setter = getattr(part, f"set_{method}_request", None)
        if setter and _takes_weights(part, method) and _request(part, method) is None:
            setter(sample_weight=is_learner(part))
    if _is_search(part) and part.scoring is not None:
        scoring = part.scoring
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        is_several = isinstance(scoring, dict)
        part.scoring = (
            {k: _scorer(x) for k, x in scoring.items()} if is_several else _scorer(scoring)
        )


def _scorer(scoring: Any) -> Any:
    from sklearn.metrics import get_scorer

    scorer = get_scorer(scoring)
    if hasattr(scorer, "set_score_request") and _request(scorer, "score") is None:
        scorer.set_score_request(sample_weight=_takes_weights(scorer, "_score_func"))
    return scorer


def _consumes(part: Any) -> bool:
    from sklearn.utils.metadata_routing import get_routing_for_object

    return bool(get_routing_for_object(part).consumes("fit", [_WEIGHT]))

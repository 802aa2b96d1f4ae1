"""The names of the single rules: every method but the one that averages them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ebformula.errors import InputError
from ebformula.estimators.checked import Checked
from ebformula.estimators.crossfit import CrossFit
from ebformula.estimators.fay_herriot import FayHerriot
from ebformula.estimators.hierarchical import HierarchicalBayes
from ebformula.estimators.monotone import Mon, MonM
from ebformula.estimators.npmle import NPMLE
from ebformula.estimators.spike_slab import SpikeSlab
from ebformula.estimators.student import StudentT
from ebformula.estimators.sure import JamesStein, Sure1, Sure2
from ebformula.estimators.sureshrink import SureShrink
from ebformula.estimators.variance import RULES
from ebformula.protocol import Estimator

SINGLE_RULES: dict[str, Callable[[], Estimator]] = {
    "default": Checked,
    **{name: partial(FayHerriot, name) for name in RULES},
    "james-stein": JamesStein,
    "sureshrink": SureShrink,
    "sure1": Sure1,
    "sure2": Sure2,
    "monm": MonM,
    "mon": Mon,
    "crossfit": CrossFit,
    "hb": HierarchicalBayes,
    "student": StudentT,
    "npmle": NPMLE,
    "spike-slab": SpikeSlab,
}


def find_rule(
    method: Any, table: Mapping[str, Callable[[], Estimator]] = SINGLE_RULES
) -> Estimator:
    """The estimator that a name stands for, in any letter case, or the estimator itself."""
    if isinstance(method, Estimator):
        return method
    if isinstance(method, str) and method.lower() in table:
        return table[method.lower()]()
    raise InputError(
        f"Unknown method {method!r}. Pass one of {', '.join(table)}, or an estimator such as "
        "ebf.CrossFit(learner=RandomForestRegressor())."
    )

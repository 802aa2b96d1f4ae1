"""Every method's name."""

from collections.abc import Callable
from typing import Any

from ebformula.estimators.auto import Auto
from ebformula.estimators.rules import SINGLE_RULES, find_rule
from ebformula.protocol import Estimator

METHODS: dict[str, Callable[[], Estimator]] = {**SINGLE_RULES, "auto": Auto}


def resolve(method: Any) -> Estimator:
    """The estimator that a method's name stands for, or the estimator itself."""
    return find_rule(method, METHODS)

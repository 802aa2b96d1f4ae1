"""The default learner for cross-fitting: a precision-weighted stack of regressions."""

from ebformula.learner.regressor import StackedRegressor

__all__ = ["StackedRegressor"]

"""The default learner for cross-fitting: a precision-weighted stack of regressions."""

from .regressor import StackedRegressor

__all__ = ["StackedRegressor"]

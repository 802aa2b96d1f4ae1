"""The package's errors and its warning."""

import sys
import warnings
from types import FrameType


class EBFormulaError(Exception):
    """The root of every error that ebformula raises."""


class InputError(EBFormulaError, ValueError):
    """The formula, the data or an argument cannot be used as given."""


class NotAvailableError(EBFormulaError, AttributeError):
    """The quantity does not exist for this method: a forest has no coefficients."""


class EBFormulaWarning(UserWarning):
    """The root of every warning that ebformula gives."""


def user_frame() -> tuple[FrameType, int]:
    """The frame that called into the package, and how many frames up from our caller it is."""
    frame, level = sys._getframe(1), 0
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("ebformula.", "functools")
    ):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str) -> None:
    """Warn at the user's line."""
    warnings.warn(message, EBFormulaWarning, stacklevel=user_frame()[1] + 1)


def check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    """Refuse a value that is not one of the choices."""
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(name: str, value: object, least: int) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}.")


def check_probability(name: str, value: object) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    if not hasattr(value, "__float__") or not 0 < value.__float__() < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.05; got {value!r}.")

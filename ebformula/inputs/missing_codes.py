"""Numbers that stand for a missing value, such as −999, told from real ones by their company."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import isinf
from types import TracebackType
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.errors import InputError, warn
from ebformula.inputs.messages import listing, rows_of
from ebformula.numerics.arrays import Array, Mask, Matrix

_FAR = 3.0  # times the largest real value: 9999 among years is, and 999 among hundreds is not
_FAR_IF_SHORT = 4.5  # counts often end near 99 by chance, but 99 among years of schooling is a code
_SHORT = 100  # below this a code has two digits at most
_ENOUGH_SIGNS = 20  # values that show a column cannot be negative, to convict a short code
_LONG_DIGITS = 7  # so many alike do not come up by chance
_BAND = 256  # rows laid end to end, since numpy is slow to reduce down short ones
_REMEDY = "Set such codes to NaN, as na_values= does in pandas.read_csv."


def _runs(digits: Iterable[int]) -> set[float]:
    """Runs of one digit, and the reasons that surveys count down from the nines: 998, 997."""
    runs = {int(str(digit) * n) for n in digits for digit in range(1 if n > 3 else 7, 10)}
    runs |= {10**n - k for n in digits for k in (2, 3)}
    runs |= {10**n - k for n in digits for k in (0.1, 0.01)}
    return {sign * round(float(run), 2) for run in runs for sign in (1, -1)}


def _in_both_precisions(codes: set[float]) -> frozenset[float]:
    """A float32 column has rounded its codes; those that became round numbers are left out."""
    rounded = {float(np.float32(code)) for code in codes if abs(code) < 1e30}
    return frozenset(codes | {code for code in rounded if code % 1000})


# The ends of the integer types; and the largest float32 and netCDF's fill, to any number of digits.
_LIMITS = {2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64} | {
    float(f"{fill:.{digits}e}")
    for fill in (3.4028234663852886e38, 9.969209968386869e36)
    for digits in range(2, 17)
}
_LONG = _in_both_precisions(
    _runs(range(_LONG_DIGITS, 16)) | {float(sign * x) for x in _LIMITS for sign in (1, -1)}
)
_CODES = _LONG | _in_both_precisions(
    _runs(range(2, _LONG_DIGITS))
    | {-9, -9.99, -111, -222, -333, -444, -555, -666, 996, 9996, -(2**15), 1 - 2**15, 2**15 - 1}
    | {2**16 - 1, -1e9, 1e20, 1e30, -1e30}
)


class Extent(NamedTuple):
    """The least and the greatest of some values, and how many there were."""

    low: float
    high: float
    size: int

    @classmethod
    def of(cls, values: Array) -> "Extent":
        """Missing values are passed over."""
        low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        return cls(float(low), float(high), len(values))

    def joined(self, other: "Extent") -> "Extent":
        """The extent of both sets of values."""
        return Extent(min(self.low, other.low), max(self.high, other.high), self.size + other.size)

    @property
    def is_clear(self) -> bool:
        """Whether the ends show that there is no code: one that stands out must be an end."""
        low, high, _ = self
        return not (low in _CODES or high in _CODES or isinf(low) or isinf(high))


_NOTHING = Extent(np.inf, -np.inf, 0)


class Suspect(NamedTuple):
    """A column to screen."""

    name: str
    values: Array
    strict: bool = True  # False where a code may do no harm, so that it is never an error
    advice: str = ""

    def where(self, used: Mask) -> "Suspect":
        """The column in those rows alone."""
        return self._replace(values=np.where(used, self.values, np.nan))


@dataclass(eq=False)
class Screen:
    """A block in which some columns are read. Long codes are refused before it starts.

    Other codes could be real. They are named in any error from the block, which they probably
    caused, and otherwise in one warning at its end.
    """

    index: pd.Index
    fitted: Mapping[str, Extent]  # new rows, which may be few, are judged in this company too
    extents: dict[str, Extent] = field(default_factory=dict)  # of each column's real values
    findings: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, suspects: Iterable[Suspect], index: pd.Index, fitted: Mapping[str, Extent] = {}
    ) -> "Screen":
        """Screen these columns."""
        screen = cls(index, fitted)
        for suspect in suspects:
            extent = Extent.of(suspect.values)
            screen.extents[suspect.name] = extent if extent.is_clear else screen._examine(suspect)
        return screen

    def add_matrix(self, matrix: Matrix, names: Sequence[str]) -> None:
        """Screen each column of an array or a sparse array too."""
        for k, (name, *ends) in enumerate(zip(names, *_column_ends(matrix), strict=True)):
            extent = Extent(ends[0], ends[1], len(self.index))
            if not extent.is_clear:
                column = matrix[:, [k]].toarray() if sparse.issparse(matrix) else matrix[:, [k]]
                extent = self._examine(Suspect(name, column[:, 0]))
            self.extents[name] = extent

    def _examine(self, suspect: Suspect) -> Extent:
        values, finite = suspect.values, np.isfinite(suspect.values)
        candidates = pd.unique(values[pd.Index(values).isin(_CODES)]).tolist()
        others = Extent.of(values[finite & ~np.isin(values, candidates)])
        others = others.joined(self.fitted.get(suspect.name, _NOTHING))
        codes, others = _convict(candidates, others)
        coded: Mask = np.isin(values, codes)
        if codes:
            finding = (
                f"{suspect.name!r} is {listing(map(_plain, codes))} in {rows_of(self.index, coded)}"
                f"{_company(others)}. That looks like a code for a missing value."
            )
            if suspect.strict and any(x in _LONG and _stands_out(x, others) for x in codes):
                raise InputError(f"{finding} {_REMEDY} {suspect.advice}".strip())
            self.findings.append(finding)
        return Extent.of(values[finite & ~coded])

    def explain(self, message: str) -> str:
        """The message of a fault that codes may have caused, with those that were found."""
        findings, self.findings = self.findings, []
        return " ".join([message, *findings, _REMEDY]).strip() if findings else message

    def report(self) -> None:
        """Warn of the codes that nothing has yet explained."""
        if self.findings:
            warn(self.explain("") + " As they stand, they are used as real values.")

    def __enter__(self) -> "Screen":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self.report()
        elif isinstance(error, InputError):
            error.args = (self.explain(str(error)),)


def _column_ends(matrix: Matrix) -> tuple[list[float], list[float]]:
    """Each column's least and greatest value."""
    n, p = matrix.shape
    ends = []
    for end, start in [(np.fmin, np.inf), (np.fmax, -np.inf)]:
        if sparse.issparse(matrix):
            found = np.where(np.bincount(matrix.indices, minlength=p) < n, 0, start)
            end.at(found, matrix.indices, matrix.data)
        else:
            rows = matrix
            if matrix.flags.c_contiguous and p and n > _BAND:
                cut = n - n % _BAND
                bands = end.reduce(matrix[:cut].reshape(-1, _BAND * p))
                rows = np.vstack([bands.reshape(_BAND, p), matrix[cut:]])
            found = end.reduce(rows, initial=start)
        ends.append(found.tolist())
    return ends[0], ends[1]


def _convict(candidates: Sequence[float], others: Extent) -> tuple[list[float], Extent]:
    """The candidates that are codes. Each that is not joins the others, and may clear the next."""
    codes = []
    for value in sorted(candidates, key=abs):
        is_end = not others.low <= value <= others.high
        if _stands_out(value, others) or (value in _LONG and is_end):
            codes.append(value)
        else:
            others = others.joined(Extent(value, value, 1))
    return codes, others


def _stands_out(value: float, others: Extent) -> bool:
    """Whether it is far beyond the others, or alone in being negative."""
    is_short = abs(value) < _SHORT
    largest = max(-others.low, others.high)
    if largest <= 0:
        return value in _LONG  # beside nothing but zeros it is a dummy, however that is coded
    if value < 0 <= others.low and (not is_short or others.size >= _ENOUGH_SIGNS):
        return True
    return abs(value) > max((_FAR_IF_SHORT if is_short else _FAR) * largest, _SHORT / 10)


def _company(others: Extent) -> str:
    if others.low > others.high:
        return ""
    return f", while its other values run from {others.low:.6g} to {others.high:.6g}"


def _plain(value: float) -> float:
    """A code as its file spells it."""
    return int(value) if value.is_integer() and abs(value) <= 2**64 else float(f"{value:.7g}")

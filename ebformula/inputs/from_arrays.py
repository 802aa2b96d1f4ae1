"""Reading arrays: z, a matrix X that is used as given, and standard errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ebformula.errors import InputError
from ebformula.inputs.columns import HUGE, as_numbers, normalise
from ebformula.inputs.frame import Frame, as_series, is_record, shared_index
from ebformula.inputs.messages import listing, refuse
from ebformula.inputs.missing_codes import Screen, Suspect
from ebformula.inputs.reader import Covariates, Reader, Source, has_response
from ebformula.inputs.responses.base import NO_STANDARD_ERROR
from ebformula.inputs.responses.choose import choose_response
from ebformula.inputs.responses.covariance import Covariance
from ebformula.inputs.responses.estimated import has_own_se
from ebformula.layout import Layout
from ebformula.numerics.arrays import Array, Indices, Mask, Matrix


class ArrayReader(Reader):
    """`EBModel(z, X, se=se)`. `errors` holds se, or whichever arguments take its place."""

    def __init__(
        self,
        z: Any,
        X: Any,
        errors: Mapping[str, Any],
        known: bool,
        cov: Any,
        offset: Any,
        scale: Any,
        transform: str | None,
        zero_se: str | None,
    ) -> None:
        labels = {name: _name(values, name) for name, values in errors.items()}
        V = None if cov is None else Covariance.read(cov, "cov")
        self.response = choose_response(_name(z, "z"), labels, known, transform, zero_se, V)
        index = _index(z=z, X=X, **errors, offset=offset, scale=scale)
        self.frame = Frame(X if isinstance(X, pd.DataFrame) else pd.DataFrame(index=index))
        self._given = {"X": X is not None, "offset": offset is not None, "scale": scale is not None}
        source, self.names, self.scale_names = _Matrices.of(X, offset, scale, index)
        tables = {"X": (X, self.names), "scale": (scale, self.scale_names)}
        self._named = {name: names for name, (given, names) in tables.items() if _is_table(given)}
        self.frame.kept = self.frame.names
        given = self._vectors({"z": z, **errors}, index)
        with self._screen(given, source, index) as screen:
            observed = self.response.observe(given.pop("z"), given, index)
            self.layout, self.extents = self.lay_out(observed, source, index), screen.extents

    def _vectors(self, arrays: Mapping[str, Any], index: pd.Index) -> dict[str, Array]:
        names = ["z", *self.response.labels]
        return {name: _vector(arrays.get(name, np.nan), name, index) for name in names}

    def _screen(self, given: dict[str, Array], source: "_Matrices", index: pd.Index) -> Screen:
        labels, covariates = {"z": self.response.z_name, **self.response.labels}, source.covariates
        suspects = {name: Suspect(labels[name], values) for name, values in given.items()}
        if "se" in given:
            se = suspects["se"]._replace(advice=NO_STANDARD_ERROR)
            suspects["se"] = se.where(has_own_se(given["n"])) if "n" in given else se
        if self._given["offset"]:
            suspects["offset"] = Suspect("offset", covariates.offset)
        screen = Screen.of(suspects.values(), index, self.extents)
        screen.add_matrix(covariates.X, self.names)
        if covariates.W is not None:
            screen.add_matrix(covariates.W, [f"scale: {name}" for name in self.scale_names])
        return screen

    def read(self, data: Any, **arrays: Any) -> tuple[Frame, Layout]:
        """New rows: a matrix like X, or a table with its columns and perhaps those of z and se."""
        errors = list(self.response.labels)
        if unknown := set(arrays) - {"X", "z", *errors, "offset", "scale"}:
            raise InputError(
                f"Unknown argument {listing(unknown)}: use z, {', '.join(errors)}, offset or scale."
            )
        for name, columns in self._named.items():
            if _is_table(arrays.get(name)) or _is_row(arrays.get(name), columns):
                arrays[name] = _select(Frame(arrays[name]), columns)
        if _is_table(data) or _is_row(data, [*self.names, self.response.z_name]):
            arrays = self._from_table(Frame(data), arrays)
        elif data is not None:
            arrays["X"] = data
        self._check_given(arrays)
        index = _index(**arrays)
        source, *names = _Matrices.of(
            arrays.get("X"), arrays.get("offset"), arrays.get("scale"), index
        )
        for label, new, old in zip(
            ["X", "scale"], names, [self.names, self.scale_names], strict=True
        ):
            if len(new) != len(old):
                raise InputError(f"{label} has {len(new)} columns, but the fit had {len(old)}.")
        vectors = self._vectors(arrays, index)
        with self._screen(vectors, source, index):
            observed = self.response.observe(vectors.pop("z"), vectors, index)
            return Frame(pd.DataFrame(index=index)), self.lay_out_new(observed, source, index)

    def _check_given(self, arrays: Mapping[str, Any]) -> None:
        errors = list(self.response.labels)
        for name, given in self._given.items():
            if given != (name in arrays) and (given or name != "X"):
                verb = "needs" if given else "was fitted without"
                raise InputError(f"This model {verb} {name}, so new units must match.")
        # A unit that was not sampled may still have a population.
        needed = [name for name in ["z", *errors] if name != "population" or "z" in arrays]
        if len({name in arrays for name in needed}) > 1:
            raise InputError(
                f"New units need both z and {', '.join(errors)} to be shrunk, or neither to get "
                "the prior mean."
            )

    def _from_table(self, frame: Frame, arrays: dict[str, Any]) -> dict[str, Any]:
        X = (
            _select(frame, self.names)
            if self._given["X"]
            else pd.DataFrame({"Intercept": 1.0}, frame.index)
        )
        arrays = {"X": X} | arrays
        z = self.response.z_name
        absent = {name: label for name, label in self.response.labels.items() if name not in arrays}
        if "z" not in arrays and has_response(frame, (z,), tuple(absent.values()), set(self.names)):
            arrays |= {name: frame.raw(label) for name, label in {"z": z, **absent}.items()}
        return arrays


@dataclass(frozen=True, eq=False)
class _Matrices(Source):
    """Covariates that are already numbers."""

    covariates: Covariates
    holes: dict[str, Mask]

    @classmethod
    def of(
        cls, X: Any, offset: Any, scale: Any, index: pd.Index
    ) -> tuple["_Matrices", list[str], list[str]]:
        """The matrices, with the names of X's columns and of scale's."""
        matrix, names = (
            (np.ones((len(index), 1)), ["Intercept"]) if X is None else _matrix(X, "X", index)
        )
        W, scale_names = (None, []) if scale is None else _matrix(scale, "scale", index)
        known = np.zeros(len(index)) if offset is None else _vector(offset, "offset", index).copy()
        holes = _holes(matrix, names, index) | _holes(known[:, None], ["offset"], index)
        if W is not None:
            W = sparse.csr_array(W).toarray()
            holes |= _holes(W, [f"scale: {name}" for name in scale_names], index)
        return cls(Covariates(matrix, known, W), holes), names, scale_names

    def missing(self) -> dict[str, Mask]:
        return self.holes

    def fitted(self, rows: slice | Indices) -> Covariates:
        return self.covariates if isinstance(rows, slice) else self.covariates.take(rows)

    def others(self, rows: Indices, sampled: Mask) -> tuple[Covariates, Indices]:
        return self.covariates.take(rows), rows


def _holes(matrix: Matrix, names: list[str], index: pd.Index) -> dict[str, Mask]:
    """Each column's missing rows. An infinite value is an error."""
    with np.errstate(invalid="ignore", over="ignore"):
        suspects = np.flatnonzero(~(np.abs(np.ones(len(index)) @ matrix) < HUGE))
    holes = {}
    for k in suspects:
        column = sparse.csr_array(matrix[:, [k]]).toarray()[:, 0]
        refuse(
            np.abs(column) >= HUGE,
            index,
            f"The covariate {names[k]!r} is infinite",
            "Correct it, or set it to NaN.",
        )
        holes[names[k]] = np.isnan(column)
    return holes


def _select(frame: Frame, names: list[str]) -> pd.DataFrame:
    """The named columns, in the order of the fit."""
    return pd.DataFrame({name: frame.raw(name).array for name in names}, index=frame.index)


def _is_table(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def _is_row(data: Any, columns: list[str]) -> bool:
    """Whether a Series is a row with such columns, and not a column whose rows have names."""
    return is_record(data) and data.index.isin(columns).any()


def _name(values: Any, default: str) -> str:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else default


def _index(**arguments: Any) -> pd.Index:
    """The index that pandas arguments share, or positions."""
    index = shared_index(arguments.items())
    if index is not None:
        return index
    for values in arguments.values():
        if shape := getattr(values, "shape", ()):
            return pd.RangeIndex(shape[0])
        if hasattr(values, "__len__") and not isinstance(values, str | Mapping):
            return pd.RangeIndex(len(values))
    raise InputError(
        "z or X must have a value for each unit. For a formula, use ebf.eb(formula, data)."
    )


def _vector(values: Any, name: str, index: pd.Index) -> Array:
    if isinstance(values, int | float | np.number):
        return np.full(len(index), float(values))
    if type(values) is not np.ndarray or values.dtype != float or values.ndim != 1:
        series = as_series(values, name)
        values = as_numbers(normalise(series), name, index) if len(series) == len(index) else series
    if len(values) != len(index):
        raise InputError(f"{name} has {len(values):,} values for {len(index):,} units.")
    return values


def _matrix(values: Any, name: str, index: pd.Index) -> tuple[Matrix, list[str]]:
    """A copy as floats, and its columns' names."""
    names = None
    if sparse.issparse(values):
        matrix = sparse.csr_array(values, dtype=float, copy=True)
    elif _is_table(values) or isinstance(values, pd.Series):
        frame = Frame(
            values.to_frame(_name(values, "x1")) if isinstance(values, pd.Series) else values
        )
        advice = f"{name} is used as given; a formula, ebf.eb(), codes factors for you."
        names, matrix = frame.names, np.empty((len(frame), len(frame.names)), order="F")
        for k, column in enumerate(names):
            matrix[:, k] = as_numbers(frame[column], column, frame.index, advice)
    else:
        try:
            matrix = np.ma.filled(np.ma.array(values, dtype=float, copy=True), np.nan).view(
                np.ndarray
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a matrix of numbers: {error}.") from error
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[0] != len(index):
        raise InputError(
            f"{name} must have a row for each of {len(index):,} units; got shape {matrix.shape}."
        )
    return matrix, names or _default_names(matrix)


def _default_names(matrix: Matrix) -> list[str]:
    """statsmodels' names: const for a leading column of ones, then x1, x2 and so on."""
    first = matrix[:, :1]
    constant = bool(first.size) and first.min() == first.max() == 1
    return ["const"] * int(constant) + [f"x{k + 1}" for k in range(matrix.shape[1] - constant)]

"""Reading a formula and a frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebformula.errors import InputError, warn
from ebformula.formula.design import NOT_FINITE, Design
from ebformula.formula.error_part import ErrorPart
from ebformula.formula.expression import Expression
from ebformula.formula.functions import held_rows
from ebformula.formula.operands import read_numbers, suspects
from ebformula.formula.shared_syntax import split_shared
from ebformula.formula.shared_terms import check_together, term_reader
from ebformula.formula.syntax import Outline
from ebformula.inputs.frame import Frame
from ebformula.inputs.messages import refuse, rows_of
from ebformula.inputs.missing_codes import Screen
from ebformula.inputs.reader import Covariates, Reader, Source, has_response
from ebformula.inputs.responses.base import NO_STANDARD_ERROR
from ebformula.inputs.responses.choose import choose_response
from ebformula.inputs.responses.estimated import has_own_se
from ebformula.layout import Layout, Observations
from ebformula.numerics.arrays import Array, Indices, Mask, Matrix
from ebformula.shared.term import SharedTerm

_SCALE_FORM = 'scale takes covariates alone, as in scale="~ w" or scale="~ log(se)".'


class FormulaReader(Reader):
    """`response ~ covariates | standard error`."""

    def __init__(
        self,
        formula: str,
        data: Any,
        caller: Mapping[str, Any],
        scale: str | None,
        transform: str | None,
        zero_se: str | None,
    ) -> None:
        outline = Outline.of(formula)
        self.formula, self.frame = formula, Frame(data)
        self.z = Expression.parse(outline.response or "", self.frame, caller)
        self.error = ErrorPart.parse(outline.error or "", self.frame, caller)
        labels = {name: each.label for name, each in self.error.arguments.items()}
        self.response = choose_response(
            self.z.label, labels, self.error.known, transform, zero_se, self.error.covariance
        )
        fixed, spellings = split_shared(outline.covariates)
        self.terms, texts = [term_reader(each, self.frame, caller) for each in spellings], [fixed]
        if scale is not None:
            text, shared = split_shared(Outline.of(scale, _SCALE_FORM, ("~", "")).covariates)
            if shared:
                raise InputError(_SCALE_FORM)
            texts.append(text)
        labelling = [name for term in self.terms for each in term.groups for name in each.columns]
        taken = {*self.z.columns, *self.error.columns, *labelling}
        self.designs = [Design.parse(text, self.frame, caller, taken) for text in texts]
        self._check_roles()
        self.names, self.scale_names = self.designs[0].names, self.designs[1].names if scale else []
        self.frame.kept = [*self.z.columns, *self.error.columns, *self.columns]
        with self._screen(self.frame, sampled=True) as screen:
            source = _Table(self, self.frame, screen, strict=False)
            self.layout = self.lay_out(self._observe(self.frame), source, self.frame.index)
        self.extents = screen.extents
        self.effect_labels = [term.nodes for term in self.terms]

    @property
    def columns(self) -> list[str]:
        """The columns that the middle of the formula, and any scale, use."""
        return [name for each in self.designs for name in each.columns] + [
            name for each in self.terms for name in each.columns
        ]

    def read(self, data: Any, **arrays: Any) -> tuple[Frame, Layout]:
        """New rows: sampled if the frame has the response's columns, and otherwise not."""
        if arrays:
            raise InputError(
                f"This model has a formula: pass {', '.join(arrays)} as columns of data."
            )
        frame = Frame(data)
        sampled = has_response(frame, self.z.columns, self.error.columns, set(self.columns))
        with self._screen(frame, sampled) as screen:
            observed = self._observe(frame) if sampled else self._observe_nothing(frame)
            source = _Table(self, frame, screen, strict=True)
            return frame, self.lay_out_new(observed, source, frame.index)

    def _screen(self, frame: Frame, sampled: bool) -> Screen:
        """Look for missing-value codes in the columns themselves, since a term can disguise one."""
        designs = [*self.designs, *(design for term in self.terms for design in term.designs)]
        covariates = [each for design in designs for each in design.quantities]
        operands = [(each, "") for term in self.terms for each in term.operands]
        if sampled:
            errors = self.error.arguments.items()
            operands += [(self.z, ""), *((x, NO_STANDARD_ERROR * (k == "se")) for k, x in errors)]
        labels = [each for term in self.terms for each in term.free_labels]
        found = suspects(frame, operands, covariates, labels)
        if sampled and (size := self.error.arguments.get("n")) is not None:
            others = {*size.columns, *self.z.columns, *self.columns}
            own, n = set(self.error.arguments["se"].columns), read_numbers(size.unused(), frame)
            found = [x.where(has_own_se(n)) if x.name in own - others else x for x in found]
        return Screen.of(found, frame.index, self.extents)

    def _observe(self, frame: Frame) -> Observations:
        z = read_numbers(self.z, frame)
        given = {
            name: read_numbers(each, frame, is_error=name == "se", beside=z)
            for name, each in self.error.arguments.items()
        }
        return self.response.observe(z, given, frame.index)

    def _observe_nothing(self, frame: Frame) -> Observations:
        """Rows that were not sampled, which may still have a population."""
        nothing = np.full(len(frame), np.nan)
        given = dict.fromkeys(self.response.labels, nothing)
        population = self.error.arguments.get("population")
        if population is not None and set(population.columns) <= set(frame.names):
            given["population"] = read_numbers(population, frame)
        return self.response.observe(nothing, given, frame.index)

    def _check_roles(self) -> None:
        used = set(self.columns)
        own = set(self.z.columns) - set(self.error.columns) or set(self.z.columns)
        if not own:
            raise InputError(f"The response {self.z.label!r} must use a column of the data.")
        if own <= used:
            raise InputError(
                f"The response {self.z.label!r} is also among the covariates, where its noise "
                "would pass for signal. Remove it from the right of the ~."
            )
        if "se" in self.error.arguments and not self.error.known:
            se, *others = self.error.arguments.values()
            noisy = set(se.columns).difference(*(each.columns for each in others))
            self.predicts_from_se = bool(noisy) and noisy <= set(self.designs[0].columns)
            if self.predicts_from_se and others:
                warn(
                    f"{se.label!r} was estimated with {self.z.label!r}, so as a covariate it "
                    "passes noise off as signal. Use the sample size instead, as in "
                    f"log({others[0].label})."
                )
        if len(self.designs) > 1 and (self.designs[1].offsets or not len(self.designs[1].terms)):
            raise InputError(f"scale needs a term, and takes no offset. {_SCALE_FORM}")


@dataclass(frozen=True, eq=False)
class _Table(Source):
    """A frame seen through a reader's designs. A `strict` one refuses levels that are new."""

    reader: FormulaReader
    frame: Frame
    screen: Screen
    strict: bool

    def missing(self) -> dict[str, Mask]:
        return {name: self.frame[name].missing() for name in self.reader.columns}

    def fitted(self, rows: slice | Indices) -> Covariates:
        matrices = [design.fit(self.frame, rows) for design in self.reader.designs]
        shared = tuple(term.read(self.frame, rows, fitting=True) for term in self.reader.terms)
        check_together(shared)
        return _covariates(matrices, shared, not any(term.is_own for term in shared))

    def others(self, rows: Indices, sampled: Mask) -> tuple[Covariates | None, Indices]:
        rows = rows[~self._unusable(rows, sampled)]
        if not len(rows):
            return None, rows
        held: list[Mask] = []
        token = held_rows.set(held)
        try:
            matrices = [design.apply(self.frame, rows) for design in self.reader.designs]
            shared = tuple(term.read(self.frame, rows, fitting=False) for term in self.reader.terms)
        finally:
            held_rows.reset(token)
        if np.any(held):
            message = (
                f"A covariate in {rows_of(self.frame.index[rows], np.any(held, axis=0))} is "
                "outside the range that its spline was fitted on, and is held at the boundary."
            )
            warn(self.screen.explain(message))
        return _covariates(matrices, shared), rows

    def _unusable(self, rows: Indices, sampled: Mask) -> Mask:
        index, unusable, reasons = self.frame.index[rows], np.zeros(len(rows), dtype=bool), []
        slopes = [design for term in self.reader.terms for design in term.designs]
        for design in [*self.reader.designs, *slopes]:
            for term, bad, unseen in design.faults(self.frame, rows):
                if unseen:
                    problem = f"{term.label!r} has a level that no fitted row has ({unseen})"
                    refuse(
                        bad & self.strict,
                        index,
                        problem,
                        "Merge it with another, or drop those rows.",
                    )
                else:
                    # A term in the standard error, such as log(n), has no value without a sample.
                    excused = ~sampled & bool({*term.columns} & {*self.reader.error.columns})
                    problem = f"The covariate {term.label!r} is infinite or undefined"
                    refuse(bad & ~excused, index, problem, NOT_FINITE)
                reasons.append(f"{problem} in {rows_of(index, bad)}.")
                unusable |= bad
        if reasons:
            warn(f'{" ".join(reasons)} Those rows have status "no covariates", and no estimate.')
        return unusable


def _covariates(
    matrices: list[tuple[Matrix, Array]], shared: tuple[SharedTerm, ...], row_effect: bool = True
) -> Covariates:
    (X, offset), *scale = matrices
    W = scale[0][0] if scale else None
    return Covariates(
        X, offset, W if W is None or isinstance(W, np.ndarray) else W.toarray(), shared, row_effect
    )

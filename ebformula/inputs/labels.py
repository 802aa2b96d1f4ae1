"""Labels of groups and areas, and their codes."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from ebformula.errors import InputError, warn
from ebformula.inputs.columns import Column, normalise
from ebformula.inputs.foreign import EXACT_INTEGERS
from ebformula.inputs.messages import listing
from ebformula.inputs.missing_codes import Suspect
from ebformula.numerics.arrays import Indices

_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")
_PADDED = re.compile(r"0*([0-9]+)(\.0+)?")
_ALIKE = 0.8  # difflib's ratio for one wrong letter in five
_MISSING_WORDS = ("na", "n/a", "nan", "null", "none", "missing", "unknown", ".", "-", "?", "<na>")


def as_labels(values: pd.Series | Column) -> pd.Index:
    """The labels in one form, whatever their dtype: whole numbers as integers, text stripped."""
    column = values if isinstance(values, Column) else normalise(values)
    if not column.is_factor:
        return _plain_labels(column)
    levels = _plain_labels(normalise(column.values.categories.to_series()))
    codes = column.values.codes
    if (codes < 0).any():
        return pd.Index(np.array([*levels, None], dtype=object)[codes], dtype=object)
    return levels[codes]


def _plain_labels(column: Column) -> pd.Index:
    values = column.values
    if column.is_numeric and np.all((values == values.round()) & (abs(values) < EXACT_INTEGERS)):
        return pd.Index(values.astype(np.int64))
    return pd.Index(np.asarray(values))


def places_among(labels: pd.Index, among: pd.Index) -> Indices:
    """Each label's place among some distinct ones, or −1.

    A file's header is text, and so is a column with one stray word. So where only one side is
    text, it is read as the other's kind: "06" finds 6, unless "6" would too.
    """
    if _is_text(labels) == _is_text(among):
        return among.get_indexer(labels)
    codes, distinct = labels.factorize()
    as_numbers = (among if _is_text(labels) else labels).dtype.kind in "iuf"
    wanted, known = (_keys(each, as_numbers) for each in (distinct, among))
    places = dict(zip(known, range(len(known)), strict=True))
    return np.array([places.get(key, -1) for key in wanted] + [-1], dtype=np.intp)[codes]


def _keys(labels: pd.Index, as_numbers: bool) -> list[object]:
    """What labels of either kind have in common. Two that would share a key match nothing."""
    keys: list[object] = list(
        map(_number, labels) if as_numbers else labels.to_flat_index().astype(str)
    )
    counts = Counter(keys)
    return [key if counts[key] == 1 else object() for key in keys]


def _number(label: object) -> object:
    """Exact, since floats would merge long ids."""
    text = str(label).strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def _is_text(labels: pd.Index) -> bool:
    return bool(pd.api.types.infer_dtype(labels) == "string")


def label_suspects(column: Column, name: str) -> list[Suspect]:
    """Labels that are numbers may be codes too, which would put unrelated rows together."""
    return [Suspect(name, column.values, strict=False)] if column.is_numeric else []


def check_levels(levels: pd.Index, name: str) -> None:
    """Warn of distinct labels that may have been merged by rounding, or split by spelling."""
    if levels.dtype.kind == "f" and (abs(levels[np.isfinite(levels)]) >= EXACT_INTEGERS).any():
        warn(
            f"The labels in {name!r} are floats beyond 2⁵³, so different ones may have been "
            'rounded into one. Read them as text, or with dtype="Int64".'
        )
    if levels.dtype.kind not in "OU":
        return
    if len(twins := levels[pd.Index(map(_spelling, levels.tolist())).duplicated(keep=False)]):
        warn(
            f"{name!r} has levels that look like one spelled two ways, and are kept apart: "
            f"{listing(twins)}."
        )


def check_groups(levels: pd.Index, name: str) -> None:
    """The same for labels that get no coefficient, where a stray one would go unseen."""
    check_levels(levels, name)
    if not _is_text(levels) or not (stray := levels.str.casefold().isin(_MISSING_WORDS)).any():
        return
    if not stray.all() and all(map(_NUMBER.fullmatch, levels[~stray])):
        warn(
            f"{name!r} has {listing(levels[stray])} among labels that are numbers, and it is used "
            "as a label too. If it stands for a missing value, set it to NaN."
        )


def check_islands(islands: pd.Index, listed: pd.Index) -> None:
    """Warn of an area that has no neighbours perhaps only because its name is misspelled."""
    if not (_is_text(islands) and _is_text(listed)):
        return
    # Labels with different digits are different areas, however alike they look.
    by_digits: dict[str, dict[str, str]] = defaultdict(dict)
    for label in listed:
        by_digits[_digits(label)][_spelling(label)] = label
    for island in islands:
        rivals = by_digits[_digits(island)]
        if close := difflib.get_close_matches(_spelling(island), rivals, 1, _ALIKE):
            warn(
                f"W has no pair for {island!r}, so it is taken for an island, but W has "
                f"{rivals[close[0]]!r}. Spell them alike, or list the island as a pair with itself."
            )
            return


def _digits(label: str) -> str:
    return "".join(filter(str.isdigit, label)).lstrip("0")


def _spelling(level: object) -> str:
    """A level without its case, spacing, letter widths, final full stop or padding of zeros."""
    text = "".join(unicodedata.normalize("NFKC", str(level)).casefold().split()).rstrip(".")
    return whole[1] if (whole := _PADDED.fullmatch(text)) else text


@dataclass(frozen=True, eq=False)
class Coder:
    """The labels of the fitted rows, in order. Any other label gets a code after theirs."""

    known: pd.Index

    @classmethod
    def of(cls, labels: pd.Index) -> "Coder":
        """Learn these labels."""
        return cls(labels.unique().sort_values())

    def __call__(self, labels: pd.Index) -> Indices:
        """Each label's code."""
        codes = places_among(labels, self.known)
        if (new := codes < 0).any():
            codes[new] = len(self.known) + labels[new].factorize(sort=True)[0]
        return codes


def locate(known: pd.Index, labels: pd.Index, what: str) -> Indices:
    """Each label's place among the `known` ones, whatever their dtypes; −1 if it has none."""
    if known.nlevels == labels.nlevels == 1:
        known, labels = as_labels(known.to_series()), as_labels(labels.to_series())
    if not known.is_unique:
        raise InputError(
            f"The labels of {what} repeat ({listing(known[known.duplicated()].unique(), 3)}), so "
            "rows cannot be matched to them. Give each its own."
        )
    return places_among(labels, known)

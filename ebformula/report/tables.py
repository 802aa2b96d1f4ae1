"""Plain tables of text, and how numbers are written in them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ebformula.findings import Note


def number(value: float) -> str:
    """Four significant digits, so that a small coefficient never prints as zero."""
    if np.isnan(value):
        return "n/a"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value + 0.0:.4g}"


def p_value(value: float) -> str:
    """Three decimals, or a bound."""
    return "n/a" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


@dataclass(frozen=True)
class Table:
    """Rows of text, each starting with its label."""

    title: str
    rows: Sequence[Sequence[Note | str]]
    header: list[str] | None = None

    @classmethod
    def of_facts(cls, title: str, facts: Mapping[str, Note | str | None]) -> "Table":
        """A label and a value on each line. None is left out."""
        return cls(title, [[label, text] for label, text in facts.items() if text is not None])

    @classmethod
    def of_frame(cls, title: str, frame: pd.DataFrame, most: int = 40) -> "Table":
        """Numbers under headings. Of more than `most` rows, the first and last are shown."""
        if len(frame) > most:
            title = f"{title} (the first and last {most // 2} of {len(frame):,})"
            frame = pd.concat([frame.head(most // 2), frame.tail(most // 2)])
        formats = [p_value if name.startswith("P>") else number for name in frame.columns]
        rows = [
            [str(label), *(show(value) for show, value in zip(formats, values, strict=True))]
            for label, values in zip(frame.index, frame.to_numpy(), strict=True)
        ]
        return cls(title, rows, ["", *frame.columns])

    def cells(self, write: Callable[[Note | str], str] = str) -> list[list[str]]:
        """The header, if there is one, and the rows, each cell on one line."""
        rows = [self.header, *self.rows] if self.header else self.rows
        return [[" ".join(write(cell).split()) for cell in row] for row in rows]


def finding(note: Note | str) -> str:
    """What a paper says of it."""
    return note if isinstance(note, str) else note.finding


def distinct_names(names: list[str]) -> list[str]:
    """Number the names that repeat."""
    return [
        f"{name} ({k + 1})" if (k := names[:i].count(name)) else name
        for i, name in enumerate(names)
    ]


def interval_heads(alpha: float) -> list[str]:
    """The headings of an interval's two columns."""
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]

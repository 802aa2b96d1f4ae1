"""A statsmodels `Summary` in which users' labels stay text in every format."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from ebformula.findings import Note
from ebformula.report.tables import Table, finding

_WIDTH = 88
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after a line break they would be its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "γ": r"$\gamma$",
    "σ": r"$\sigma$",
    "χ": r"$\chi$",
    "²": r"$^2$",
    "×": r"$\times$",
}
# A spreadsheet would run a cell that starts so, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]?[\d.]+(e[-+]?\d+)?%?$)\s*[=+\-@]")


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def _csv(rows: list[list[str]]) -> str:
    output = io.StringIO()
    safe = [["'" + cell if _FORMULA.match(cell) else cell for cell in row] for row in rows]
    csv.writer(output, lineterminator="\n").writerows(safe)
    return output.getvalue()


class SafeTable(SimpleTable):
    """One table. statsmodels lays out no format safely for arbitrary labels, so these do."""

    def __init__(self, table: Table) -> None:
        self.plain = table
        self.cells = table.cells()
        super().__init__(self.cells, title=table.title)

    def __reduce__(self) -> tuple[Any, ...]:
        return SafeTable, (self.plain,)

    def as_text(self, **_: Any) -> str:
        """Aligned columns under the title."""
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        pad = str.rjust if self.plain.header else str.ljust
        lines = [
            "  ".join([label.ljust(widths[0]), *map(pad, rest, widths[1:])]).rstrip()
            for label, *rest in self.cells
        ]
        return "\n".join([f"-- {self.plain.title} ".ljust(_WIDTH, "-"), *lines])

    def as_html(self, **_: Any) -> str:
        """An HTML table."""
        lines = [f"<caption>{html.escape(self.plain.title)}</caption>"]
        for k, row in enumerate(self.cells):
            tags = [
                "th" if j == 0 or (k == 0 and self.plain.header) else "td" for j in range(len(row))
            ]
            cells = (
                f"<{tag}>{html.escape(cell)}</{tag}>" for tag, cell in zip(tags, row, strict=True)
            )
            lines.append(f"<tr>{''.join(cells)}</tr>")
        # The second class stops a notebook from reading a $ in a label as mathematics.
        return "\n".join(
            ['<table class="simpletable tex2jax_ignore mathjax_ignore">', *lines, "</table>"]
        )

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        """A tabular that needs the booktabs package."""
        count = len(self.cells[0])
        lines = [" & ".join(map(_latex, row)) + r" \\" for row in self.plain.cells(finding)]
        lines.insert(1 if self.plain.header else 0, r"\midrule")
        columns = "r" * (count - 1) if self.plain.header else r"p{0.6\linewidth}"
        title = rf"\multicolumn{{{count}}}{{l}}{{\textbf{{{_latex(self.plain.title)}}}}} \\"
        body = [
            rf"\begin{{tabular}}{{l{columns}}}",
            r"\toprule",
            title,
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join([r"\begin{center}", *body, r"\end{center}"] if center else body)

    def as_csv(self, **_: Any) -> str:
        """Quoted cells under the title."""
        return _csv([[self.plain.title], *self.cells])


class SafeSummary(Summary):
    """Tables, then notes."""

    def __init__(self, tables: list[Table], notes: Sequence[Note | str]) -> None:
        self.tables, self.notes = [SafeTable(table) for table in tables], notes
        self.extra_txt = "\n".join(map(str, notes)) or None

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self) -> str:
        """For a terminal."""
        notes = [textwrap.fill(f"Note: {note}", _WIDTH) for note in self.notes]
        return "\n".join([*(table.as_text() for table in self.tables), "-" * _WIDTH, *notes])

    def as_html(self) -> str:
        """For a notebook."""
        notes = [f"<p>Note: {html.escape(str(note))}</p>" for note in self.notes]
        return "\n".join([*(table.as_html() for table in self.tables), *notes])

    def as_latex(self) -> str:
        """For a paper that loads booktabs. It leaves out the advice."""
        notes = [f"Note: {_latex(finding(note))}" for note in self.notes]
        return "\n\n".join([*(table.as_latex_tabular() for table in self.tables), *notes])

    def as_csv(self) -> str:
        """For a spreadsheet."""
        notes = _csv([["Note", str(note)] for note in self.notes])
        return "\n".join([*(table.as_csv() for table in self.tables), notes])

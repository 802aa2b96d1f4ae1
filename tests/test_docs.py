"""Every Python block in the README and the manual runs, and the README shows its real output."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page, "python")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, capsys):
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert all(shown in printed for shown in blocks(page, "text"))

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


def run(page):
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_sound_results(page, capsys):
    run(page)
    printed = capsys.readouterr().out
    assert bool(printed) == any("print(" in block for block in blocks(page, "python"))
    assert not re.search(r"\b(nan|inf)\b|<[\w.]+ object at", printed)


def test_the_readme_shows_its_real_output(capsys):
    run(ROOT / "README.md")
    (shown,) = blocks(ROOT / "README.md", "text")
    number, printed = r"\d+\.\d+", capsys.readouterr().out.strip().splitlines()
    for ours, theirs in zip(shown.splitlines(), printed, strict=True):
        if ours.startswith(("Risk", "Estimated gain")):
            # These are Monte Carlo figures, and rounding decides which unit gets which draw.
            found, expected = (list(map(float, re.findall(number, x))) for x in (ours, theirs))
            assert found == pytest.approx(expected, rel=0.02)
            ours, theirs = (re.sub(number, "", x) for x in (ours, theirs))
        assert ours == theirs

"""Draw the README's picture by running the README's example."""

import re
from pathlib import Path

from matplotlib import pyplot

here = Path(__file__).parent
readme = (here.parent / "README.md").read_text(encoding="utf-8")
exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1])
pyplot.savefig(here / "gamma.png", dpi=90)

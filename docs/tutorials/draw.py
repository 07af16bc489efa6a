"""Run each tutorial in this folder, which redraws its pictures."""

import os
import re
from pathlib import Path

os.chdir(Path(__file__).parent)
for page in sorted(Path().glob("*.md")):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    exec("\n".join(blocks), {"__name__": "__main__"})

"""Run each tutorial in this folder, which redraws its pictures."""

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent.resolve()

with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    Path("examples").symlink_to(FOLDER.parents[1] / "examples")
    for page in [FOLDER / f"{name}.md" for name in sys.argv[1:]] or sorted(FOLDER.glob("*.md")):
        text = page.read_text("utf-8")
        blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        exec("\n".join(blocks), {"__name__": "__main__"})
    for picture in Path().glob("*.png"):
        shutil.copy(picture, FOLDER)

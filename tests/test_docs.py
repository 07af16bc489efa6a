"""Every example in the README, the manual and examples/ runs, and what they point to exists."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))


def names(paths):
    return [str(path.relative_to(ROOT)) for path in paths]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Examples may write files, and may read those in examples/."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=names(PAGES))
def test_a_page_runs(page):
    text, scope = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(block, str(page), "exec", dont_inherit=True), scope)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=names(PAGES))
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_modules_and_folders_that_pages_name_exist():
    tops = [ROOT / name for name in ("src", "tests", "benchmarks", "docs", "examples")]
    paths = [path for top in tops for path in (top, *top.rglob("*"))]
    known = [path.as_posix() + "/" * path.is_dir() for path in paths]
    for page in PAGES:
        for path in re.findall(r"[` ](?:\.\./)?((?:\w+/)*\w+(?:\.py|/))`", prose_of(page)):
            assert any(each.endswith(f"/{path}") for each in known), f"{path} in {page.name}"


def test_the_architecture_names_every_package():
    page = prose_of(ROOT / "docs" / "architecture.md")
    folders = {path.parent.name for path in (ROOT / "src" / "credo").glob("*/**/__init__.py")}
    assert {name for name in folders if f"{name}/`" not in page} == set()


@pytest.mark.parametrize("script", SCRIPTS, ids=names(SCRIPTS))
def test_an_example_runs_and_prints(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out

import re
import shutil
from pathlib import Path

import pytest
import typer
from manual_kit import BLOCK, ROOT, examples, lay_out_clone, run_examples
from toy_data import box, save, save_truth

from sar_edges.cli import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WALKED_THROUGH = [ROOT / "README.md", *sorted((ROOT / "docs/guides").glob("*.md"))]
WITH_PYTHON = [page for page in PAGES if page not in WALKED_THROUGH and examples(page, ["python"])]


def name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    lay_out_clone(tmp_path)


@pytest.mark.parametrize("page", WALKED_THROUGH, ids=name)
def test_the_commands_of_a_guide_run_and_write_what_they_name(clone, page):
    run_examples(page)
    for _, text in examples(page, ["sh"]):
        for output in re.findall(r" -o (\S+)", text):
            assert Path(output).exists()


@pytest.mark.parametrize("page", WITH_PYTHON, ids=name)
def test_python_examples_run(clone, cli, page):
    """The files that a reader would bring or download are stood in for by small ones."""
    code = "".join(text for _, text in examples(page, ["python"]))
    shutil.copy("data/sample.tif", "scene.tif")
    for number in range(25 * ("bsds500" in code or "test.h5" in code)):
        (image, outline), split = box(number), "val" if number else "test"
        save(Path(f"data/bsds500/images/{split}/{number}.jpg"), image)
        save_truth(Path(f"data/bsds500/groundTruth/{split}/{number}.mat"), [outline])
    if "test.h5" in code:
        assert cli("simulate", "data/bsds500", "--split", "test", "-o", "test.h5").code == 0
    assert run_examples(page, ["python"]).keys() - {"__builtins__"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_no_page_is_left_out():
    broken, reached = [], {ROOT / "README.md"}
    for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "data/README.md", *ROOT.glob("models/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name(page)}: {link}")
    assert not broken
    assert not set(PAGES) - reached


@pytest.mark.parametrize("command", ["detect", "segment"])
def test_every_option_is_in_the_manual(command):
    text = (ROOT / "docs/detect.md").read_text() + (ROOT / "docs/regions.md").read_text()
    options = typer.main.get_command(app).commands[command].params
    flags = [flag for option in options for flag in option.opts if flag.startswith("--")]
    assert [flag for flag in flags if flag not in text] == []

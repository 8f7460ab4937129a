"""Running the examples of the manual's pages, as a reader would in a fresh clone."""

import glob
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from textwrap import dedent

from sar_edges.cli import main

ROOT = Path(__file__).parents[1]
# A block is left out if the comment `<!-- not run: why -->` comes just before it.
BLOCK = re.compile(r"^( *<!-- not run.*?-->\s*)? *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SHIPPED = ("sample.tif", "coast.zip", "flood*.tif", "fields/*.tif")


def lay_out_clone(folder):
    """Put in a folder what the examples use of the repository."""
    (folder / "data/fields").mkdir(parents=True)
    for pattern in SHIPPED:
        for path in (ROOT / "data").glob(pattern):
            shutil.copy(path, folder / path.relative_to(ROOT))
    for name in ("models", "simulation", "scripts"):
        (folder / name).symlink_to(ROOT / name)


def examples(page, languages=("sh", "python")):
    """The language and text of each block of a page that is to be run."""
    return [
        (language, dedent(text))
        for skipped, language, text in BLOCK.findall(page.read_text())
        if language in languages and not skipped
    ]


def run_examples(page, languages=("sh", "python")):
    """Run a page's blocks in order, in the working folder. Gives the Python blocks' variables."""
    variables = {}
    for language, text in examples(page, languages):
        if language == "python":
            exec(compile(text, page.name, "exec"), variables)
        elif all(re.match(r"sar-edges [^|<>$;&]*$|#|$", line) for line in _lines(text)):
            for line in _lines(text):
                _run_command(shlex.split(line, comments=True))
        else:
            subprocess.run(["bash", "-euc", text], check=True)
    return variables


def _lines(text):
    return text.replace("\\\n", " ").splitlines()


def _run_command(words):
    """In this process, which saves a start-up for each line."""
    try:
        if words:
            main([match for word in words[1:] for match in sorted(glob.glob(word)) or [word]])
    except SystemExit as stop:
        assert not stop.code, f"{shlex.join(words)} ended with status {stop.code}"

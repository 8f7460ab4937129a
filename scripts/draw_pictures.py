"""Redraw the pictures of the README and the guides, by running the commands on their pages.

python -m scripts.draw_pictures [PICTURE...]
"""

import math
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sar_edges.maps import with_bold_lines
from tests.manual_kit import ROOT, lay_out_clone, run_examples

# For each picture: its page, and the caption of each file from that page that it shows.
PICTURES = {
    "docs/sample.png": ("README.md", {"edges.png": "Edges", "regions.png": "Regions"}),
    "docs/guides/coastline.png": (
        "docs/guides/coastline.md",
        {"out/coast-all.png": "Every edge", "out/coast.png": "--min-contrast and --min-length"},
    ),
    "docs/guides/flood.png": (
        "docs/guides/flood.md",
        {"out/flood-regions.png": "Every region", "out/flood.png": "--below -17"},
    ),
    "docs/guides/parcels.png": (
        "docs/guides/parcels.md",
        {"out/june.png": "One date", "out/parcels.png": "Six dates"},
    ),
    "docs/guides/too-many-or-too-few.png": (
        "docs/guides/too-many-or-too-few.md",
        {"out/fewer.png": "Fewer", "out/default.png": "The default", "out/more.png": "More"},
    ),
    "docs/guides/fine-tuning.png": (
        "docs/guides/fine-tuning.md",
        {"out/before.png": "The default model", "out/after.png": "Fine-tuned on the water mask"},
    ),
    "docs/guides/paper.png": (
        "docs/guides/paper.md",
        {"out/gr.png": "GR", "out/gr-msmsfnet.png": "GR-msmsfnet"},
    ),
}
WIDTH, GAP, CAPTION = 1100, 8, 28  # pixels
MAX_BYTES = 150_000


def reduced(image: Image.Image, width: int) -> Image.Image:
    factor = image.width / width
    pixels = with_bold_lines(np.array(image), factor)
    size = width, math.ceil(image.height / factor)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)


def side_by_side(panels: dict[str, str]) -> Image.Image:
    width = (WIDTH + GAP) // len(panels) - GAP
    images = [reduced(Image.open(path).convert("RGB"), width) for path in panels]
    sheet = Image.new("RGB", (WIDTH, CAPTION + min(each.height for each in images)), "white")
    for index, (image, caption) in enumerate(zip(images, panels.values(), strict=True)):
        left = index * (width + GAP)
        sheet.paste(image, (left, CAPTION))
        ImageDraw.Draw(sheet).text((left + 2, 3), caption, "black", ImageFont.load_default(18))
    return sheet


def save_small(sheet: Image.Image, path: Path) -> None:
    """Speckle hardly compresses, so the palette shrinks until the file is small enough."""
    for colours in (256, 128, 96, 64, 48, 32, 24, 16):
        sheet.quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=3).save(path, optimize=True)
        if path.stat().st_size <= MAX_BYTES:
            return


if __name__ == "__main__":
    for picture in sys.argv[1:] or PICTURES:
        page, panels = PICTURES[picture]
        with TemporaryDirectory() as folder, chdir(folder):
            lay_out_clone(Path(folder))
            run_examples(ROOT / page, ["sh"])
            save_small(side_by_side(panels), ROOT / picture)

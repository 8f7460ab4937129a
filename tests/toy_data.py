"""Small data sets and recipes for the tests of training."""

import numpy as np
from PIL import Image
from scipy.io import savemat

from sar_edges.recipes import check_recipe
from sar_edges.training.recipe import Recipe

TINY = {"widths": [4, 8], "encoder": [0, 1], "decoder": [1]}


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels)).save(path)


def save_truth(path, maps):
    """Write a BSDS500 ground-truth file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = np.empty((1, len(maps)), object)
    cells[0] = [{"Segmentation": each, "Boundaries": each} for each in np.uint8(maps)]
    savemat(path, {"groundTruth": cells})


def box(seed, shape=(48, 56)):
    """A bright rectangle on dark ground as RGB, and its outline."""
    top, left = np.random.default_rng(seed).integers(6, 18, 2)
    image, outline = np.full((*shape, 3), 40, np.uint8), np.zeros(shape, bool)
    image[top : top + 22, left : left + 22] = 220, 200, 180
    outline[top : top + 22, left : left + 22] = True
    outline[top + 1 : top + 21, left + 1 : left + 21] = False
    return image, outline


def boxes(folder, count=8):
    """A folder of images/ and labels/, in two sizes."""
    for number in range(count):
        image, outline = box(number, (48, 56) if number % 2 else (56, 48))
        save(folder / f"images/{number}.png", image)
        save(folder / f"labels/{number}.png", outline)
    return folder


def toy_values(source, **changes):
    """A quick recipe's values; each change updates a table."""
    values = {
        "model": {"architecture": "compact", "front_end": "ratio", "options": TINY},
        "data": {"sources": [str(source)], "crop": 32, "batch": 4, "workers": 0},
        "schedule": {"steps": 6},
        "validation": {"times": 2, "crops": 4},
        "run": {"log_steps": 2, "calibration_pixels": 0, "precision": "float32"},
    }
    return values | {name: values.get(name, {}) | table for name, table in changes.items()}


def toy_recipe(source, **changes):
    return check_recipe(toy_values(source, **changes), Recipe, "toy")

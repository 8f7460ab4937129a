import json
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import io, stats

from sar_edges.datasets import LabelRule, list_samples
from sar_edges.errors import InputError, UsageError
from sar_edges.recipes import load_recipe
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.simulation.augmentation import PRESETS, Augmentation, inner_rectangle
from sar_edges.simulation.making import make_set
from sar_edges.simulation.recipe import SetRecipe
from sar_edges.simulation.sets import StoredImage, encode_labels, is_set, read_recipe, read_set
from sar_edges.speckle import SENSORS

SHAPE = (24, 36)


def put(path, shape=SHAPE, level=100):
    """A flat image, a label with one line, or the lines of five annotators who partly agree."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mat":
        maps = np.zeros((5, *shape), np.uint8)
        maps[:3, 5] = maps[3:, 10] = 1
        io.savemat(path, {"groundTruth": np.array([{"Boundaries": each} for each in maps])})
    else:
        pixels = np.full(shape, level, np.uint8)
        pixels[5] = level or 255
        Image.fromarray(pixels).save(path)


@pytest.fixture
def bsds(tmp_path):
    root = tmp_path / "photos é"
    for split, name in [("train", "1"), ("train", "2"), ("val", "3"), ("test", "4")]:
        put(root / "images" / split / f"{name}.jpg")
        put(root / "groundTruth" / split / f"{name}.mat")
    return root


@pytest.fixture
def simulate(cli, tmp_path):
    def run(source, *options, name="set.h5"):
        result = cli("simulate", source, "-o", tmp_path / name, *options)
        assert result.code == 0, result.err
        return read_set(tmp_path / name)

    return run


def test_a_set_keeps_splits_annotators_recipe_and_seed(bsds, simulate, tmp_path):
    simulate(bsds, "--seed", 7, "--augment", "voc")
    path = tmp_path / "set.h5"
    assert is_set(path)
    assert [each.name for each in read_set(path, "train+val")] == ["1", "1", "2", "2", "3", "3"]
    (test,) = read_set(path, "test")  # never augmented
    assert np.array_equal(test.read_annotations(), list_samples(bsds, "test")[0].read_annotations())
    assert read_recipe(path)["seed"] == 7
    with pytest.raises(UsageError, match="unknown split"):
        read_set(path, "tset")


@pytest.mark.parametrize("rule", [LabelRule(), LabelRule(votes=2), LabelRule(soft=True)])
def test_label_rules_give_the_same_from_an_augmented_set(bsds, simulate, rule):
    stored = simulate(bsds, "--split", "val", "--augment", "voc")[0]
    expected = list_samples(bsds, "val")[0].read(rule)[1]
    np.testing.assert_allclose(stored.read(rule)[1], expected, atol=1 / 254)


def test_label_bytes_keep_the_half_and_the_unknown():
    labels = np.float32([0, 127 / 255, 0.5, 128 / 255, 1, -1])
    assert encode_labels(labels).tolist() == [0, 126, 127, 127, 254, 255]


@pytest.mark.parametrize("sensor", ["white", "iw3"])
def test_the_seed_fixes_the_data_whatever_the_workers(bsds, simulate, sensor):
    def pixels(seed, workers):
        options = ["--augment", "nyud", "--sensor", sensor, "--seed", seed, "--workers", workers]
        images = simulate(bsds, *options, "--overwrite")
        return [each.read_amplitude().tobytes() for each in images]

    first = pixels(1, 1)
    assert first == pixels(1, 3)
    assert len({*first, *pixels(2, 1)}) == 2 * len(first)


def test_the_stored_recipe_makes_the_same_set(bsds, simulate, tmp_path):
    first = simulate(bsds, "--looks", 2.5, "--sensor", "IW1", "--augment", "voc")
    make_set(SetRecipe(**read_recipe(tmp_path / "set.h5")), tmp_path / "again.h5")
    for one, other in zip(first, read_set(tmp_path / "again.h5"), strict=True):
        assert np.array_equal(one.read_amplitude(), other.read_amplitude())


@pytest.mark.parametrize(("looks", "sensor"), [(1, "white"), (4, "white"), (1, "iw3")])
def test_speckle_follows_theory_after_rotation_and_scaling(tmp_path, simulate, looks, sensor):
    put(tmp_path / "images/a.png", (200, 200))
    put(tmp_path / "labels/a.png", (200, 200), 0)
    (tmp_path / "r.toml").write_text(
        f"[sources.a]\npath = '{tmp_path}'\naugmentation = {{ angles = [30], scales = [1.5] }}"
    )
    (image,) = simulate(tmp_path / "r.toml", "--looks", looks, "--sensor", sensor)
    intensity = (image.read_amplitude() / 100) ** 2
    assert stats.kstest(intensity.ravel(), stats.gamma(looks, scale=1 / looks).cdf)[0] < 0.015
    correlation = np.corrcoef(intensity[1:].ravel(), intensity[:-1].ravel())[0, 1]
    assert correlation == pytest.approx(SENSORS[sensor][0].correlation(), abs=0.03)


LAYOUTS = {
    "hed": ("train/aug_data_scale_0.5/22.5_1_0/1.jpg", "train/aug_gt_scale_0.5/22.5_1_0/1.png"),
    "voc": ("aug_data/0.0_1/1.jpg", "aug_gt/0.0_1/1.png"),
    "biped": ("edges/imgs/train/rgbr/real/1.jpg", "edges/edge_maps/train/rgbr/real/1.png"),
    "nyud": ("train/Images_05/images_r90/1.png", "train/GT_05/GT_r90/1.png"),
    "hha": ("train/HHA_05/HHA_r90/1.png", "train/GT_05/GT_r90/1.png"),
    "own": ("Images/1.PNG", "Labels/1.tif"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read_as_a_folder_and_as_a_list(tmp_path, simulate, layout):
    root, (image, label) = tmp_path / "root", LAYOUTS[layout]
    put(root / image)
    put(root / label, level=0)
    listing = json.dumps([[image, label]]) if layout == "biped" else f"{image} {label}\r\n"
    (root / "pairs.lst").write_text(listing)
    for source in (root, root / "pairs.lst"):
        modality = "hha" if layout == "hha" else "rgb"
        (stored,) = simulate(source, "--modality", modality, "--looks", 900, "--overwrite")
        amplitude, edges = stored.read(LabelRule())
        assert amplitude.mean() == pytest.approx(100, abs=1)
        assert edges[5].all() and edges.sum() == SHAPE[1]


def test_an_undivided_source_joins_the_training_split(bsds, tmp_path, simulate):
    put(tmp_path / "voc/aug_data/9.jpg")
    put(tmp_path / "voc/aug_gt/9.png", level=0)
    recipe = f"dtype = 'float16'\nsources.a.path = '{bsds}'\nsources.b.path = '{tmp_path / 'voc'}'"
    (tmp_path / "r.toml").write_text(recipe, "utf-8")
    simulate(tmp_path / "r.toml")
    training = read_set(tmp_path / "set.h5", "train")
    assert [each.name for each in training] == ["1", "2", "9"]
    assert training[0].read_amplitude().dtype == np.float32


def test_procedural_scenes_need_no_data(simulate):
    recipe = Path(__file__).parents[2] / "simulation/procedural-iw.toml"
    options = ["--set", "procedural.count=3", "--set", "procedural.size=64", "--overwrite"]
    pairs = [each.read(LabelRule(soft=True)) for each in simulate(recipe, *options)]
    amplitudes, labels = np.swapaxes(pairs, 0, 1)
    assert amplitudes.shape == (3, 64, 64) and np.isfinite(amplitudes).all()
    assert labels.min() == 0 and 0.1 < labels.max() <= 1
    again = simulate(recipe, *options, "--workers", 1)
    assert np.array_equal(amplitudes, [each.read_amplitude() for each in again])


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--set", "procedural.style.label_blur=0"], "label_blur"), (["--split", "test"], "split")],
)
def test_settings_that_procedural_scenes_cannot_take_are_named(cli, tmp_path, options, message):
    (tmp_path / "r.toml").write_text("procedural.count = 1")
    result = cli("simulate", tmp_path / "r.toml", "-o", tmp_path / "set.h5", *options)
    assert result.code == 2 and message in result.err


def test_the_recipes_of_the_project_are_valid():
    paths = list((Path(__file__).parents[2] / "simulation").glob("*.toml"))
    assert paths and all(load_recipe(path, SetRecipe) for path in paths)


@pytest.mark.parametrize(
    ("preset", "count"),
    [
        ("bsds", 96),
        ("voc", 2),
        ("biped", 288),
        ("nyud", 8),
        ("nyud-scales", 24),
        ("nyud-multi", 20),
    ],
)
def test_presets_give_the_papers_numbers_of_distinct_images(preset, count):
    image = 255 * np.random.default_rng(0).random(SHAPE, np.float32)
    variants = list(PRESETS[preset].apply(image, np.zeros(SHAPE, np.uint8)))
    assert len({each.tobytes() for each, _ in variants}) == len(variants) == count
    assert PRESETS[preset].count == count


@given(
    st.floats(-360, 360), st.sampled_from([0.5, 0.8, 1, 1.5]), st.sampled_from([(61, 91), (80, 50)])
)
def test_labels_follow_the_image_and_no_corner_is_empty(angle, scale, shape):
    rows, columns = np.indices(shape)
    image = np.float32(10 + columns + 2 * rows)
    label = np.uint8(columns + 2 * rows == 110) * 254
    augmentation = Augmentation(angles=[angle], scales=[scale], flips=["vertical"])
    ((turned, turned_label),) = augmentation.apply(image, label)
    assert turned.min() >= 10
    assert turned_label.any()
    assert np.abs(turned[turned_label > 0] - 120).max() <= 1.5 + 2 / scale


def test_angles_are_anticlockwise_and_halving_loses_no_line():
    ramp = np.indices((41, 41), np.float32)[1]
    label = np.uint8(ramp % 7 == 0)
    for turned, _ in Augmentation(angles=[30, 120]).apply(ramp, label):
        assert turned[0].mean() > turned[-1].mean()
    ((_, halved),) = Augmentation(scales=[0.5]).apply(ramp, label)
    assert halved.all(0).sum() == label.all(0).sum()


@pytest.mark.parametrize("angle", [10, 22.5, 45, 80])
def test_the_inner_rectangle_is_the_largest(angle):
    sine, cosine = math.sin(math.radians(angle)), math.cos(math.radians(angle))
    heights, widths = np.indices((600, 600))
    fits = (widths * cosine + heights * sine <= 481) & (widths * sine + heights * cosine <= 321)
    found = inner_rectangle(321, 481, angle)
    assert fits[found] and math.prod(found) > 0.99 * (heights * widths)[fits].max()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_their_parent_reads(bsds, simulate, method):
    images = simulate(bsds, "--augment", "nyud")
    expected = [each.read_amplitude() for each in images]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        found = list(pool.map(StoredImage.read_amplitude, images))
    assert all(map(np.array_equal, found, expected))


def test_exports_read_back_as_scenes_and_as_a_data_set(bsds, simulate, tmp_path):
    options = ["--augment", "voc", "--geotiff", tmp_path / "out", "--sheet", tmp_path / "a.png"]
    images = simulate(bsds, *options)
    samples = list_samples(tmp_path / "out")
    assert len(samples) == len(images) == 7
    for image, sample in zip(images, samples, strict=True):
        assert sample.split == image.split
        assert np.array_equal(sample.read_annotations(), image.read_annotations())
        with open_scene(sample.image, ReadOptions()) as scene:
            assert np.array_equal(scene.read(scene.window)[0][0], image.read_amplitude())
    assert np.asarray(Image.open(tmp_path / "a.png")).std() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--looks", 0.5], "looks = 0.5"),
        (["--sensor", "iw9"], "choose from white, iw1"),
        (["--augment", "all"], "choose from none, bsds"),
        (["--split", "dev"], "unknown split"),
        (["--set", "looks=2"], ".toml recipe"),
        (["--sheet", "a.pdf"], "must end in .png"),
    ],
)
def test_a_wrong_option_is_named(bsds, cli, tmp_path, options, message):
    result = cli("simulate", bsds, "-o", tmp_path / "set.h5", *options)
    assert result.code == 2 and message in result.err


@pytest.mark.parametrize("fault", ["missing", "damaged", "resized"])
def test_a_bad_label_is_named_and_the_old_set_survives(bsds, cli, tmp_path, fault):
    label, output = bsds / "groundTruth/val/3.mat", tmp_path / "out/set.h5"
    output.parent.mkdir()
    output.write_text("old")
    {"missing": label.unlink, "damaged": lambda: label.write_text("x")}.get(
        fault, lambda: put(label, (20, 20))
    )()
    result = cli("simulate", bsds, "-o", output, "--overwrite")
    assert result.code == 1 and str(Path("val/3.")) in result.err
    assert [path.read_text() for path in output.parent.iterdir()] == ["old"]


def test_inputs_are_never_replaced(bsds, cli, tmp_path):
    pack = tmp_path / "pack.h5"
    assert cli("pack", bsds, "-o", pack).code == 0
    assert "also an input" in cli("simulate", pack, "-o", pack, "--overwrite").err
    result = cli("simulate", bsds, "-o", tmp_path / "a.h5", "--geotiff", bsds, "--overwrite")
    assert "overlaps the input" in result.err
    assert not is_set(pack)


def test_foreign_newer_and_truncated_files_are_refused(bsds, simulate, tmp_path):
    path = tmp_path / "set.h5"
    simulate(bsds)
    for change, message in [({"version": 2}, "upgrade"), ({"format": "x"}, "not a speckled set")]:
        with h5py.File(path, "r+") as file:
            file.attrs.update(change)
        with pytest.raises(InputError, match=message):
            read_set(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="damaged"):
        read_set(path)


def test_procedural_scenes_are_never_quantised_or_clipped(simulate):
    recipe = Path(__file__).parents[2] / "simulation/procedural-iw.toml"
    options = ["--set", "procedural.count=30", "--set", "procedural.size=32"]
    for scene in simulate(recipe, *options, "--set", "dtype=float32"):
        assert len(np.unique(scene.read_amplitude())) > 0.99 * 32**2

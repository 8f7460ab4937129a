import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_data import box, boxes, save, save_truth

from sar_edges.datasets import LabelRule, list_samples, read_image
from sar_edges.datasets.annotations import read_label
from sar_edges.datasets.splits import BSDS_HOLDOUT
from sar_edges.errors import InputError, SarEdgesError, UsageError

LAYOUTS = {
    "BSDS500": [
        ("BSR/BSDS500/data/images/train/1.jpg", "BSR/BSDS500/data/groundTruth/train/1.mat"),
        ("BSR/BSDS500/data/images/val/2.jpg", "BSR/BSDS500/data/groundTruth/val/2.mat"),
    ],
    "HED-BSDS": [
        ("train/aug_data/0.0_1_0/1.jpg", "train/aug_gt/0.0_1_0/1.png"),
        ("train/aug_data/22.5_1_1/1.jpg", "train/aug_gt/22.5_1_1/1.png"),
        ("train/aug_data_scale_0.5/0.0_1_0/1.jpg", "train/aug_gt_scale_0.5/0.0_1_0/1.png"),
        ("test/7.jpg", None),
    ],
    "PASCAL": [(f"aug_data/0.0_{n}/a.jpg", f"aug_gt/0.0_{n}/a.png") for n in (0, 1)],
    "BIPED": [
        (f"edges/imgs/{path}/a.jpg", f"edges/edge_maps/{path}/a.png")
        for path in ("train/rgbr/real", "train/rgbr/aug/p1_rot_19_flip_ga30", "test/rgbr")
    ],
    "NYUD": [
        ("train/Images/images/img_1.png", "train/GT/GT/img_1.png"),
        ("train/Images_05/images_r90_flip/img_1.png", "train/GT_05/GT_r90_flip/img_1.png"),
        ("test/Images/img_2.png", None),
    ],
    "own": [("Images/Île 1.JPG", "Labels/île 1.png"), ("Images/b.c.tif", "Labels/b.c.tif")],
    "loose": [("a.png", "masks/a.png")],
}


def touch(root, *names):
    for name in filter(None, names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def pairs_of(samples, root):
    return {
        tuple(file and file.relative_to(root).as_posix() for file in (each.image, each.label))
        for each in samples
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_pairs_its_files_and_skips_strays(tmp_path, layout):
    for image, label in LAYOUTS[layout]:
        touch(tmp_path, image, label)
        touch((tmp_path / image).parent, "Thumbs.db", "._1.jpg", ".cache/1.png")
    assert pairs_of(list_samples(tmp_path), tmp_path) == set(LAYOUTS[layout])


def test_the_benchmarks_copies_of_test_images_are_left_out(tmp_path):
    touch(tmp_path, *LAYOUTS["BSDS500"][0], "BSR/bench/data/images/2018.jpg")
    assert [each.name for each in list_samples(tmp_path)] == ["1"]


def test_hha_images_share_the_photographs_labels(tmp_path):
    hha = "train/HHA_05/HHA_r90_flip/img_1.png"
    touch(tmp_path, *LAYOUTS["NYUD"][1], hha)
    samples = list_samples(tmp_path, "train", "hha")
    assert pairs_of(samples, tmp_path) == {(hha, LAYOUTS["NYUD"][1][1])}


def test_folders_of_any_names_pair_when_both_are_given(tmp_path):
    touch(tmp_path, "photos/a.jpg", "drawn/a.png")
    samples = list_samples(tmp_path / "photos", labels=tmp_path / "drawn")
    assert pairs_of(samples, tmp_path) == {("photos/a.jpg", "drawn/a.png")}


@pytest.mark.parametrize(
    "text",
    [
        "i/a.jpg l/a.png\n",
        "\ufeff# pairs\r\n\r\n i\\a.jpg   l\\a.png \r\n\r\n",
        "i/a.jpg\tl/a.png\t\n\t\n",
        '"i\\a.jpg" l\\a.png',
        "i/a.jpg, l/a.png",
        json.dumps([["i/a.jpg", "l/a.png"]], indent=1),
    ],
)
def test_list_files_as_people_save_them(tmp_path, text):
    touch(tmp_path, "i/a.jpg", "l/a.png")
    (tmp_path / "pairs.lst").write_bytes(text.encode())
    assert pairs_of(list_samples(tmp_path / "pairs.lst"), tmp_path) == {("i/a.jpg", "l/a.png")}


@given(st.binary(max_size=40) | st.text('[]",\\ \t\na.1{\0', max_size=20).map(str.encode))
def test_any_list_file_is_read_or_refused(tmp_path_factory, content):
    listing = tmp_path_factory.mktemp("list") / "pairs.lst"
    listing.write_bytes(content)
    with pytest.raises(SarEdgesError, match=r"pairs\.lst"):
        list_samples(listing)


def test_faults_are_named(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        list_samples(tmp_path / "none")
    boxes(tmp_path, 3)
    with pytest.raises(InputError, match="no val split"):
        list_samples(tmp_path, "val")
    save(tmp_path / "labels/0.png", np.zeros((5, 5), np.uint8))
    (tmp_path / "images/1.png").write_bytes((tmp_path / "images/2.png").read_bytes()[:60])
    (tmp_path / "labels/2.png").unlink()
    faults = [r"0\.png has \(5, 5\)", r"1\.png cannot be read", r"2\.png has no label"]
    for sample, fault in zip(list_samples(tmp_path), faults, strict=True):
        with pytest.raises(InputError, match=fault):
            sample.read(LabelRule())
    touch(tmp_path, "images/0.jpg")
    with pytest.raises(InputError, match="stand for the same image"):
        list_samples(tmp_path)


def test_copies_of_a_photograph_stay_on_one_side_of_the_holdout(tmp_path):
    touch(tmp_path, *(f"images/{turn}/{number}.png" for turn in "ab" for number in range(30)))
    fit, held = (list_samples(tmp_path, split) for split in ("fit", "holdout"))
    assert (len(fit), len(held)) == (54, 6)
    assert not {each.name for each in fit} & {each.name for each in held}


def test_a_list_of_test_images_never_counts_for_training(tmp_path):
    touch(tmp_path, "train/a.jpg", "test/b.jpg")
    (tmp_path / "all.lst").write_text("train/a.jpg\ntest/b.jpg\n")
    assert [each.name for each in list_samples(tmp_path / "all.lst", "fit")] == ["a"]


def test_bsds500_holds_out_twenty_of_val(data_dir):
    names = {
        split: {each.name for each in list_samples(data_dir / "bsds500", split)}
        for split in ("train", "val", "test", "fit", "holdout")
    }
    assert [len(each) for each in names.values()] == [200, 100, 200, 280, 20]
    assert names["holdout"] == BSDS_HOLDOUT < names["val"]
    assert names["fit"] == names["train"] | names["val"] - BSDS_HOLDOUT


@pytest.mark.parametrize(
    "encode",
    [
        lambda edge: edge,
        np.uint8,
        np.float32,
        lambda edge: np.uint8(edge) * 255,
        lambda edge: np.uint16(edge) * 65535,
        lambda edge: np.dstack([np.uint8(edge) * 255] * 3),
        lambda edge: np.dstack([np.uint8(edge) * 255] * 3 + [np.full(edge.shape, 255, np.uint8)]),
    ],
)
def test_labels_of_any_depth_read_alike(tmp_path, encode):
    outline = box(0)[1]
    save(tmp_path / "label.tif", encode(outline))
    assert np.array_equal(read_label(tmp_path / "label.tif").annotations, outline[None])


def test_sar_rasters_are_not_taken_for_photographs(tmp_path):
    for pixels in (np.float32([[-12, -3]]), np.complex64([[1, 1j]])):
        np.save(tmp_path / "scene.npy", pixels)
        with pytest.raises(InputError, match="rasters"):
            read_image(tmp_path / "scene.npy")


def test_deep_grey_images_are_scaled_rather_than_clipped(tmp_path):
    save(tmp_path / "deep.png", np.uint16([[0, 800, 4000]]))
    assert read_image(tmp_path / "deep.png").tolist() == [[[0] * 3, [51] * 3, [255] * 3]]


def test_label_rules():
    votes = np.float32(np.arange(7)[:, None, None] < np.array([[0, 1, 2, 3, 7]]))
    assert LabelRule().apply(votes).tolist() == [[0, -1, -1, 1, 1]]
    assert LabelRule(votes=0, share=0.28).apply(votes).tolist() == [[0, -1, 1, 1, 1]]
    assert LabelRule(weaker="background").apply(votes).tolist() == [[0, 0, 0, 1, 1]]
    assert LabelRule(soft=True).apply(votes)[0] * 7 == pytest.approx([0, 1, 2, 3, 7])
    assert LabelRule().apply(votes[:2]).tolist() == [[0, -1, 1, 1, 1]]
    grey = np.float32([[[0, 127, 128, -255]]]) / 255
    assert LabelRule().apply(grey).tolist() == [[0, -1, 1, -1]]
    assert LabelRule(weaker="soft").apply(grey)[0] == pytest.approx([0, 127 / 255, 1, -1])


def test_a_pack_gives_back_what_its_folder_holds(tmp_path, cli):
    folder, pack = tmp_path / "set", tmp_path / "set.h5"
    image, outline = box(0, (45, 51))
    for name in ("train/é 1", "val/2", "test/3"):
        save(folder / f"images/{name}.jpg", image)
    save_truth(folder / "groundTruth/train/é 1.mat", [outline, ~outline])
    save(folder / "groundTruth/val/2.png", np.uint8(outline) * 100)
    assert cli("pack", folder, "-o", pack).code == 0
    for packed, plain in zip(list_samples(pack), list_samples(folder), strict=True):
        assert (packed.name, packed.split) == (plain.name, plain.split)
        assert packed.image.read_bytes() == plain.image.read_bytes()
        assert (packed.label is None) == (plain.label is None)
        if plain.label:
            assert np.array_equal(packed.read_annotations(), plain.read_annotations())
    assert "--overwrite" in cli("pack", folder, "-o", pack).err
    assert "is the input" in cli("pack", pack, "-o", pack, "--overwrite").err


def test_foreign_and_damaged_packs_are_refused(tmp_path, cli):
    pack = tmp_path / "set.h5"
    cli("pack", boxes(tmp_path / "set", 2), "-o", pack)
    with pytest.raises(InputError, match="holds rgb images"):
        list_samples(pack, modality="hha")
    with h5py.File(pack, "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(InputError, match="version 2"):
        list_samples(pack)
    pack.write_bytes(pack.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged"):
        list_samples(pack)

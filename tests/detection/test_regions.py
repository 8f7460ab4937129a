"""Dividing scenes into regions."""

from io import BytesIO

import geopandas
import numpy as np
import pytest
import rasterio
import torch
from affine import Affine
from detector_kit import field_numbers, fields, speckled
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from safe_products import Layout, write_product
from skimage.measure import label

import sar_edges
from sar_edges.detection.regions import segmentation
from sar_edges.detection.regions.merging import Scale
from sar_edges.detection.regions.options import RegionOptions
from sar_edges.errors import InputError, UsageError
from sar_edges.partition import Runs
from sar_edges.scenes import ReadOptions, open_scene
from sar_edges.simulation.speckle import add_speckle
from sar_edges.strip import INVALID, Strip


def segment(image, **options):
    return sar_edges.segment(image, scale="amplitude", **options)


def covering(truth, found):
    """The mean, by area, of each true region's best intersection over union."""
    shared = np.zeros((truth.max() + 1, found.max() + 1))
    np.add.at(shared, (truth, found), 1)
    union = shared.sum(1, keepdims=True) + shared.sum(0) - shared
    return (shared / np.maximum(union, 1)).max(1) @ shared.sum(1) / truth.size


def lake():
    """Two shades of water with an islet, and a pond, on land of 0 dB."""
    clean = np.ones((160, 240))
    clean[20:100, 20:90], clean[20:100, 90:160] = 0.1, 0.25
    clean[50:64, 45:59], clean[120:136, 190:206] = 1, 0.1
    return clean


@given(
    st.integers(1, 40), st.integers(1, 40), st.integers(1, 9), st.integers(1, 9), st.integers(0, 99)
)
def test_neither_bands_nor_strips_change_the_regions(height, width, band, strip, seed):
    rng = np.random.default_rng(seed)
    strength = np.float32(rng.integers(0, 4, (height, width)) / 4)  # with ties and plateaus
    valid = rng.random((height, width)) > rng.choice([0, 0.3])
    amplitude = np.where(valid, np.float32(2) ** rng.integers(0, 3, (1, height, width)), np.nan)
    planes = np.uint8(~valid * INVALID), strength * valid, amplitude.astype(np.float32)

    def divide(band_rows, strip_rows):
        strips = []
        for row in range(0, height, strip_rows):
            edges, strength, channels = (each[..., row : row + strip_rows, :] for each in planes)
            strips.append(Strip(row, edges, strength, channels=channels))
        with (
            pytest.MonkeyPatch.context() as patch,
            open_scene(np.ones((height, width)), ReadOptions(scale="amplitude")) as scene,
        ):
            patch.setattr(segmentation, "BAND_PIXELS", 0)
            patch.setattr(segmentation, "MIN_BAND_ROWS", band_rows)
            patch.setattr(segmentation, "scale_of", lambda *_: Scale(0.0, 0.2))
            return segmentation.segment_strips(scene, strips, None, RegionOptions(), BytesIO())

    whole, cut = divide(height, height), divide(band, strip)
    labels = whole.runs.image()
    assert (cut.runs.image() == labels).all()
    assert ((labels > 0) == valid).all()
    assert (label(labels, connectivity=1) == labels).all()  # connected, and numbered in order
    assert cut.pixels.tolist() == np.bincount(labels.ravel())[1:].tolist()
    np.testing.assert_allclose(cut.strength, whole.strength, rtol=1e-5)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_runs_hold_an_image(height, width, seed):
    image = np.random.default_rng(seed).integers(-1, 2, (height, width))
    runs = Runs.stacked([Runs.of(image), Runs.of(image)])
    assert (runs.image(height) == image).all()
    assert (runs.relabelled(abs(runs.labels)).stops == Runs.of(abs(runs.image())).stops).all()


@pytest.mark.parametrize("model", ["compact", "gr"])
def test_fields_are_found(model):
    truth = field_numbers((256, 256), 12)
    image = speckled(1.5 ** (truth % 6))
    assert covering(label(truth % 6 + 1), segment(image, model=model).labels) > 0.85


@pytest.mark.parametrize("model", ["compact", "gr"])
@pytest.mark.parametrize(("sensor", "looks"), [("white", 1), ("iw2", 1), ("iw-grd", 4)])
def test_a_sea_that_dims_across_the_scene_is_one_region(model, sensor, looks):
    sea = np.tile(np.geomspace(1, 0.7, 600, dtype=np.float32), (400, 1))
    image = add_speckle(torch.from_numpy(sea), looks, sensor, torch.Generator().manual_seed(0))
    assert len(segment(image.numpy(), model=model, tile=256)) == 1


def test_gain_and_scale_do_not_change_the_regions():
    image = fields((150, 200))
    regions, in_db = segment(image), sar_edges.segment(20 * np.log10(image) - 70, scale="db")
    assert regions.labels.dtype == np.int32
    assert ((regions.labels > 0) == regions.valid).all() and (regions.valid == (image > 0)).all()
    assert covering(regions.labels, in_db.labels) > 0.99


def test_merge_sets_how_many_regions_there_are():
    counts = [len(segment(fields((150, 200)), merge=level)) for level in (0.1, 1, 100)]
    assert counts[0] > counts[1] > counts[2] == 1


def test_attributes_are_each_channels_mean_intensity():
    stack = np.stack([speckled(lake()), speckled(3 * lake(), seed=1)])
    stack[1, :110] = np.nan
    regions = segment(stack, stack=True)
    table = regions.polygons()
    for row, number in enumerate(table["label"]):
        inside = stack[:, regions.labels == number].astype(float) ** 2
        assert table["pixels"][row] == inside.shape[1]
        for channel, values in enumerate(inside, 1):
            known = values[np.isfinite(values)]
            expected = 10 * np.log10(known.mean()) if len(known) else np.nan
            assert table[f"mean_db_{channel}"][row] == pytest.approx(expected, nan_ok=True)
    assert (table["strength"] > 0.1).all() and np.isnan(table["area_m2"]).all()


def test_a_level_dissolves_one_side_and_min_area_cleans_both():
    image, water = speckled(lake()), lake() < 1
    below, above = segment(image, below=-6), segment(image, above=-6)
    assert (len(below), len(above)) == (2, 2)
    assert ((below.labels > 0) != (above.labels > 0)).all() and below.valid.all()
    assert ((below.labels > 0) == water).mean() > 0.99
    cleaned = segment(image, below=-6, min_area=500)
    assert len(cleaned) == 1 and cleaned.labels[57, 52] == 1
    assert len(segment(image, below=-60)) == 0


def test_min_area_absorbs_small_regions_and_leaves_no_gap():
    regions = segment(fields((150, 200)), merge=0.1, min_area=400)
    assert len(regions) > 5 and np.bincount(regions.labels.ravel())[1:].min() >= 400
    assert ((regions.labels > 0) == regions.valid).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"merge": 0}, "--merge must be above 0"),
        ({"min_area": -1}, "--min-area must be"),
        ({"below": float("nan")}, "--below must be a number"),
        ({"above": "-18"}, "--above must be a number"),
        ({"below": 1, "above": 0}, "not both"),
        ({"threshold": 0.5}, "no option 'threshold'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        segment(np.ones((9, 9)), **options)


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    """A calibrated coast at -26 and -14 dB."""
    path = tmp_path_factory.mktemp("regions") / "coast.SAFE"
    write_product(
        path, Layout(bursts=2, samples=400), lambda rows, cols: 25 + 75 * (cols + rows > 300)
    )
    vectors = "".join(
        f"<calibrationVector><line>{line}</line><pixel>0 2000</pixel>"
        "<sigmaNought>500 500</sigmaNought></calibrationVector>"
        for line in (0, 900)
    )
    (path / "annotation/calibration").mkdir()
    for xml in path.glob("annotation/*.xml"):
        (xml.parent / f"calibration/calibration-{xml.name}").write_text(
            f"<calibration><calibrationVectorList>{vectors}</calibrationVectorList></calibration>"
        )
    return path


def test_a_products_levels_are_sigma_nought_and_its_areas_true(product):
    frame = geopandas.GeoDataFrame(
        table := sar_edges.segment(product).polygons("utm"), crs=table.crs
    )
    assert frame.mean_db.tolist() == pytest.approx([-26, -14], abs=0.3)
    assert frame.area_m2.tolist() == pytest.approx(frame.area.tolist(), rel=0.005)


def test_the_command_and_the_result_write_the_same_files(product, cli, tmp_path):
    names = ["a.gpkg", "a.geojson", "a.tif", "a.png"]
    outputs = [word for name in names for word in ("-o", tmp_path / name)]
    done = cli("segment", product, "--below", "-20", "--min-area", 1e4, *outputs)
    assert done.code == 0 and "1 region in" in done.err
    regions = sar_edges.segment(product, below=-20.0, min_area=1e4)
    regions.save(*(tmp_path / f"b{name}" for name in names))
    for name in names:
        assert (tmp_path / name).read_bytes() == (tmp_path / f"b{name}").read_bytes()
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert (raster.read(1) == regions.labels).all()
    assert len(regions.plot(Figure().subplots()).images) == 1


def test_a_batch_is_redone_only_for_other_options(product, tmp_path):
    def run(**options):
        report = sar_edges.segment_batch([product], tmp_path, format="gpkg", workers=0, **options)
        return [outcome.status for outcome in report.outcomes]

    first, again = run(), run()
    assert len(geopandas.read_file(tmp_path / "coast.gpkg")) == 2
    assert (first, again, run(below=-20, overwrite=True)) == (["done"], ["skipped"], ["done"])
    assert len(geopandas.read_file(tmp_path / "coast.gpkg")) == 1


def test_a_dem_moves_the_polygons_and_keeps_them_a_coverage(product, tmp_path):
    lon, lat = Layout().place_of(150, 200)
    corner = Affine(0.0005, 0, lon - 0.1, 0, -0.0005, lat + 0.1)
    hills = np.float32(500 + 150 * np.sin(np.indices((400, 400)).sum(0) / 4))  # with layover
    with rasterio.open(
        tmp_path / "dem.tif", "w", "GTiff", 400, 400, 1, "EPSG:4326", corner, "float32"
    ) as dem:
        dem.write(hills, 1)
    flat, draped = (
        geopandas.GeoDataFrame(table := regions.polygons("utm"), crs=table.crs)
        for regions in (
            sar_edges.segment(product, merge=0.01, **terrain)
            for terrain in ({}, {"dem": tmp_path / "dem.tif", "dem_datum": "ellipsoid"})
        )
    )
    assert len(flat) > 20 and draped.is_valid.all() and draped.is_valid_coverage()
    assert draped.area.sum() == pytest.approx(draped.area_m2.sum(), rel=0.03)
    assert 500 < draped.union_all().centroid.distance(flat.union_all().centroid) < 1200


def test_an_absurd_size_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(segmentation, "MAX_PIXELS", 99)
    with pytest.raises(InputError, match="--window"):
        segment(speckled(np.ones((10, 10))))

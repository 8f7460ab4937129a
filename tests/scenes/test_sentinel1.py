import functools
import re
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from safe_products import (
    BLANK_LINES,
    BLANK_SAMPLES,
    SWATH_DELAY,
    SWATH_OVERLAP,
    Layout,
    write_product,
    zip_product,
)

from sar_edges.errors import InputError, UsageError
from sar_edges.scenes import ReadOptions, is_scene, open_scene, scene_stem
from sar_edges.scenes.sentinel1 import measurement
from sar_edges.scenes.vsi import remote_stat
from sar_edges.window import Window

TWO = Layout(swaths=("IW1", "IW2"), pols=("VH", "VV"))
GRD = Layout(swaths=("IW1", "IW2", "IW3"), grd=True, lines=300, samples=400, version="002.72")


def read(source, **options):
    with open_scene(source, ReadOptions(**options)) as scene:
        return scene.read(scene.window)


def pattern(rows, cols):
    return 100 + rows % 97 + 100 * (cols % 13)


@pytest.fixture(scope="module")
def safe(tmp_path_factory):
    """Two sub-swaths without speckle, whose pixels tell where they belong."""
    path = tmp_path_factory.mktemp("résumé d'été") / "S1A_IW_SLC.SAFE"
    return write_product(path, TWO, pattern, {"VH": 2}, speckle=False)


@pytest.fixture(scope="module")
def zipped(safe):
    return zip_product(safe, safe.with_suffix(".zip"))


@pytest.fixture(scope="module")
def speckled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speckled")

    def bordered(rows, cols):
        return np.select([cols < 20, cols < 60 + rows // 50], [0, 8], 100)

    with (
        open_scene(write_product(folder / "a.zip", TWO, gains={"IW2": 1.5})) as slc,
        open_scene(write_product(folder / "b.zip", GRD, bordered, {"IW2": 1.5})) as grd,
    ):
        yield [(scene, scene.read(scene.grid)) for scene in (slc, grd)]


@pytest.fixture
def copy(safe, tmp_path):
    return shutil.copytree(safe, tmp_path / safe.name)


def test_bursts_and_swaths_land_on_one_grid(safe):
    amplitude, valid = read(safe)
    height = TWO.burst_rows[-1] + TWO.lines
    assert valid.shape == (height + SWATH_DELAY, 2 * TWO.samples - SWATH_OVERLAP)
    expected = np.zeros_like(valid)
    for row, col in map(TWO.origin, TWO.swaths):
        rows = slice(row + BLANK_LINES, row + height - BLANK_LINES)
        expected[rows, col + BLANK_SAMPLES : col + TWO.samples - BLANK_SAMPLES] = True
    np.testing.assert_array_equal(valid, expected)
    np.testing.assert_array_equal(amplitude[0], pattern(*np.indices(valid.shape)) * expected)


def test_bursts_switch_in_the_middle_of_their_overlap(tmp_path):
    layout = Layout(bursts=2)
    path = write_product(tmp_path / "a.SAFE", layout, speckle=False)
    with rasterio.open(next(path.glob("measurement/*")), "r+") as tiff:
        tiff.write(np.full((160, 600), 7, np.complex64), 1, window=((160, 320), (0, 600)))
    column = read(path)[0][0, :, 300]
    assert np.argmax(column == 7) == (layout.burst_rows[1] + layout.lines) // 2


def test_every_way_to_name_a_product_reads_alike(safe, zipped):
    expected = read(safe, swath="iw2")
    tiff = next(safe.glob("measurement/*iw2*vv*"))
    inside = f"/vsizip/{zipped}/{safe.name}"
    for source in (zipped, safe / "manifest.safe", f"{safe}/", inside, f"/vsizip/{zipped}"):
        np.testing.assert_array_equal(read(source, swath="IW2")[0], expected[0])
        assert scene_stem(source) == "S1A_IW_SLC"
        assert is_scene(source)
    for source in (tiff, f"zip://{zipped}!{safe.name}/measurement/{tiff.name}"):
        np.testing.assert_array_equal(read(source)[0], expected[0])


class RangeHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        path = Path(self.translate_path(self.path))
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, last = map(int, asked.groups()) if asked else (0, len(content))
        part = content[first : last + 1]
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", str(len(part)))
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("ETag", "v1")
        self.end_headers()
        return BytesIO(part)

    def log_message(self, *_):
        pass


def serve(folder, ports):
    handler = functools.partial(RangeHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        ports.put(server.server_port)
        server.serve_forever()


def test_products_are_read_from_a_server(safe, zipped, monkeypatch):
    import multiprocessing

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = multiprocessing.get_context("spawn")  # GDAL holds the GIL in some of its calls
    ports = context.Queue()
    server = context.Process(target=serve, args=(safe.parent, ports), daemon=True)
    server.start()
    try:
        url = f"http://127.0.0.1:{ports.get(timeout=60)}"
        tiff = next(safe.glob("measurement/*iw1*vv*")).relative_to(safe.parent)
        expected = read(safe, swath="IW1")[0]
        for source in (
            f"{url}/{zipped.name}?token=a/b",
            f"/vsizip//vsicurl/{url}/{zipped.name}",
            f"{url}/{safe.name}",
            f"/vsicurl/{url}/{safe.name}/manifest.safe",
            f"{url}/{tiff}",
        ):
            np.testing.assert_array_equal(read(source, swath="IW1")[0], expected)
        cloud = shutil.copytree(safe, safe.with_name("S1A_IW_in_the_cloud"))
        shorten_names(cloud)
        np.testing.assert_array_equal(read(f"{url}/{cloud.name}", swath="IW1")[0], expected)
        assert remote_stat(f"{url}/{zipped.name}") == (zipped.stat().st_size, "v1")
        with open_scene(f"{url}/{zipped.name}?token=secret") as scene:
            assert "secret" not in str(scene.describe())
        for name in ("absent.zip", "absent.tif", "absent.h5", "absent.SAFE"):
            with pytest.raises(InputError, match=name):
                read(f"{url}/{name}")
    finally:
        server.kill()


def test_polarisations_become_channels(safe):
    both, _ = read(safe, pol="vv+vh", swath="IW1")
    np.testing.assert_array_equal(both[0], read(safe, swath="IW1")[0][0])
    np.testing.assert_array_equal(both[1], 2 * both[0])


def test_a_burst_is_read_whole(safe):
    amplitude, valid = read(safe, swath="IW1", burst=2)
    assert valid.any(axis=1).sum() == TWO.lines - 2 * BLANK_LINES
    rows, cols = np.indices(valid.shape)
    np.testing.assert_array_equal(amplitude[0], pattern(rows + TWO.burst_rows[1], cols) * valid)


def test_a_selection_reads_only_what_it_needs(safe, monkeypatch):
    from sar_edges.scenes import rasters

    asked, original = [], rasters.read_plain
    monkeypatch.setattr(
        rasters, "read_plain", lambda *args: asked.append(args[-1]) or original(*args)
    )
    read(safe, swath="IW1", window=(100, 200, 50, 20))
    assert 0 < sum(window.width * window.height for window in asked) < 5 * 50 * 20


def test_a_zip_is_inflated_once_by_overlapping_strips(tmp_path, monkeypatch):
    from sar_edges.scenes import rasters

    layout = Layout(swaths=("IW1", "IW2"), bursts=4, lines=400, samples=300)
    path = write_product(tmp_path / "a.SAFE", layout, pattern, speckle=False)
    expected = read(path)[0]
    with open_scene(zip_product(path, tmp_path / "a.zip")) as scene:
        with monkeypatch.context() as patch:
            patch.delattr(rasters._Reader, "__call__")
            for top in range(0, scene.shape[0] - 300, 200):
                strip = Window(0, top, scene.shape[1], 300)
                np.testing.assert_array_equal(scene.read(strip)[0][0], expected[0][strip.slices])
        assert measurement._KEPT_ROWS[4] < scene.shape[0] - 500
        np.testing.assert_array_equal(scene.read(scene.grid)[0], expected)  # back to the top


@given(data=st.data(), which=st.integers(0, 1))
def test_pixels_do_not_depend_on_the_window(speckled, data, which):
    scene, (amplitude, valid) = speckled[which]
    row, col = (data.draw(st.integers(0, size - 1)) for size in scene.shape)
    height = data.draw(st.integers(1, scene.shape[0] - row))
    window = Window(col, row, data.draw(st.integers(1, scene.shape[1] - col)), height)
    part, part_valid = scene.read(window)
    np.testing.assert_allclose(part[0], amplitude[0][window.slices], rtol=1e-6)
    np.testing.assert_array_equal(part_valid, valid[window.slices])


def test_threads_may_read_at_once(speckled, safe):
    with open_scene(safe) as plain:
        for scene, (amplitude, _) in [*speckled, (plain, plain.read(plain.grid))]:
            rows = [Window(0, row, scene.shape[1], 1) for row in range(0, scene.shape[0], 5)]
            with ThreadPoolExecutor(4) as pool:
                lines = [each[0] for each in pool.map(scene.read, rows)]
            np.testing.assert_allclose(np.concatenate(lines, 1), amplitude[:, ::5], rtol=1e-6)


def test_complex_samples_are_joined_as_their_amplitudes_are(speckled):
    scene, (amplitude, valid) = speckled[0]
    samples, known = scene.read_channels(scene.grid, phase=True)
    assert samples.dtype == np.complex64 and samples.imag.any()
    np.testing.assert_allclose(abs(samples), amplitude, rtol=1e-6)
    np.testing.assert_array_equal(known[0], valid)


@pytest.mark.parametrize("layout", [TWO, GRD])
def test_calibration_gives_sigma_nought_whatever_was_levelled(tmp_path, layout):
    path = write_product(tmp_path / "a.SAFE", layout, gains={"IW2": 2}, speckle=False)
    with open_scene(path) as scene:
        assert scene.calibration(scene.grid) is None
    vectors = "".join(
        f"<calibrationVector><line>{line}</line><pixel>0 2000</pixel>"
        "<sigmaNought>500 500</sigmaNought></calibrationVector>"
        for line in (-50, 200, 900)
    )
    (path / "annotation/calibration").mkdir()
    for xml in path.glob("annotation/*.xml"):
        (xml.parent / f"calibration/calibration-{xml.name}").write_text(
            f"<calibration><calibrationVectorList>{vectors}</calibrationVectorList></calibration>"
        )
    for looks in ((1, 1), (2, 2)):
        with open_scene(path, ReadOptions(looks=looks)) as scene:
            amplitude, valid = scene.read(scene.grid)
            sigma = (amplitude**2 * scene.calibration(scene.grid))[0][valid]
        assert np.isin(sigma.round(3), np.float32([0.04, 0.16])).mean() > 0.999


def test_steps_at_seams_are_levelled(speckled):
    for scene, (amplitude, _) in speckled:
        for seam, _ in scene.speckle_zones[1:]:
            left, right = np.hsplit(amplitude[0, 60:290, seam - 24 : seam + 24], 2)
            assert right.mean() / left.mean() == pytest.approx(1, abs=0.06)


def test_the_gain_holds_where_one_swath_has_not_begun(tmp_path):
    path = write_product(tmp_path / "a.SAFE", TWO, gains={"IW2": 4}, speckle=False)
    with rasterio.open(next(path.glob("measurement/*iw2*vv*")), "r+") as tiff:
        tiff.write(np.zeros((160, 600), np.complex64), 1, window=((0, 160), (0, 600)))
    amplitude, valid = read(path)
    overlap = np.s_[:, 420:570]
    np.testing.assert_allclose(amplitude[0][overlap][valid[overlap]], 200, rtol=1e-4)


def test_an_old_grd_loses_its_noisy_border(speckled):
    valid = speckled[1][1][1]
    rows, cols = np.indices(valid.shape)
    assert not valid[cols < 60 + rows // 50].any()
    assert valid[:, 90:].all()


def test_dark_water_at_a_border_stays(tmp_path):
    path = write_product(tmp_path / "a.SAFE", GRD, lambda rows, cols: np.where(cols < 200, 40, 200))
    assert read(path)[1].all()
    assert read(path, swath="IW2")[1].shape == (GRD.lines, GRD.samples)


def test_speckle_and_spacing_come_from_the_annotation(safe, speckled):
    with open_scene(safe) as scene, open_scene(safe, ReadOptions(looks=(1, 4))) as averaged:
        (first, zone), (seam, _) = scene.speckle_zones
        assert (first, seam) == (0, TWO.samples - SWATH_OVERLAP // 2)
        assert (zone.row_correlation, zone.column_correlation) == pytest.approx((0.44, 0.18), 0.03)
        assert scene.spacing == pytest.approx((13.9, 4.52), 0.01)
        assert averaged.spacing == pytest.approx((13.9, 18.1), 0.01)
        assert averaged.speckle_zones[1][0] == seam // 4
        assert averaged.speckle_zones[0][1].looks == pytest.approx(4 / (1 + 1.5 * 0.18), 0.03)
    assert speckled[1][0].speckle_zones[0][1].looks == pytest.approx(4.4)


def test_a_partial_product_offers_what_is_there(copy):
    next(copy.glob("measurement/*iw1*vv*")).unlink()
    with open_scene(copy) as scene:
        assert "IW2, VV" in scene.summary
    with pytest.raises(InputError, match=r"no VV polarisation in IW1; it has IW1 VH, IW2 VH"):
        read(copy, swath="IW1,IW2")
    next(copy.glob("measurement/*iw2*vv*")).unlink()
    with open_scene(copy) as scene:
        assert "IW1 IW2, VH" in scene.summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pol": "HH"}, "no HH polarisation; it has IW1 VH, IW1 VV, IW2 VH, IW2 VV"),
        ({"swath": "IW3"}, "no sub-swath IW3; it has IW1 VH"),
        ({"burst": 4}, "no burst 4; IW1 has 3, IW2 has 3"),
        ({"window": (5000, 0, 9, 9)}, "992 columns and 422 rows"),
        ({"bounds": (0, 0, 1, 1)}, "which covers 1[12]"),
    ],
)
def test_what_is_absent_is_named_with_what_is_there(safe, options, message):
    with pytest.raises((InputError, UsageError), match=f"{safe.name}.*{message}"):
        read(safe, **options)


@pytest.mark.parametrize(
    ("member", "damage", "message"),
    [
        ("measurement", lambda content: b"", "is empty.*usable IW1 VH"),
        ("measurement", lambda content: content[:200000], "truncated"),
        ("annotation", lambda content: None, "annotation of .* is missing"),
        ("annotation", lambda content: content[:5000], "not well-formed"),
        ("annotation", lambda content: content + b" " * 2**25, "too large"),
        ("annotation", lambda content: b"<a>" * 2_000_000, "too large"),
        ("annotation", lambda content: b'<!DOCTYPE p [<!ENTITY a "b">]>' + content, "entities"),
        ("annotation", lambda c: c.replace(b"Lines>480", b"Lines>9999999999"), "numberOfLines"),
        ("annotation", lambda c: c.replace(b"Lines>480", b"Lines>481"), "annotation says 481"),
    ],
)
def test_a_damaged_member_is_named(copy, member, damage, message):
    path = next(copy.glob(f"{member}/*iw1*vv*"))
    content = damage(path.read_bytes())
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        read(copy)
    assert path.stem in str(caught.value)


@pytest.mark.parametrize("threads", [1, 8])
def test_a_zip_is_inflated_and_checked_by_any_number_of_threads(tmp_path, threads):
    def pixels():
        with open_scene(path, threads=threads) as scene:
            return scene.read(scene.grid)[0]

    safe = write_product(tmp_path / "a.SAFE", Layout(samples=1000))
    path = zip_product(safe, tmp_path / "a.zip")
    np.testing.assert_array_equal(pixels(), read(safe)[0])
    with zipfile.ZipFile(path) as archive:
        checksum = max(archive.infolist(), key=lambda entry: entry.file_size).CRC
    path.write_bytes(path.read_bytes().replace(checksum.to_bytes(4, "little"), bytes(4)))
    with pytest.raises(InputError, match="damaged"):
        pixels()


def test_a_broken_zip_is_refused(tmp_path):
    path = write_product(tmp_path / "a.zip")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.zip.*damaged"):
        read(path)
    path.write_bytes(content[:-200])
    assert is_scene(path)
    with pytest.raises(InputError, match=r"a\.zip is truncated"):
        read(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")
    assert not is_scene(path)
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        read(path)


def shorten_names(product):
    """As AWS and the Planetary Computer do, who leave the manifest as it is."""
    for path in list(product.glob("*/s1a-*")):
        _, swath, _, pol, *_ = path.name.split("-")
        path.with_name(f"._{path.name}").write_bytes(b"junk")
        path.rename(path.with_name(f"{swath}-{pol}{path.suffix}"))


def test_stray_files_and_the_cloud_layout_change_nothing(safe, copy):
    shorten_names(copy)
    (copy / "measurement/iw1-vv.tiff.aux.xml").write_text("<PAMDataset/>")
    (copy / "manifest.safe").unlink()
    np.testing.assert_array_equal(read(copy)[0], read(safe)[0])


def test_real_products(data_dir):
    def product(ending):
        return next(data_dir.glob(f"safe/*{ending}*"))

    shapes = {"DAA1": (13128, 69581), "E677": (12228, 21169), "6001": (36895, 18998)}
    for ending, shape in (shapes | {"8152": (17821, 8185), "5371": (16705, 26102)}).items():
        with open_scene(product(ending)) as scene:
            assert scene.shape == shape
    with open_scene(product("DAA1"), ReadOptions(swath="IW1")) as scene:
        assert scene.shape[0] == 12242
    amplitude, valid = read(product("EFA4"), window=(450, 100, 100, 100))
    assert not valid[:, :79].any() and (amplitude[0, :, 79:] == 2).all()
    with open_scene(product("EFA4")) as scene:
        assert scene.calibration(Window(9000, 5000, 1, 1)) ** -0.5 == pytest.approx(320, abs=15)
    assert read(product("EFA4"), pol="VH", window=(19000, 5000, 3000, 9))[1].all()
    with pytest.raises(InputError, match=r"7768\.zip.*is empty"):
        read(product("7768"))

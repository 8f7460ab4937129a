from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import rasterio
from output_kit import UTM, read_lines, scene_of, slanted, tangle, write

from sar_edges.errors import OutputError, UsageError
from sar_edges.outputs import (
    WriteOptions,
    destination,
    open_strength_writer,
    open_writer,
    open_writers,
    workers,
)
from sar_edges.strip import Strip

KINDS = [
    ("e.tif", {}),
    ("e.tif", {"creation_options": ["COMPRESS=LZW"]}),
    ("e.tif", {"crs": "utm"}),
    ("e.gpkg", {}),
    ("e.geojson", {}),
    ("e.png", {}),
    ("e.tif", {"min_length": 300}),
]


@pytest.fixture(scope="module")
def save():
    edges = np.tile(tangle((150, 150)), (4, 2))
    scene = scene_of(edges.shape, slanted(edges.shape, spacing=(10, 10)))
    amplitude = np.random.default_rng(0).random(edges.shape, np.float32)
    return lambda path, **options: write(
        path, edges, scene, amplitude=amplitude, tags={"model": "gr"}, **options
    )


@contextmanager
def disk_full_at(size):
    """The system fails writes beyond this size, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("name", "options"), KINDS)
def test_bytes_depend_on_neither_strips_nor_threads(tmp_path, save, monkeypatch, name, options):
    one = save(tmp_path / "one" / name, strip=7, **options)
    monkeypatch.setattr(workers, "_WORTH_THREADS", 0)
    monkeypatch.setattr(workers, "count_cores", lambda: 3)
    assert one.read_bytes() == save(tmp_path / name, strip=600, **options).read_bytes()


@pytest.mark.parametrize("suffix", [".tif", ".gpkg", ".geojson", ".png"])
def test_any_legal_name_reaches_exactly_that_file(tmp_path, monkeypatch, suffix):
    names = ["new!coast", "Done!/e", "a;b", "#1", "a?b=c", "100%25", "{x}", "x.zip!y", 'it\'s "so"']
    names += ["file:e", "zip:/e", "caf\udce9/\udcff", " \n", "-e"]
    monkeypatch.chdir(tmp_path)
    edges, scene = tangle((40, 40)), scene_of((40, 40), UTM)
    expected = write(Path(f"plain{suffix}"), edges, scene).read_bytes()
    Path(f"coast{suffix}").write_bytes(b"old")
    for name in names:
        assert write(Path(name + suffix), edges, scene).read_bytes() == expected
    files = {path for path in Path().rglob("*") if path.is_file()}
    assert files == {Path(name + suffix) for name in [*names, "plain", "coast"]}
    assert Path(f"coast{suffix}").read_bytes() == b"old"


def test_outputs_written_together_equal_those_written_alone(tmp_path):
    edges, options = tangle((300, 90)), WriteOptions(min_length=200)
    scene, names = scene_of(edges.shape, UTM), ["e.tif", "e.gpkg", "e.geojson", "e.png"]
    with open_writers([(tmp_path / name, options, None) for name in names], scene) as writer:
        writer.write(Strip(0, edges, None, np.ones(edges.shape, np.float32)))
    for name in names:
        alone = write(tmp_path / "alone" / name, edges, scene, min_length=200)
        assert alone.read_bytes() == (tmp_path / name).read_bytes()
    with rasterio.open(tmp_path / "e.tif") as raster:
        marked = np.count_nonzero(raster.read())
    lines = len(read_lines(tmp_path / "e.gpkg")[0])
    assert writer.found == {"edge_pixels": marked, "lines": lines}


@pytest.mark.parametrize("spooled", [1, 1 << 22])
@pytest.mark.parametrize(("name", "options"), KINDS)
def test_a_full_disk_keeps_the_old_file(tmp_path, save, monkeypatch, capfd, name, options, spooled):
    monkeypatch.setattr(destination, "_SPOOLED_IN_MEMORY", spooled)
    path = save(tmp_path / name, **options)
    size = path.stat().st_size
    path.write_bytes(b"old")
    for limit in [*range(1000, size, size // 5), size - 5000, size - 1]:
        with pytest.raises(OutputError, match=f"cannot write {name}.*disk"), disk_full_at(limit):
            save(path, overwrite=True, **options)
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["e.tif", "e.gpkg", "e.geojson", "e.png"])
def test_an_unfinished_run_leaves_nothing(tmp_path, name):
    scene, blank = scene_of((9, 9), UTM), np.zeros((4, 9), np.uint8)
    first = Strip(0, blank, None, blank.astype(np.float32))
    with (
        pytest.raises(OutputError, match="4 of 9 rows"),
        open_writer(tmp_path / name, scene) as out,
    ):
        out.write(first)
        assert not (tmp_path / name).exists()
    with pytest.raises(OutputError, match="row 4 next"), open_writer(tmp_path / name, scene) as out:
        out.write(first)
        out.write(first)
    with pytest.raises(FileNotFoundError), open_writer(tmp_path / name, scene):
        raise FileNotFoundError("an input's failure is not the output's")
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_unasked(tmp_path, save):
    path = save(tmp_path / "e.tif")
    with pytest.raises(OutputError, match="--overwrite"):
        save(path)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("e.shp", {}, r"e\.shp.*\.gpkg"),
        ("e.png", {"crs": "utm"}, "--crs does not apply"),
        ("e.tif", {"min_contrast": -1}, "--min-contrast must"),
        ("e.gpkg", {"min_length": float("nan")}, "--min-length must"),
        ("e.gpkg", {"creation_options": ["COMPRESS=LZW"]}, "--co does not apply"),
    ],
)
def test_options_that_would_be_ignored_are_refused(tmp_path, save, name, options, words):
    with pytest.raises(UsageError, match=words):
        save(tmp_path / name, **options)


def test_strength_is_only_a_geotiff(tmp_path):
    with pytest.raises(UsageError, match=r"s\.png"):
        open_strength_writer(tmp_path / "s.png", scene_of((2, 2)), WriteOptions())

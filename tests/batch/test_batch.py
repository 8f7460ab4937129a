import json
import os
import shutil
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rasterio
from batch_kit import contents, write_scene, write_scenes

import sar_edges
from sar_edges.batch import local, records, task
from sar_edges.errors import InputError, OutputError, SarEdgesError, UsageError
from sar_edges.models.metadata import model_path

batch = partial(sar_edges.detect_batch, model="gr", workers=0, threads=1)


@pytest.fixture(autouse=True)
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_scenes(Path("in"), 2)


def statuses(report):
    return [outcome.status for outcome in report.outcomes]


def test_bad_scenes_do_not_stop_the_rest(cli):
    Path("in/bad\x1b[2J.tif").write_text("not a raster")
    Path("in/Thumbs.db").touch()
    run = cli("detect", "in", "gone.tif", "-o", "out", "--model", "gr", "--workers", 0, "--json")
    report = json.loads(run.out)
    assert run.code == 1
    assert report == json.loads(Path("out/sar-edges-report.json").read_text())
    assert [each["error"] for each in report["scenes"]] == ["InputError", None, None, "UsageError"]
    assert "gone.tif does not exist" in run.err and "\x1b" not in run.err
    assert run.err.endswith("2 done, 0 skipped, 2 failed, 1 passed over as no scene\n")
    with rasterio.open("out/s01.tif") as output:
        np.testing.assert_array_equal(
            output.read(1) > 0, sar_edges.detect("in/s01.tif", "gr").edges
        )


def test_failures_have_the_librarys_types(monkeypatch):
    Path("in/s00.tif").write_text("not a raster")
    monkeypatch.setattr(task, "write_results", lambda *_: 1 / 0)
    report = batch("in", "out")
    assert [type(each.error) for each in report.failed] == [InputError, SarEdgesError]
    with pytest.raises(InputError, match="s00"):
        report.raise_for_failures()
    with pytest.raises(UsageError, match="no option 'treshold'"):
        batch("in", "out", treshold=0.5)


def test_the_same_command_does_only_what_is_missing():
    batch("in", "out", strength="maps")
    before, written = contents(Path()), os.stat("out/s00.tif").st_mtime_ns
    for missing, expected in [
        ("out/s01.tif", "done"),
        ("maps/s01.tif", "done"),
        ("out/s01.tif.json", "skipped"),
    ]:
        os.unlink(missing)
        assert statuses(batch("in", "out", strength="maps")) == ["skipped", expected]
        assert contents(Path()) == before
    assert statuses(batch("in", "out", tile=32, device="cpu", overwrite=True)) == ["skipped"] * 2
    assert os.stat("out/s00.tif").st_mtime_ns == written


def test_moving_both_folders_keeps_outputs_current():
    batch("in", "out")
    for folder in ("in", "out"):
        shutil.copytree(folder, f"new {folder}", copy_function=shutil.copy)
        shutil.rmtree(folder)
    assert statuses(batch("new in", "new out")) == ["skipped"] * 2


def change_input():
    status = os.stat("in/s00.tif")
    write_scene("in/s00.tif", seed=9)
    os.utime("in/s00.tif", ns=(status.st_atime_ns, status.st_mtime_ns))


def change_model():
    Path("m").write_bytes(Path("m").read_bytes().replace(b'parameters\\":0', b'parameters\\":1'))


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (change_input, {}, "input has changed"),
        (change_model, {}, "another model"),
        (dict, {"threshold": 0.4}, "other settings (threshold)"),
        (dict, {"window": (0, 0, 50, 50), "alpha": 2}, "other settings (alpha, window)"),
        (lambda: os.truncate("out/s00.tif", 99), {}, "changed since"),
        (lambda: shutil.rmtree("out/.sar-edges"), {}, "no batch recorded"),
        (lambda: os.truncate("out/.sar-edges/s00.tif.json", 9), {}, "no batch recorded"),
    ],
)
def test_an_output_made_otherwise_is_neither_skipped_nor_replaced(change, options, reason):
    run = partial(batch, "in/s00.tif", "out", model=shutil.copy(model_path("gr"), "m"))
    run()
    change()
    before = contents(Path("out"))
    (outcome,) = run(**options).failed
    assert reason in outcome.reason and "--overwrite" in outcome.reason
    assert contents(Path("out")) == before
    assert run(**options, overwrite=True).done
    assert run(**options).skipped


def test_a_large_input_is_known_by_size_and_time(monkeypatch):
    monkeypatch.setattr(records, "HASHED_BYTES", 100)
    batch("in", "out")
    os.utime("in/s01.tif", (1, 1))
    assert statuses(batch("in", "out")) == ["skipped", "failed"]


def test_a_change_inside_an_archive_is_noticed():
    for archive, seed in (("a", 0), ("b", 1)):
        write_scene("in/s00.tif", seed=seed)
        shutil.make_archive(archive, "zip", "in")
    first, second = (records.fingerprint(f"/vsizip/{name}.zip/s00.tif") for name in "ab")
    assert first != second
    assert [statuses(batch("/vsizip/a.zip/s00.tif", "out")) for _ in "12"] == [
        ["done"],
        ["skipped"],
    ]


def test_records_of_a_later_format_are_left_alone():
    batch("in", "out")
    Path("out/.sar-edges/s00.tif.json").write_text('{"format_version": 2}')
    with pytest.raises(OutputError, match="upgrade"):
        batch("in", "out", overwrite=True)


def test_namesakes_keep_their_own_outputs_from_run_to_run():
    first, second, third = (write_scene(f"{seed}/x.tif", seed=seed) for seed in range(3))
    outputs = {}
    for sources in ([first], [second], [third, second, first], [third]):
        for outcome in batch(sources, "out", overwrite=True).outcomes:
            assert outcome.status == ("skipped" if outcome.input in outputs else "done")
            assert outputs.setdefault(outcome.input, outcome.output) == outcome.output
    assert outputs["0/x.tif"].name == "x.tif"
    assert len({path.read_bytes() for path in outputs.values()}) == 3


def test_writing_among_the_inputs_replaces_none():
    os.rename("in/s01.tif", "in/s01.tiff")
    original = Path("in/s00.tif").read_bytes()
    assert statuses(batch("in", "in", overwrite=True)) == ["failed", "done"]
    assert statuses(batch("in", "in", overwrite=True)) == ["failed", "skipped"]
    assert Path("in/s00.tif").read_bytes() == original


@pytest.mark.parametrize(
    ("name", "suffix"), [("GPKG", "gpkg"), (".geojson", "geojson"), ("png", "png")]
)
def test_formats_share_a_folder(name, suffix):
    batch("in", "out")
    assert statuses(batch("in", "out", format=name)) == ["done"] * 2
    assert {f"s00.{suffix}", f"s00.{suffix}.json", "s00.tif.json"} < set(os.listdir("out"))


def test_several_formats_come_from_one_pass_and_resume_apart(monkeypatch):
    passes, write = [], task.write_results
    monkeypatch.setattr(task, "write_results", lambda *a: passes.append(len(a[2])) or write(*a))
    batch("in", "out", format=["png", "gpkg"], crs="EPSG:4326")
    assert passes == [2, 2]
    for kind, options in (("png", {}), ("gpkg", {"crs": "EPSG:4326"})):
        batch("in", "apart", format=kind, **options)
    assert contents(Path("out")) == contents(Path("apart"))
    passes.clear()
    report = batch("in", ["out", "rasters"], format=["png", "tif"])
    assert passes == [1, 1]
    assert report.done[0].outputs == (Path.cwd() / "out/s00.png", Path.cwd() / "rasters/s00.tif")


def test_records_that_version_0_3_wrote_still_count():
    batch("in/s00.tif", "out", threshold=0.4)
    record = {
        "format_version": 1,
        "source": os.path.realpath("in/s00.tif"),
        "inputs": [records.fingerprint("in/s00.tif")],
        "model": records.checksum(model_path("gr")),
        "settings": {"threshold": 0.4},
        "checksums": {"edges": records.checksum("out/s00.tif")},
        "tags": {"software": "sar-edges 0.3.0", "source": "s00.tif", "model": "gr"},
    }
    Path("out/.sar-edges/s00.tif.json").write_text(json.dumps(record))
    assert batch("in/s00.tif", "out", threshold=0.4).skipped


def test_outputs_are_named_after_inputs_with_odd_names():
    stems = ["s1!a", "s1\\a", "a;b", "a:b", "a?b#c", "100%41", "[a]", " a "]
    for stem in stems:
        shutil.copy("in/s00.tif", Path("in", f"{stem}.tif"))
    report = batch("in", "Done!")
    assert sorted(each.output.stem for each in report.done) == sorted([*stems, "s00", "s01"])


def test_workers_do_small_scenes_first_and_agree_with_this_process(monkeypatch):
    write_scene("in/large.tif", (700, 90))
    monkeypatch.setattr(local, "SMALL_PIXELS", 10_000)
    steps, order = [], []

    def progress(done, total):
        assert threading.current_thread() is threading.main_thread()
        steps.append(done / total)

    report = batch("in", "out", workers=None, threads=2, progress=progress, on_outcome=order.append)
    assert statuses(report) == ["done"] * 3
    assert order[-1].input == "in/large.tif"
    assert steps == sorted(steps) and steps[-1] == 1 and len(steps) > 3
    batch("in", "here")
    assert contents(Path("out")) == contents(Path("here"))


def test_a_wrong_crs_is_refused_before_any_scene():
    with pytest.raises(UsageError, match="--crs takes"):
        batch(["in"], "out", crs="EPSG:none")
    assert not Path("out").exists()

"""A real scheduler and two worker processes, on the loopback interface."""

import os
import signal
from functools import partial
from types import SimpleNamespace

import pytest
from batch_kit import contents, write_scene, write_scenes

import sar_edges

distributed = pytest.importorskip("distributed")

from sar_edges.batch import cluster  # noqa: E402
from sar_edges.detection.job import JobOptions  # noqa: E402

batch = partial(sar_edges.detect_batch, model="gr")


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def elsewhere(client, tmp_path, monkeypatch):
    """Relative paths must work, although the workers have another working folder."""
    monkeypatch.chdir(tmp_path)


def test_one_scene_by_blocks_equals_a_local_run(client, cli, tmp_path):
    write_scene("a.tif", (1100, 120))
    for name, *options in (("here",), ("there", "--scheduler", client.scheduler.address)):
        outputs = ("-o", f"{name}/e.png", "--strength", f"{name}/s.tif")
        assert cli("detect", "a.tif", *outputs, "--model", "gr", *options).code == 0
    assert contents(tmp_path / "here") == contents(tmp_path / "there")
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 4


def test_a_batch_by_scene_and_by_blocks_outlives_a_killed_worker(client, tmp_path, monkeypatch):
    write_scenes(tmp_path / "in", 10)
    write_scene("in/large.tif", (1100, 120))
    (tmp_path / "in/bad.tif").write_text("not a raster")
    monkeypatch.setattr(cluster, "SMALL_PIXELS", 10_000)
    victims, steps = list(client.run(os.getpid).values())[:1], []

    def progress(done, total):
        steps.append(done)
        if victims and done >= 2:
            os.kill(victims.pop(), signal.SIGKILL)
            client.wait_for_workers(2)

    report = batch("in", "there", scheduler=client.scheduler.address, progress=progress)
    assert [type(each.error).__name__ for each in report.failed] == ["InputError"]
    assert not victims and steps[-1] == 12
    batch("in", "here", workers=0)
    assert contents(tmp_path / "here") == contents(tmp_path / "there")


def test_the_workers_of_a_host_take_a_gpu_each(client, monkeypatch):
    addresses = sorted(client.nthreads())
    monkeypatch.setattr(cluster, "gpus", lambda: ["cuda:0", "cuda:1"])
    monkeypatch.setattr(cluster, "choose_device", lambda *_: "cuda:0")
    monkeypatch.setattr(distributed, "get_client", lambda: client)
    devices = []
    for address in addresses:
        worker = SimpleNamespace(address=address, extensions={})
        monkeypatch.setattr(distributed, "get_worker", lambda worker=worker: worker)
        devices.append(cluster._on_this_worker(JobOptions.of(model="gr")).settings.device)
    assert devices == ["cuda:0", "cuda:1"][: len(addresses)]


def test_a_malformed_address_gets_one_error(cli):
    write_scene("a.tif")
    run = cli("detect", "a.tif", "-o", "out/", "--model", "gr", "--scheduler", "nothing://")
    assert run.code == 1 and "dask scheduler" in run.err and run.err.count("\n") == 1

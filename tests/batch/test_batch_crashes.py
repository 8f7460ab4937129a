"""Real signals, real processes. SAR_EDGES_KILLS sets how many random kills the trial makes."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from glob import glob
from types import SimpleNamespace

import psutil
import pytest
from batch_kit import contents, start, visible, write_scenes

import sar_edges
from sar_edges.batch import task
from sar_edges.batch.naming import scratch_key
from sar_edges.batch.worker import WorkerDiedError
from sar_edges.files import scratch_folder

COUNT = 24
resume = partial(sar_edges.detect_batch, model="gr", workers=0, threads=1)


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    """The scenes, and what an undisturbed run makes of them."""
    scenes, output = tmp_path_factory.mktemp("in"), tmp_path_factory.mktemp("out")
    write_scenes(scenes, COUNT, (200, 200))
    assert len(resume(scenes, output).done) == COUNT
    return SimpleNamespace(scenes=scenes, files=contents(output))


def wait_for(output, count, process):
    """Wait until a run has begun its scenes, and finished `count` of them."""
    while process.poll() is None:
        if len(glob("*.tif", root_dir=output)) >= count and glob(".*part*/*.tif", root_dir=output):
            return
        time.sleep(0.001)


def check_recovery(calm, output):
    """All that looks finished is, and one more run leaves the folder as if undisturbed."""
    left = visible(output)
    assert left.items() <= calm.files.items()
    assert all(name.removesuffix(".json") in left for name in left)
    report = resume(calm.scenes, output)
    assert not report.failed
    assert {each.output.name for each in report.skipped} == {
        name for name in left if name.endswith(".tif")
    }
    assert contents(output) == calm.files


@pytest.mark.parametrize("trial", range(int(os.environ.get("SAR_EDGES_KILLS", 2))))
def test_kill_at_a_random_moment(calm, tmp_path, trial):
    chance = random.Random(trial)
    process = start(calm.scenes, "-o", tmp_path, "--workers", 2)
    wait_for(tmp_path, chance.randrange(COUNT - 8), process)
    workers = psutil.Process(process.pid).children()
    time.sleep(chance.uniform(0, 0.01))
    process.kill()
    for worker in workers * (trial % 2):  # in the other trials, they must end by themselves
        worker.kill()
    process.communicate(timeout=60)  # the workers share this pipe, so they are gone too
    assert process.returncode == -signal.SIGKILL
    check_recovery(calm, tmp_path)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("published", range(3))
def test_a_stop_between_record_output_and_item(calm, tmp_path, monkeypatch, published, overwrite):
    if overwrite:
        resume(calm.scenes / "s00.tif", tmp_path, threshold=0.5)
    steps = [task.publish] * published

    def publish(*paths, **options):
        if not steps:
            raise KeyboardInterrupt
        steps.pop()(*paths, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(task, "publish", publish)
        resume(calm.scenes, tmp_path, overwrite=overwrite)
    check_recovery(calm, tmp_path)


def test_ctrl_c_ends_quietly_and_clears_up(calm, tmp_path):
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    process = start(
        calm.scenes, "-o", tmp_path, "--workers", 1, process_group=0, preexec_fn=restore
    )
    wait_for(tmp_path, 2, process)
    os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors
    assert not any(tmp_path.glob(".*partial*"))
    check_recovery(calm, tmp_path)


def workers_of_this_process():
    # Other tests may leave zombies, which have no command line.
    commands = {each: each.as_dict(["cmdline"])["cmdline"] for each in psutil.Process().children()}
    return [each for each, words in commands.items() if "batch.worker" in " ".join(words or [])]


def test_a_dead_worker_is_replaced(calm, tmp_path):
    killed = []

    def kill_once(_):
        if not killed:
            killed.extend(workers_of_this_process())
            killed[0].kill()

    assert not resume(calm.scenes, tmp_path, workers=1, on_outcome=kill_once).failed
    assert contents(tmp_path) == calm.files
    assert not workers_of_this_process()


def test_a_scene_whose_workers_always_die_fails(calm, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    report = resume(calm.scenes / "s0[01].tif", tmp_path, workers=1)
    assert [type(each.error) for each in report.outcomes] == [WorkerDiedError] * 2


def test_two_runs_share_a_folder(calm, tmp_path):
    runs = [start(calm.scenes, "-o", tmp_path, "--workers", 0, "--json") for _ in range(2)]
    reports = [json.loads(run.communicate(timeout=120)[0]) for run in runs]
    assert [report["failed"] for report in reports] == [0, 0]
    assert sum(report["done"] for report in reports) == COUNT
    assert contents(tmp_path) == calm.files


def test_a_scene_that_another_run_has_is_left_until_last(calm, tmp_path):
    order, other_run = [], ExitStack()
    theirs = other_run.enter_context(scratch_folder(tmp_path, scratch_key(tmp_path / "s00.tif")))

    def note(outcome):
        order.append(outcome.output.name)
        if len(order) == 1:
            assert theirs.is_dir()
            other_run.close()

    resume(calm.scenes / "s0[01].tif", tmp_path, on_outcome=note)
    assert order == ["s01.tif", "s00.tif"]


def test_writes_that_fail_part_way_leave_nothing(calm, tmp_path):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000))
    process = start(calm.scenes / "s00.tif", "-o", tmp_path, "--workers", 0, preexec_fn=limit)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 1 and "cannot write s00.tif" in errors
    assert not contents(tmp_path)


def test_a_full_disk(calm, tmp_path):
    """A small file system, mounted where only the run can see it, and copied out afterwards."""
    disk, copy = tmp_path / "disk", tmp_path / "copy"
    disk.mkdir()
    shell = ["unshare", "-rm", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=100k none "$0"'
    if not shutil.which("unshare") or subprocess.run([*shell, mount, disk]).returncode:
        pytest.skip("needs to mount a file system in a namespace of its own")
    detect = '"$1" -m sar_edges detect "$2" -o "$0" --model gr --workers 0'
    script = f'{mount} && {detect}; echo $?; cp -r "$0" "$3"'
    arguments = [disk, sys.executable, calm.scenes, copy]
    run = subprocess.run([*shell, script, *arguments], capture_output=True, text=True)
    assert run.stdout == "1\n" and "No space left" in run.stderr and "Traceback" not in run.stderr
    assert 0 < len(visible(copy)) < 2 * COUNT
    check_recovery(calm, copy)

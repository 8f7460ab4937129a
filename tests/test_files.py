import errno
import os
import subprocess
import sys

import pytest

from sar_edges.errors import OutputError
from sar_edges.files import BusyError, atomic_output, clear_leftovers, scratch_folder


def test_a_file_appears_only_when_complete(tmp_path):
    path = tmp_path / "new folder" / ("é" * 120 + ".txt")
    with atomic_output(path) as partial:
        partial.write_text("whole")
        assert not path.exists()
    assert path.read_text() == "whole"
    assert os.listdir(path.parent) == [path.name]


def test_a_failure_keeps_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(path, overwrite=True) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["a.txt"]


@pytest.mark.parametrize("links", [True, False])
def test_a_name_taken_meanwhile_is_not_replaced(tmp_path, monkeypatch, links):
    def no_link(*_):
        raise OSError(errno.EPERM, "this file system has no links")

    if not links:
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises(OutputError, match="--overwrite"), atomic_output(tmp_path / "a") as partial:
        partial.write_text("mine")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"
    with atomic_output(tmp_path / "b") as partial:
        partial.write_text("mine")
    assert (tmp_path / "b").read_text() == "mine"


def test_only_regular_files_are_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    for path, message in [("", "regular"), ("pipe", "regular"), ("file/a", "it is a file")]:
        with (
            pytest.raises(OutputError, match=message),
            atomic_output(tmp_path / path, overwrite=True),
        ):
            pass


def test_leftovers_of_the_dead_are_cleared_and_the_living_spared(tmp_path):
    script = (
        "import os, sys; from sar_edges.files import atomic_output\n"
        "with atomic_output(sys.argv[1]) as partial: partial.touch(); os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "dead"], check=False)
    assert os.listdir(tmp_path)
    with scratch_folder(tmp_path, "key") as live:
        clear_leftovers(tmp_path)
        assert sorted(os.listdir(tmp_path)) == [live.name, f"{live.name}.lock"]
        with pytest.raises(BusyError), scratch_folder(tmp_path, "key"):
            pass
        assert live.is_dir()
    assert not os.listdir(tmp_path)

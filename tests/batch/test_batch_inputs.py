import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sar_edges.batch import inputs
from sar_edges.batch.inputs import find_scenes
from sar_edges.batch.naming import name_outputs
from sar_edges.errors import UsageError

SCENES = ["in/S1A_x.SAFE", "in/a.tif", "in/b é.TIFF"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    strays = ["Thumbs.db", "._a.tif", "a.tif.aux.xml", "a.png", "README.txt", "sub/c.tif"]
    product = ["S1A_x.SAFE/manifest.safe", "S1A_x.SAFE/measurement/s1a.tiff"]
    for name in ["a.tif", "b é.TIFF", *product, *strays]:
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).touch()


def test_a_folder_gives_its_scenes_and_a_product_is_one():
    found = find_scenes("in")
    assert found.scenes == SCENES
    assert found.passed_over == [
        "in/README.txt",
        "in/Thumbs.db",
        "in/a.png",
        "in/a.tif.aux.xml",
        "in/sub",
    ]
    assert find_scenes("in/S1A_x.SAFE/").scenes == ["in/S1A_x.SAFE/"]


def test_globs():
    assert find_scenes("in/*").scenes == SCENES
    assert find_scenes("in/**").scenes == [*SCENES, "in/sub/c.tif"]
    assert find_scenes("in/*.png").scenes == ["in/a.png"]


def test_a_scene_given_twice_is_done_once():
    again = ["./in/sub/../a.tif", os.path.abspath("in/a.tif"), "in/S1A_x.SAFE/manifest.safe"]
    assert find_scenes(["in", *again]).scenes == SCENES


@pytest.mark.parametrize(
    "text",
    [
        "S1A_x.SAFE\na.tif\nb é.TIFF\n",
        "in/S1A_x.SAFE\nin/a.tif\nin/b é.TIFF",
        '\ufeff# scenes\r\n\r\nS1A_x.SAFE\r\n  a.tif\t\r\n"b é.TIFF"\r\n',
        "*.SAFE\ra.tif\rin/b*\r",
    ],
)
def test_lists_as_people_save_them(text):
    Path("in/LIST.TXT").write_bytes(text.encode())
    assert find_scenes("in/LIST.TXT").scenes == SCENES


def test_addresses_stay_as_typed():
    addresses = ["https://127.0.0.1/a.zip?b=[1]", "/vsizip//data/a.zip/b.tif"]
    Path("list.txt").write_text("\n".join(addresses))
    assert find_scenes("list.txt").scenes == addresses


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.tif".encode("utf-16"), "UTF-8"),
        ("a.tif".encode("utf-16-le"), "UTF-8"),
        ("b é.TIFF".encode("cp1252"), "UTF-8"),
        (b"\n# nothing\n", "list.txt.* lists no scene"),
        (b"twice.tif", "full path"),
    ],
)
def test_lists_that_cannot_be_read_say_why(content, message):
    Path("twice.tif").touch()
    Path("in/twice.tif").touch()
    Path("in/list.txt").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        find_scenes("in/list.txt")


def test_finding_nothing_and_too_much(monkeypatch):
    for given_, message in [
        (".", "subfolders"),
        ("*.zip", "matches"),
        ([], "no scene"),
        ([3], "paths"),
    ]:
        with pytest.raises(UsageError, match=message):
            find_scenes(given_)
    monkeypatch.setattr(inputs, "MAX_SCENES", 2)
    with pytest.raises(UsageError, match="at most 2"):
        find_scenes("in")


def test_any_list_gives_scenes_or_a_usage_error():
    pieces = ["a.tif", "\n", "\r", '"', "#", " ", "[", "?", "~", "é", "\0", "x" * 300, "sub/"]

    @given(st.binary() | st.lists(st.sampled_from(pieces)).map(lambda text: "".join(text).encode()))
    def check(content):
        Path("in/list.txt").write_bytes(content)
        with suppress(UsageError):
            assert find_scenes("in/list.txt").scenes

    check()


def test_no_two_scenes_share_an_output(tmp_path):
    stems = st.sampled_from(["a", "A", "é", "e\u0301", ".a", "a\n", "é" * 126, "é" * 125, "a.SAFE"])
    paths = st.builds(
        "/{}/{}{}".format, st.sampled_from("xy"), stems, st.sampled_from([".tif", ".zip"])
    )

    @given(st.lists(paths, unique=True))
    def check(sources):
        outputs = name_outputs(sources, tmp_path, ".tif")
        assert len({path.name.casefold() for path in outputs}) == len(sources)
        assert all(len(os.fsencode(path.name)) < 240 and path.name[0] != "." for path in outputs)
        assert name_outputs(sources[::-1], tmp_path, ".tif") == outputs[::-1]

    check()

"""The backscatter band is chosen, and values that cannot be what they are taken for are refused."""

import json

import numpy as np
import pytest
from scipy import ndimage
from test_fill import BOARD, FIELDS, WEDGE, speckled, stretched
from test_scenes import AMPLITUDE, SLC, assert_amplitude, read, write

from sar_edges.errors import InputError, ScaleError
from sar_edges.scenes import open_scene

DB = 10 * np.log10(FIELDS)
WRONG = {
    "dB × 100": ((DB * 100).astype("i2"), None, "times a factor"),
    "dB × 10": (DB * 10, "db", "times a factor"),
    "dB × 100, filtered": (ndimage.uniform_filter(DB, 9) * 100, "db", "times a factor"),
    "dB × 100, with fill": (np.where(WEDGE, -32768, DB * 100).astype("i2"), "db", "a factor"),
    "a dB picture": (stretched(FIELDS), "db", "as in a picture"),
    "a pale dB picture": (((DB + 50) * 4).astype("u1"), "db", "as in a picture"),
    "power": (FIELDS, "db", "as linear values"),
    "power near 1": (FIELDS * 30, "db", "as linear values"),
    "amplitude": (FIELDS**0.5, "db", "as linear values"),
    "filtered power": (ndimage.uniform_filter(FIELDS, 9), "db", "as linear values"),
    "digital numbers": ((FIELDS**0.5 * 600).astype("u2"), "db", "--scale amplitude"),
    "a real part": (SLC.real, "amplitude", "one part of complex"),
    "a real part as power": (SLC.real, "intensity", "one part of complex"),
    "dB": (DB, "intensity", "mostly negative"),
    "dB about zero": (DB + 14, "amplitude", "--scale db"),
}
RIGHT = {
    "one look in dB": (10 * np.log10(speckled(looks=1)), "db"),
    "dB of digital numbers": (DB + 55, "db"),
    "whole dB": ((DB + 55).astype("u1"), "db"),
    "dB just above zero": (DB - DB.min(), "db"),
    "filtered dB": (ndimage.gaussian_filter(DB, 6) + 20, "db"),
    "clean dB": (10 * np.log10(BOARD), "db"),
    "clean power": (BOARD, "intensity"),
    "filtered power": (ndimage.median_filter(FIELDS[:150], 9), "intensity"),
    "a picture": (stretched(FIELDS), "amplitude"),
    "water without its noise": (speckled(1.0) - 0.95, "intensity"),
}


@pytest.mark.parametrize("kind", WRONG)
def test_values_that_do_not_fit_their_scale_are_refused(kind):
    values, scale, message = WRONG[kind]
    with pytest.raises(ScaleError, match=message):
        read(values, scale=scale)


@pytest.mark.parametrize("kind", RIGHT)
def test_values_that_fit_are_read(kind):
    values, scale = RIGHT[kind]
    assert read(values, scale=scale)[1].mean() > 0.999


def test_info_says_what_is_wrong_with_the_values(cli, tmp_path):
    result = cli("info", write(tmp_path / "a.tif", (DB * 100).astype("i2")))
    assert result.code == 0 and "times a factor" in result.out


@pytest.mark.parametrize(
    "other",
    [
        "coh_VV", "coh_IW1_VV_01Jan2020_13Jan2020", "Phase_VV", "VV/VH", "VV_VH_ratio", "VV-VH",
        "Sigma0_VV/Sigma0_VH", "Intensity_ifg_VV", "localIncidenceAngle", "elevation", "RVI",
    ],
)  # fmt: skip
def test_the_backscatter_band_is_chosen(tmp_path, other):
    bands = [AMPLITUDE[::-1], AMPLITUDE**2]
    for name in ("Sigma0_VV", "Sigma0"):
        path = write(tmp_path / "a.tif", bands, settings={"descriptions": [other, name]})
        assert_amplitude(path)
        assert len(read(path, stack=True)[0]) == 1
    alone = write(tmp_path / "b.tif", bands[0], settings={"descriptions": [other]})
    with pytest.raises(InputError, match="not backscatter"):
        read(alone, scale="amplitude")
    assert_amplitude(alone, bands[0], scale="amplitude", bidx=1)


def test_two_polarisations_are_not_taken_for_i_and_q(tmp_path):
    centred = [10 * np.log10(speckled(seed=seed)) + 13 for seed in (1, 2)]
    named = write(tmp_path / "a.tif", [SLC.real, SLC.imag], settings={"descriptions": ["VV", "VH"]})
    for source in (named, np.stack(centred)):
        with pytest.raises(ScaleError, match="--scale"):
            read(source)


def test_iceyes_mapped_amplitude_is_made_linear(tmp_path):
    def product(mapping):
        tags = {"ICEYE_PROPERTIES": json.dumps({"iceye:amplitude_mapping": mapping})}
        stored = np.round([(2 * AMPLITUDE) ** 0.25 * 60000, (np.angle(SLC) + np.pi) * 10000])
        settings = {"scales": [1 / 60000, 1e-4], "offsets": [0, -np.pi]}
        return write(tmp_path / "a.tif", stored.astype("u2"), tags, settings)

    power = {"function": "power", "parameters": {"scale": 2, "exponent": 0.25}}
    with open_scene(product(power)) as scene:
        np.testing.assert_allclose(scene.read_channels(scene.grid, True)[0][0], SLC, rtol=1e-3)
    with pytest.raises(InputError, match="unknown mapping"):
        read(product({"function": "log"}))

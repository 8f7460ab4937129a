"""Choosing which bands of an image to read, and as what."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sar_edges.brightness import full_scale
from sar_edges.errors import InputError, UsageError
from sar_edges.scenes.band_names import Content, complex_part, content_of, polarisation_of
from sar_edges.scenes.bands import Band, paired
from sar_edges.scenes.conversion import BandChannel
from sar_edges.scenes.options import POLARISATIONS, ReadOptions
from sar_edges.scenes.scale import choose_scale, named_scale
from sar_edges.scenes.scene import MAX_CHANNELS, Channel, Pixels, Scene, check_size
from sar_edges.window import Window

_SCALE_NAMES = {"db": "dB"}


class _Layer(NamedTuple):
    """A band, or an I/Q pair of bands."""

    numbers: tuple[int, ...]
    band: Band


def scene_of_bands(
    name: str, kind: str, bands: Sequence[Band], options: ReadOptions, colour: bool = False
) -> Scene:
    """The scene of the bands that the options choose. `colour` says that they may be RGB."""
    check_size(name, bands[0].shape)
    if options.nodata is not None:
        bands = [replace(band, nodata=options.nodata_value) for band in bands]
    details: dict[str, Any] = {"format": kind, "bands": [_describe(band) for band in bands]}
    if options.optical:
        readers = [
            _optical_channel(band) for band in (bands[:3] if len(bands) > 2 else [bands[0]] * 3)
        ]
        return Scene(name, bands[0].shape, readers, f"{kind}, optical", details=details)
    if colour and not (options.bidx or options.stack) and _differ(bands[:3]):
        raise InputError(
            f"{name} is a colour picture, not a SAR image; use an optical model, "
            "or choose a band with --bidx if the bands are SAR channels"
        )
    layers = _choose(name, _layers(bands, options), options)
    scales = [
        choose_scale(name, layer.band, options.scale) if options.needs_scale else ("db", "")
        for layer in layers
    ]
    readers = [
        BandChannel(layer.band, scale, find_fill=options.nodata != "null")
        for layer, (scale, _) in zip(layers, scales, strict=True)
    ]
    scale, evidence = scales[0]
    which = f"{len(layers)} bands" if len(layers) > 2 else " and ".join(map(_label, layers))
    phrases = [kind, which] if len(bands) > 1 else [kind]
    summary = ", ".join([*phrases, _SCALE_NAMES.get(scale, scale)])
    summary += f" ({evidence})" * bool(evidence)
    details |= {"bidx": [number for layer in layers for number in layer.numbers], "scale": scale}
    is_complex = all(layer.band.is_complex for layer in layers)
    scene = Scene(name, bands[0].shape, readers, summary, is_complex=is_complex, details=details)
    scene.is_complex_int16 = all(
        layer.band.is_integer and layer.band.dtype.itemsize <= 4 for layer in layers
    )
    return scene


def choose_polarisations(name: str, present: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The polarisations asked for, else the co-polarisation, else what there is."""
    for pol in wanted:
        if pol not in present:
            available = ", ".join(dict.fromkeys(present)) or "no band named for a polarisation"
            raise InputError(f"{name} has no {pol} polarisation; it has {available}")
    return list(wanted) or [pol for pol in POLARISATIONS if pol in present][:1]


def _layers(bands: Sequence[Band], options: ReadOptions) -> list[_Layer]:
    """The bands in order, with each I/Q pair as one layer."""
    halves: dict[str, dict[bool, int]] = {}
    for number, band in enumerate(bands, 1):
        if not band.is_complex and (part := complex_part(band.name or band.unit)):
            halves.setdefault(part[0], {})[part[1]] = number
    pairs = [(found[True], found[False]) for found in halves.values() if len(found) == 2]
    unchosen = not (pairs or options.bidx or options.scale == "db")
    if len(bands) == 2 and unchosen and _look_like_parts(*bands):
        pairs = [(1, 2)]
    layers = [_Layer((i, q), paired(bands[i - 1], bands[q - 1])) for i, q in pairs]
    taken = {number for pair in pairs for number in pair}
    layers += [_Layer((n,), band) for n, band in enumerate(bands, 1) if n not in taken]
    return sorted(layers, key=lambda layer: min(layer.numbers))


def _look_like_parts(first: Band, second: Band) -> bool:
    """Whether two bands are independent zero-mean noise, and are not named as something else."""
    if polarisation_of(first.name) != polarisation_of(second.name):
        return False
    for band in (first, second):
        is_other = content_of(band.name, band.unit) == Content.OTHER
        if band.is_complex or is_other or named_scale(f"{band.name} {band.unit}") == "db":
            return False
    if not all((band.sample.values < 0).any() for band in (first, second)):
        return False
    # Means of signs, which neither a bright target nor the gain can sway.
    signs = [np.sign(band.sample.values) for band in (first, second)]
    if first.sample.line.size == second.sample.line.size:
        both = np.sign(first.sample.line) * np.sign(second.sample.line)
        signs.append(both[(np.abs(both) > 0) & ~np.isin(first.sample.line, first.sample.fills)])
    return all(
        abs(each.sum()) <= min(0.1 * each.size + 3 * each.size**0.5, 0.7 * each.size)
        for each in signs
    )


def _choose(name: str, layers: list[_Layer], options: ReadOptions) -> list[_Layer]:
    if options.bidx:
        for layer in layers:
            if options.bidx in layer.numbers:
                return [layer]
        count = sum(len(layer.numbers) for layer in layers)
        raise UsageError(f"{name} has no band {options.bidx}; --bidx is from 1 to {count}")
    layers = _backscatter(name, layers, options)
    pols = [polarisation_of(layer.band.name) for layer in layers]
    chosen = choose_polarisations(name, [pol for pol in pols if pol], options.pol)
    if options.stack:
        dates = [
            each for each, pol in zip(layers, pols, strict=True) if not chosen or pol in chosen
        ]
        if len(dates) > MAX_CHANNELS:
            raise InputError(f"{name} has {len(dates)} bands; a stack holds {MAX_CHANNELS} at most")
        # SNAP writes an intensity band beside each I/Q pair.
        return [layer for layer in dates if layer.band.is_complex] or dates
    return [layers[pols.index(pol)] for pol in chosen] or layers[:1]


def _backscatter(name: str, layers: list[_Layer], options: ReadOptions) -> list[_Layer]:
    """The layers that may be backscatter. Unless all are wanted, those named so come first."""
    contents = {each.numbers: content_of(each.band.name, each.band.unit) for each in layers}
    worst = max(min(contents.values()), Content.UNKNOWN)
    usable = [layer for layer in layers if contents[layer.numbers] <= worst]
    if worst == Content.OTHER:
        listed = ", ".join(layer.band.name or layer.band.unit for layer in layers[:8])
        raise InputError(
            f"{name} holds {listed}, not backscatter; to read a band all the same, pass --bidx"
        )
    return usable if options.stack else sorted(usable, key=lambda layer: contents[layer.numbers])


def _differ(bands: Sequence[Band]) -> bool:
    return any(
        not np.array_equal(bands[0].sample.line, band.sample.line, True) for band in bands[1:]
    )


def _optical_channel(band: Band) -> Channel:
    """Brightness in 0..1. Black is a colour here, not fill."""
    if band.is_complex:
        raise InputError("an optical model cannot read complex data; choose a SAR model")
    white = full_scale(np.nanmax(band.sample.line, initial=255 if band.dtype == np.uint8 else 0))

    def read(window: Window, phase: bool = False) -> Pixels:
        values, valid = band.values(window)
        valid &= np.isfinite(values)
        return np.where(valid, values / np.float32(white), 0).clip(0, 1).astype(np.float32), valid

    return read


def _label(layer: _Layer) -> str:
    if len(layer.numbers) == 2:
        return "I/Q bands {} and {}".format(*layer.numbers)
    return layer.band.name or f"band {layer.numbers[0]}"


def _describe(band: Band) -> dict[str, str]:
    dtype = f"complex_{band.dtype[0].name}" if band.dtype.names else band.dtype.name
    nodata = "" if band.nodata is None else f"{band.nodata:g}"
    found = {"name": band.name, "dtype": dtype, "unit": band.unit, "nodata": nodata}
    return {key: value for key, value in found.items() if value}

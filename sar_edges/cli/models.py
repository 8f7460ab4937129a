"""`sar-edges models`."""

import json

from sar_edges.cli.options import Json


def models(as_json: Json = False) -> None:
    """List the bundled models with their size and scores, and the networks that can be trained."""
    from sar_edges.models.catalogue import bundled_models, trainable_models

    bundled, trainable = bundled_models(), trainable_models()
    if as_json:
        print(json.dumps(bundled + trainable, indent=2))
        return
    print(f"{'Bundled':22}{'parameters':>12}{'MB':>7}  scores")
    for model in bundled:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in model["scores"].items())
        name = model["name"] + " (default)" * model["default"]
        print(f"{name:22}{model['parameters']:12,}{model['bytes'] / 1e6:7.1f}  {scores}")
    print(f"\n{'Trainable':22}{'parameters':>12}  front end (parameters at width 1)")
    for model in trainable:
        count = f"{model['parameters']:,}" if model["parameters"] else ""  # counting needs torch
        print(f"{model['name']:22}{count:>12}  {model['front_end']}")

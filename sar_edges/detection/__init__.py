"""From a scene to thin edges: tiling, thinning and thresholds."""

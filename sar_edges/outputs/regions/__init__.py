"""Writers of regions: labels, polygons and pictures."""

"""Speckle, procedural scenes and speckled data sets."""

"""Dividing a scene into regions: a watershed of the edge strength, then merging."""

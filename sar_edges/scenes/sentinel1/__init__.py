"""Sentinel-1 products: finding their files, joining bursts and sub-swaths, locating pixels."""

"""Reading: every file format, scale, burst and margin ends at a `Scene`."""

from sar_edges.scenes.opening import Source, open_scene
from sar_edges.scenes.options import ReadOptions
from sar_edges.scenes.paths import is_remote, is_scene, scene_stem
from sar_edges.scenes.scene import Scene

__all__ = ["ReadOptions", "Scene", "Source", "is_remote", "is_scene", "open_scene", "scene_stem"]

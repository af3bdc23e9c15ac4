"""Heads for frames, heatmaps, keypoints, masks and poses."""

from vpcore import hookimpl


@hookimpl
def vpcore_heads() -> dict[str, str]:
    """One for each kind of stream, and two for points."""
    return {
        "frames": "vpcore_heads.frames:FrameHead",
        "heatmap": "vpcore_heads.points:HeatmapHead",
        "keypoints": "vpcore_heads.points:KeypointHead",
        "segmentation": "vpcore_heads.segmentation:SegmentationHead",
        "pose": "vpcore_heads.pose:PoseHead",
    }


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True

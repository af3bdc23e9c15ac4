"""Users' videos and folders of images, with their masks and keypoints."""

from vpcore import hookimpl


@hookimpl
def vpcore_readers() -> dict[str, str]:
    """One reader for both."""
    return {
        "videos": "vpcore_videos.videos:Videos",
    }

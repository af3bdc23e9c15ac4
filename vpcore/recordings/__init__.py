"""What every reader of files needs: recordings, their windows, their splits and the cache."""

from vpcore.recordings.reader import Reader
from vpcore.recordings.windows import Recorded, Recording

__all__ = ["Reader", "Recorded", "Recording"]

"""What every reader of files needs: recordings, their windows, their splits and the cache."""

from vpcore.media.times import gaps_in, usual_step
from vpcore.recordings.identity import hash_frames
from vpcore.recordings.reader import Reader
from vpcore.recordings.recording import Recording
from vpcore.recordings.windows import Recorded

__all__ = ["Reader", "Recorded", "Recording", "gaps_in", "hash_frames", "usual_step"]

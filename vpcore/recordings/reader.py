"""What the data sets of users' own files share."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vpcore.bounds import LARGEST_SIDE
from vpcore.components import Survey
from vpcore.errors import UserError, some
from vpcore.recordings.splitting import BY_TIME, divide, frames_needed
from vpcore.recordings.windows import Recorded, Recording

LONGEST_DEFAULT_SIDE = 128
OTHER_DATA = "Check data.path, or let `vpcore init` write a spec for the data that is there."


def name_in(root: Path, path: Path) -> str:
    """What a file or folder is called in splits and messages."""
    return path.name if path == root else path.relative_to(root).as_posix()


def default_size(size: tuple[int, int]) -> tuple[int, int]:
    """Small frames as they are, and large ones scaled down with their aspect kept."""
    scale = min(1, LONGEST_DEFAULT_SIDE / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def check_size(size: Sequence[int], name: str) -> None:
    """Refuse frames past the limit."""
    if max(size) > LARGEST_SIDE or min(size) < 1:
        raise UserError(f"{name} has frames of {tuple(size)}; a side must be 1 to {LARGEST_SIDE}")


class Reader(Recorded):
    """`__init__` finds the recordings, and passes them to `divide`."""

    def divide(self, recordings: Sequence[Recording]) -> None:
        """Set `recordings`."""
        self.all = recordings
        self.recordings = divide(recordings, self.options, self.facts)
        used = {part.name for parts in self.recordings.values() for part in parts}
        changes = {
            "Not used, being new since the run was built": {r.name for r in recordings} - used,
            "Gone or renamed since the run was built": self.facts["splits"].keys() - used,
        }
        self.notes = [f"{what}: {some(sorted(names))}." for what, names in changes.items() if names]

    def surveyed(self, found: list[str], extends: list[str], keys: Mapping[str, Any]) -> Survey:
        """A survey that counts the clips, and shortens the context and horizon to fit them."""
        lengths = [len(recording.times) for recording in self.all]
        clips, typical = (
            sum(len(recording.rows) for recording in self.all),
            statistics.median_low(lengths),
        )
        span = f"{min(lengths):,}" + f" to {max(lengths):,}" * (min(lengths) < max(lengths))
        first = f"{clips:,} clip{'s' * (clips > 1)} of {span} frames"
        room = typical if clips > 2 else round(typical * BY_TIME * 0.7)
        window = {}
        if room < frames_needed(self.options):
            steps = max(2, (room - 1) // self.options.stride + 1)
            context = min(self.options.context, (steps + 1) // 2)
            window = {"context": context, "horizon": min(self.options.horizon, steps - context)}
        return Survey([first, *found], extends, {**keys, **window})

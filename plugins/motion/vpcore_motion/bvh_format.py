"""The text of a BVH file: a hierarchy of joints, and a row of channel values for each frame."""

import math
import re
from pathlib import Path
from typing import NoReturn

import attrs
import numpy as np

from vpcore import UserError

CHANNELS = tuple(axis + kind for kind in ("position", "rotation") for axis in "XYZ")
# A name reaches to the end of its line or to a brace, so it can hold spaces.
_TOKEN = re.compile(r"(?i)(?:root|joint|end)(?![^\s{])[^\n{]*|[{}]|[^\s{}]+")
_MOTION = re.compile(r"(?im)^[^\S\n]*MOTION\s+Frames\s*:\s*(\S+)\s+Frame\s*Time\s*:\s*(\S+)")


@attrs.frozen
class Joint:
    """A `ROOT` or a `JOINT`. End sites do not count as joints."""

    name: str
    parent: int | None
    offset: tuple[float, ...]
    columns: dict[str, int]
    """The column of each of its channels, in their order."""

    def axes(self, kind: str) -> str:
        """The axes of its `"position"` or `"rotation"` channels, such as `"ZXY"`."""
        return "".join(channel[0] for channel in self.columns if channel[1:] == kind)

    def columns_of(self, kind: str) -> list[int]:
        """The columns of those channels."""
        return [self.columns[axis + kind] for axis in self.axes(kind)]


@attrs.frozen(eq=False)
class BvhFile:
    """All that a file holds."""

    hierarchy: str
    """The text before `MOTION`, as it was."""
    joints: tuple[Joint, ...]
    """Each after its parent."""
    frame_time: float
    rows: np.ndarray
    """`[frames, channels]`, with angles in degrees."""

    @property
    def fps(self) -> float:
        """Frames a second. A frame time has too few digits to give a whole rate exactly."""
        rate = 1 / self.frame_time
        return float(round(rate)) if abs(rate - round(rate)) < 1e-4 * rate else rate

    def write(self, path: Path) -> None:
        """Save it."""
        frame_time = np.format_float_positional(self.frame_time)
        with path.open("w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
            file.write(f"{self.hierarchy}MOTION\nFrames: {len(self.rows)}\n")
            file.write(f"Frame Time: {frame_time}\n")
            np.savetxt(file, self.rows, "%.6f")


def read_bvh(path: Path) -> BvhFile:
    """Parse a file, or say where it is no BVH."""
    try:
        text = path.read_text("utf-8-sig", "surrogateescape").rstrip("\0\x1a")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    motion = _MOTION.search(text)
    if not motion:
        raise UserError(
            f"{path} lacks the lines MOTION, Frames: and Frame Time:. "
            "Export it again as BVH with its animation, in UTF-8."
        )
    hierarchy = text[: motion.start()]
    joints = _HierarchyParser(path, hierarchy).joints()
    frames, frame_time = map(_number, motion.groups())
    if not 1e-6 <= frame_time <= 1e3:
        raise UserError(f"{path} has the Frame Time {motion[2]!r}. Write the seconds of a frame.")
    first_line = text.count("\n", 0, motion.end()) + 1
    rows = _rows(path, text[motion.end() :], first_line, sum(len(j.columns) for j in joints))
    if len(rows) != frames:
        raise UserError(
            f"{path} says Frames: {motion[1]}, but has {len(rows)}. "
            "If it was cut short, copy it again; otherwise correct that line."
        )
    return BvhFile(hierarchy, joints, frame_time, rows)


def _number(word: str) -> float:
    """The word as a number, or NaN if it is not one."""
    try:
        return float(word)
    except ValueError:
        return math.nan


def _rows(path: Path, text: str, first_line: int, channels: int) -> np.ndarray:
    rows = []
    for number, line in enumerate(text.split("\n"), first_line):
        words = line.split()
        if not words:
            continue
        if len(words) != channels:
            raise UserError(
                f"{path}, line {number}: has {len(words)} values, but the hierarchy has "
                f"{channels} channels. Export the take again."
            )
        rows.append(np.fromiter(map(_number, words), float))
        finite = np.isfinite(rows[-1])
        if not finite.all():
            raise UserError(
                f"{path}, line {number}: {words[finite.argmin()]!r} is no finite number. "
                "Write one such as -1.5, or export the take again."
            )
    if not rows:
        raise UserError(f"{path} has no frames. Export it with its animation, or remove it.")
    return np.stack(rows)


class _HierarchyParser:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.tokens = _TOKEN.finditer(text)
        self.word = ""  # the current token
        self.position = 0  # its offset in the text
        self.next_column = 0

    def joints(self) -> tuple[Joint, ...]:
        while self._keyword() != "ROOT":
            if not self._advance():
                self._fail("ROOT")
        joints = [self._joint(None)]
        open_joints = [0]
        while open_joints:
            if self._keyword() == "JOINT":
                joints.append(self._joint(open_joints[-1]))
                open_joints.append(len(joints) - 1)
            elif self._keyword() == "END":
                self._advance()
                self._expect("{")
                self._offset()
                self._expect("}")
            else:
                self._expect("}")
                open_joints.pop()
        if self._keyword() == "ROOT":
            raise UserError(f"{self.path} holds several skeletons. Export each to its own file.")
        if self.word:
            self._fail("MOTION")
        return tuple(joints)

    def _joint(self, parent: int | None) -> Joint:
        name = " ".join(self.word.split()[1:])
        name = name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
        self._advance()
        self._expect("{")
        # CHANNELS can come before or after OFFSET.
        columns = self._channels()
        offset = self._offset()
        return Joint(name, parent, offset, columns or self._channels())

    def _offset(self) -> tuple[float, ...]:
        self._expect("OFFSET")
        offset = []
        for _ in range(3):
            offset.append(_number(self.word))
            if not math.isfinite(offset[-1]):
                self._fail("a number such as -1.5")
            self._advance()
        return tuple(offset)

    def _channels(self) -> dict[str, int]:
        columns: dict[str, int] = {}
        if self._keyword() != "CHANNELS":
            return columns
        count = _number(self._advance())
        if count not in range(len(CHANNELS) + 1):
            self._fail("the number of channels, 0 to 6")
        for _ in range(int(count)):
            channel = self._advance().capitalize()
            if channel not in CHANNELS or channel in columns:
                self._fail("one of " + ", ".join(x for x in CHANNELS if x not in columns))
            columns[channel] = self.next_column
            self.next_column += 1
        self._advance()
        return columns

    def _keyword(self) -> str:
        return self.word.split()[0].upper() if self.word else ""

    def _advance(self) -> str:
        token = next(self.tokens, None)
        self.word, self.position = (token[0], token.start()) if token else ("", len(self.text))
        return self.word

    def _expect(self, keyword: str) -> None:
        if self._keyword() != keyword:
            self._fail(keyword)
        self._advance()

    def _fail(self, wanted: str) -> NoReturn:
        line = self.text.count("\n", 0, self.position) + 1
        raise UserError(
            f"{self.path}, line {line}: expected {wanted}, got {self.word[:40] or 'MOTION'!r}. "
            "Correct that line, or export the take again."
        )

"""The guard for every file that a user names as an output.

vpcore replaces an output only if it wrote that file at that place, for the same kind of result, and
nobody has changed it since. It knows this from a receipt in its cache, so the rule holds for every
format, and a lost receipt costs a message and never a file.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from vpcore.atomic import write_text, writing
from vpcore.errors import UserError, some
from vpcore.media.files import IMAGES
from vpcore.recordings.cache import cache_folder
from vpcore.runs.layout import REPORT, is_entry, is_run


class _File(NamedTuple):
    path: str
    size: int
    sha256: str


def check_output(path: Path, kind: str, sources: Iterable[Path | None] = ()) -> None:
    """Refuse an output before the work that makes it. `sources` are the paths that are read."""
    with writing(path):
        target = _target(path)
        for source in filter(None, sources):
            if path.resolve().is_relative_to(source.resolve()):
                raise UserError(
                    f"{path} would overwrite or add to {source}, which the {kind} is made from. "
                    "Name another place."
                )
        if _is_own_report(target, kind):
            return
        _check_outside_runs(path, target, kind)
        if os.path.lexists(target) and not target.is_dir():
            _check_free([target], _unchanged(_read_receipt(target, kind)), kind)


@contextmanager
def output(path: Path, kind: str, sources: Iterable[Path | None] = ()) -> Iterator[Path]:
    """Yields a path in an empty folder. Write it as a file or a folder, or write files beside it.

    They then take the place of all that was last written for `path`. If one would replace a file
    of the user's or of a run, nothing is changed.

    Args:
        path: What the user named.
        kind: What is written, in a word for messages: `"forecast"`, `"report"`, `"model"`.
        sources: Files and folders that the command reads.
    """
    check_output(path, kind, sources)
    target = _target(path)
    # A folder that exists may be a mount point, or lie in one that cannot be written.
    drafts = (target if target.is_dir() else target.parent) / f".{uuid.uuid4().hex}.part"
    with writing(path):
        drafts.mkdir(parents=True)
        try:
            yield drafts / target.name
            _publish(drafts, target, kind)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


def _target(path: Path) -> Path:
    """The absolute path. A link to a file is not followed: the link is the user's."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _is_own_report(target: Path, kind: str) -> bool:
    return kind == "report" and target.name == REPORT and is_run(target.parent)


def _check_outside_runs(path: Path, target: Path, kind: str) -> None:
    for entry in (target, *target.parents):
        if is_run(entry.parent) and is_entry(entry):
            raise UserError(f"{path} belongs to the run {entry.parent}. Put the {kind} elsewhere.")


def _publish(drafts: Path, target: Path, kind: str) -> None:
    moves = {
        target.parent / draft.relative_to(drafts): draft
        for draft in sorted(drafts.rglob("*"))
        if draft.is_file()
    }
    earlier = _read_receipt(target, kind)
    own = {target} if _is_own_report(target, kind) else _unchanged(earlier)
    _check_free(moves, own, kind)
    if target.is_dir():
        _check_unmixed(target, moves, own)
    written = [_describe(draft, place) for place, draft in moves.items()]
    # Both sets are on the receipt while files move, so a killed command can be run again.
    _write_receipt(target, kind, [*earlier, *written])
    for place, draft in moves.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(place)
    for stale in own - moves.keys():
        stale.unlink()
    _write_receipt(target, kind, written)


def _check_free(places: Iterable[Path], own: set[Path], kind: str) -> None:
    taken = [place for place in places if os.path.lexists(place) and place not in own]
    if taken:
        raise UserError(
            f"will not overwrite {some(taken, 1)}: vpcore replaces only a {kind} that it wrote "
            "there, and that has not changed since. Choose another name, or delete the old one."
        )


def _check_unmixed(folder: Path, places: Iterable[Path], own: set[Path]) -> None:
    """A series must not join files that a reader would take to be part of it."""
    suffixes = {place.suffix.lower() for place in places if place.parent == folder}
    if suffixes & IMAGES:
        suffixes |= IMAGES - {".gif"}
    others = [
        file.name
        for file in sorted(folder.iterdir())
        if file.suffix.lower() in suffixes and not file.name.startswith(".") and file not in own
    ]
    if others:
        raise UserError(
            f"{folder} holds {some(others, 2)}, which the new files would mix with. "
            "Name a new or empty folder."
        )


def _describe(file: Path, place: Path) -> _File:
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    return _File(str(place), file.stat().st_size, digest)


def _unchanged(files: Iterable[_File]) -> set[Path]:
    found = set()
    for file in files:
        path = Path(file.path)
        if path.is_symlink() or not path.is_file() or path.stat().st_size != file.size:
            continue
        if _describe(path, path) == file:
            found.add(path)
    return found


def _receipt(target: Path, kind: str) -> Path:
    key = hashlib.sha256(os.fsencode(f"{kind}:{target}")).hexdigest()[:32]
    return cache_folder() / "outputs" / f"{key}.json"


def _read_receipt(target: Path, kind: str) -> list[_File]:
    try:
        return [_File(*file) for file in json.loads(_receipt(target, kind).read_bytes())]
    except (OSError, ValueError):
        return []


def _write_receipt(target: Path, kind: str, files: list[_File]) -> None:
    with suppress(UserError):  # a cache that cannot be written must not cost the result
        write_text(_receipt(target, kind), json.dumps(files))

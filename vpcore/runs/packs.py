"""A run as one zip file, to be shared: its weights, spec, log and scores, and nothing local."""

import hashlib
import json
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

import tomli_w

from vpcore.atomic import writing
from vpcore.errors import UserError
from vpcore.recordings.cache import cache_folder
from vpcore.runs.layout import RECORD, SPEC, is_run
from vpcore.runs.outputs import output
from vpcore.runs.tensors import FROZEN

if TYPE_CHECKING:
    from vpcore.runs.folder import Run

CARD = "README.md"
MAX_GROWTH = 200
"""How many times its own size a pack may unpack to."""
_MEMBER = re.compile(
    r"spec\.toml|run\.json|log\.jsonl|README\.md|\w+\.safetensors|scores/[\w-]+\.json", re.ASCII
)


def is_pack(path: Path) -> bool:
    """Whether a path is a zip file."""
    return path.is_file() and zipfile.is_zipfile(path)


def write_pack(run: "Run", path: Path, card: str) -> None:
    """Write a pack. The same run gives the same bytes."""
    weights = []
    if run.summary["parameters"]:
        weights = [run.weights(run.available(run.spec.eval.weights)), run.path / FROZEN]
    with output(path, "pack") as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, text in {CARD: card, **_texts(run)}.items():
            archive.writestr(_member(name), text, zipfile.ZIP_DEFLATED)
        for file in filter(Path.exists, weights):
            with (
                file.open("rb") as source,
                archive.open(_member(file.name), "w", force_zip64=True) as member,
            ):
                shutil.copyfileobj(source, member)


def _member(name: str) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)
    info.external_attr = 0o644 << 16
    return info


def _texts(run: "Run") -> dict[str, str]:
    table = run.spec.table()
    # Without these two the spec still holds. Another path may be required, so it keeps its name.
    table["data"].pop("path", None)
    table["train"].pop("start_from", None)
    texts = {
        SPEC: tomli_w.dumps(_without_paths(table)),
        RECORD: json.dumps(_without_paths(run.record()) | {"packed": True}, indent=1),
        run.log.path.name: "".join(json.dumps(row) + "\n" for row in run.log.rows()),
    }
    for file in sorted(run.path.glob("scores/[!.]*.json")):
        try:
            result = json.loads(file.read_bytes())
        except ValueError as error:
            raise UserError(f"{file} is damaged ({error}). Delete it and score again.") from None
        texts[f"scores/{file.name}"] = json.dumps(_without_paths(result), indent=1)
    return texts


def _without_paths(value: Any) -> Any:
    """Absolute paths become their last part."""
    if isinstance(value, Mapping):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    if isinstance(value, str) and (value.startswith("/") or PureWindowsPath(value).is_absolute()):
        return PureWindowsPath(value).name
    return value


def unpack(path: Path) -> Path:
    """The folder, in the cache, that holds a pack's run."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:24]
    folder = cache_folder() / "packs" / digest / path.stem
    if is_run(folder):
        return folder
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as temporary:
            draft = Path(temporary, "run")
            _extract(path, draft)
            # The record comes last, since it marks the folder as a run.
            for member in sorted(_files(draft), key=lambda name: name == Path(RECORD)):
                (folder / member).parent.mkdir(parents=True, exist_ok=True)
                (draft / member).replace(folder / member)
    return folder


def _files(folder: Path) -> Iterator[Path]:
    return (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def _extract(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [info for info in archive.infolist() if _MEMBER.fullmatch(info.filename)]
            if not {SPEC, RECORD} <= {info.filename for info in members}:
                raise UserError(f"{path} is not a packed run. `vpcore pack RUN` makes one.")
            size = sum(info.file_size for info in members)
            if size > MAX_GROWTH * path.stat().st_size:
                raise UserError(f"{path} would unpack to {size:,} bytes, so it is no packed run.")
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path} is damaged ({error}). Get it again.") from None

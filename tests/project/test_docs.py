"""The commands and the code of the README and the tutorials, run as they are written."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from fields_helpers import weather

import vpcore
from helpers import ROOT, drifting
from vpcore.media import video

PAGES = [
    "README.md",
    "docs/getting-started.md",
    "docs/your-data.md",
    "docs/forecasting.md",
    "docs/plugins.md",
    "docs/report.md",
    "docs/fields.md",
    "docs/experiments.md",
    "docs/python.md",
]
BLOCK = re.compile(r'^```(sh|python|toml)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(ROOT / "docs" / "write_reference.py")


@pytest.fixture
def users_files(monkeypatch):
    """What the pages say that a reader has. Training is cut short, and nothing else is changed."""
    Path("clips").mkdir()
    for index, clip in enumerate(drifting(4, 24)):
        video.write_mp4(Path(f"clips/{index}.mp4"), clip, 25)
    video.write_mp4(Path("new.mp4"), drifting(1, 12)[0], 25)
    np.save("radar.npy", 250.0 + drifting(frames=20)[..., 0] // 5)
    weather(60).to_netcdf("weather.nc")
    train = vpcore.train

    def briefly(*arguments, overrides=(), **keywords):
        pairs = (
            [f"{k}={v}" for k, v in overrides.items()] if isinstance(overrides, dict) else overrides
        )
        return train(*arguments, overrides=[*pairs, "train.steps=2", "eval.clips=2"], **keywords)

    monkeypatch.setattr(vpcore, "train", briefly, raising=False)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_from_top_to_bottom(page, cli, users_files, generator):
    names, ran = {}, 0
    # Files that a page shows have tests of their own.
    prose = generator["INLINED"].sub("", (ROOT / page).read_text(encoding="utf-8"))
    for language, title, text in BLOCK.findall(prose):
        if title:
            Path(title).write_text(text)
        elif language == "python" and "--8<--" not in text:
            exec(text, names)
            ran += 1
        elif language == "sh":
            for command in re.split(r"&&|\n", text):
                words = shlex.split(command, comments=True)
                if words[:1] == ["vpcore"] and "demo" not in command:  # test_packaging runs those
                    cli(*words[1:])
                    ran += 1
    assert ran


def test_the_model_learns_in_a_loop_of_one_s_own(capsys):
    runpy.run_path(ROOT / "examples" / "own_loop.py")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("part", ["reference_pages", "pages_with_examples"])
def test_what_comes_from_the_code_is_current(generator, part):
    pages = generator[part]()
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert pages and not stale, "run `nox -s reference`, and commit what it writes"


def _prose(page):
    return re.sub(r"^```.*?^```|`[^`\n]+`", "", page.read_text("utf-8"), flags=re.DOTALL | re.M)


def _anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_reads_whole_without_being_built():
    faults = []
    for page in MANUAL:
        directives = re.findall(r"^(?:--8<--|:::) .*", page.read_text("utf-8"), re.MULTILINE)
        faults += [f"{page.name}: {line}" for line in directives]
        for link in re.findall(r"\]\((?!https?:)(\S+?)\)", _prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                faults.append(f"{page.name}: {link}")
    assert not faults

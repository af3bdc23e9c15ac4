"""The commands and the code of the README and the tutorials, run as they are written."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import vpcore
from helpers import ROOT, drifting
from vpcore.media import video

PAGES = [
    "README.md",
    "docs/getting-started.md",
    "docs/your-data.md",
    "docs/forecasting.md",
    "docs/plugins.md",
]
BLOCK = re.compile(r'^```(sh|python|toml)(?: title="(.+?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


@pytest.fixture
def users_files(monkeypatch):
    """What the pages say that a reader has. Training is cut short, and nothing else is changed."""
    Path("clips").mkdir()
    for index, clip in enumerate(drifting(4, 24)):
        video.write_mp4(Path(f"clips/{index}.mp4"), clip, 25)
    video.write_mp4(Path("new.mp4"), drifting(1, 12)[0], 25)
    np.save("radar.npy", 250.0 + drifting(frames=20)[..., 0] // 5)
    train = vpcore.train

    def briefly(*arguments, overrides=(), **keywords):
        pairs = (
            [f"{k}={v}" for k, v in overrides.items()] if isinstance(overrides, dict) else overrides
        )
        return train(*arguments, overrides=[*pairs, "train.steps=2", "eval.clips=2"], **keywords)

    monkeypatch.setattr(vpcore, "train", briefly, raising=False)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_runs_from_top_to_bottom(page, cli, users_files):
    names, ran = {}, 0
    for language, title, text in BLOCK.findall((ROOT / page).read_text(encoding="utf-8")):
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

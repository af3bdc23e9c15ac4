"""Store small runs with their data and their results, as the installed vpcore makes them.

Run this once for each run format, with the version that introduces it: `python make.py`.
Later versions must open these runs, so never make them again.
"""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np

import vpcore
from vpcore.media import video

KEYS = {
    "data.context": 3,
    "data.horizon": 2,
    "train.steps": 3,
    "train.batch_size": 2,
    "train.warmup": 0,
    "train.schedule": "constant",
    "train.precision": "float32",
    "train.device": "cpu",
    "train.log_every": 1,
}
SKELETON = """HIERARCHY
ROOT Hips {
OFFSET 0 0 0
CHANNELS 6 Xposition Yposition Zposition Zrotation Yrotation Xrotation
JOINT Spine {
OFFSET 0 4 0
CHANNELS 3 Zrotation Yrotation Xrotation
JOINT Arm {
OFFSET 3 1 0
CHANNELS 3 Zrotation Yrotation Xrotation
End Site {
OFFSET 2 0 0
}
}
}
}
MOTION
Frames: 12
Frame Time: 0.04
""".replace(" {", "\n{")


def waves(frames, channels, seed):
    """[frames, 16, 16, channels] from 0 to 1."""
    a, b, speed = np.random.default_rng(seed).uniform(0.2, 6, (3, channels))
    t, y, x = np.mgrid[:frames, :16, :16][..., None] * (np.pi / 8)
    return 0.5 + 0.5 * np.sin(x + a + speed * t / 4) * np.cos(y + b)


def videos():
    for seed, name in enumerate([*(f"data/{n}.mp4" for n in range(5)), "clip.mp4"]):
        video.write_mp4(Path(name), (255 * waves(9, 3, seed)).astype(np.uint8), 25)
    return "clip.mp4"


def arrays():
    kelvin = (270 + 30 * waves(70, 1, 0) + np.linspace(0, 5, 70)[:, None, None, None]).round(1)
    np.savez_compressed("data/kelvin.npz", x=kelvin[:64].astype(np.float32))
    np.save("clip.npy", kelvin[64:].astype(np.float32))
    return "clip.npy"


def poses():
    for seed, name in enumerate([*(f"data/{n}.bvh" for n in range(5)), "clip.bvh"]):
        phases = np.random.default_rng(seed).uniform(0, 6, 12)
        rows = 30 * np.sin(phases + 0.2 * np.arange(12)[:, None])
        lines = (" ".join(f"{value:.1f}" for value in row) + "\n" for row in rows)
        Path(name).write_text(SKELETON + "".join(lines))
    return "clip.bvh"


def store(make_data, keys):
    Path("data").mkdir()
    clip = make_data()
    vpcore.init("data", overrides=KEYS | keys)
    run = vpcore.train("spec.toml", "run")
    vpcore.evaluate(run)
    vpcore.load(run).predict(clip, horizon=3, samples=2).save("forecast.npz")
    shutil.copytree("run", "longer")
    longer = vpcore.train("longer", overrides={"train.steps": 5})
    Path("losses.json").write_text(
        json.dumps([r["loss"] for r in longer.log.rows() if "loss" in r])
    )

    spec = Path("run/spec.toml")
    spec.write_text(re.sub(r'(?m)^path = ".*"', 'path = "../data"', spec.read_text()))
    version = json.loads(Path("run/run.json").read_text())["format"]
    place = Path(__file__).with_name(f"format-{version}-{make_data.__name__}")
    unwanted = shutil.ignore_patterns(".*", "longer", "*.png", "*.gif", "*.html", "*.csv")
    Path("spec.toml").unlink()
    shutil.copytree(".", place, ignore=unwanted)


if __name__ == "__main__":
    small = {"predictor.model.widths": [4, 8]}
    for make_data, keys in {
        videos: small | {"predictor.model.travel_width": 8},
        arrays: small | {"predictor.model.step_width": 8, "data.layout": "THWC", "data.stride": 2},
        poses: {"predictor.model": {"hidden": 8, "blocks": 1, "width": 4}},
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            store(make_data, keys)

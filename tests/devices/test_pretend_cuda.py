"""The whole path on a device that follows CUDA's rules, and keeps its values on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT

MAX_LAUNCHES = {
    "mspred": 1750,
    "sttr": 610,
    "video-small": 3600,
    "field-small": 2000,
    "pose-small": 350,
    "flow": 490,
}
"""Of a tiny model's step without its backward pass: about a quarter above what it takes."""


def test_a_step_never_waits_for_the_device_and_launches_few_operations(real_data):
    tool = real_data.parent / "tools" / "pretend_cuda.py"
    if not tool.exists():
        pytest.skip("there is no tools/pretend_cuda.py beside VPCORE_TEST_DATA")
    script = Path(__file__).with_name("on_pretend_cuda.py")
    done = subprocess.run(
        [sys.executable, script, tool, *MAX_LAUNCHES],
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    for family, counts in json.loads(done.stdout).items():
        assert not counts["waits"] and 0 < counts["launches"] <= MAX_LAUNCHES[family], (
            family,
            counts,
        )

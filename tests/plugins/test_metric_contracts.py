import pytest

from helpers import IMAGE, LABELS, PLUGINS, bundled
from vpcore.signals import Signal
from vpcore.testing import check_metric
from vpcore_datasets.public.h36m import JOINT_NAMES


@pytest.mark.parametrize("entry", [p for p in bundled("metric") if "lpips" not in p.id])
def test_every_metric_keeps_the_contract(entry):
    cls = PLUGINS.load("metric", entry.name)
    signals = {
        "image": IMAGE,
        "labels": LABELS,
        "pose": Signal(kind="pose", shape=(22, 3), names=JOINT_NAMES),
        "points": Signal(kind="points", shape=(9, 3), canvas=(16, 32)),
    }
    for kind in set(cls.kinds) & signals.keys():
        check_metric(cls, signals[kind], {"threshold": 0.5} if entry.name == "csi" else {})

import pytest

from helpers import IMAGE, LABELS, PLUGINS, bundled
from scoring_helpers import WEATHER
from vpcore.signals import Signal
from vpcore.testing import check_metric
from vpcore_datasets.public.h36m import JOINT_NAMES

PRETRAINED = ("lpips", "frechet")


@pytest.mark.parametrize("entry", [p for p in bundled("metric") if not p.id.startswith(PRETRAINED)])
def test_every_metric_keeps_the_contract(entry):
    cls = PLUGINS.load("metric", entry.name)
    signals = {
        "image": IMAGE,
        "labels": LABELS,
        "pose": Signal(kind="pose", shape=(22, 3), names=JOINT_NAMES),
        "skeleton": Signal(kind="skeleton", shape=(3, 7), bones=((1, 0), (2, 1))),
        "path": Signal(kind="path", shape=(3,)),
        "points": Signal(kind="points", shape=(9, 3), canvas=(16, 32)),
    }
    options = {"thresholds": [0.3, 0.5]} if hasattr(cls.Options, "thresholds") else {}
    for signal in (*signals.values(), WEATHER):
        if signal.kind in cls.kinds:
            check_metric(cls, signal, options)

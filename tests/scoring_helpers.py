import torch
from torch.utils._pytree import tree_leaves

from helpers import PLUGINS
from vpcore.scoring.capacity import Capacity
from vpcore.scoring.entries import Entries
from vpcore.scoring.scorer import ClipInfo, Key, Scorer, Source, Truth
from vpcore.signals import Signal, Variable

WEATHER = Signal(
    kind="image",
    shape=(2, 12, 14),
    variables=(
        Variable.spanning("pressure", 100_000, 100_050, units="Pa"),
        Variable.spanning("rain", 0, 2, units="mm/h", floor=0),
    ),
    latitudes=tuple(range(20, 80, 5)),
    missing=True,
)


def metric(name, signal, **options):
    cls = PLUGINS.load("metric", name)
    return cls(cls.Options(**options), signal)


def numbers(entries):
    return [x for x in tree_leaves(entries) if x is not None]


def scored(samples, truth, signal, metrics, capacity=None, clips=None, steps_at=None):
    """The entries of `[samples, clips, time, ...]`. `metrics` has each one's options, or itself."""
    samples, truth, capacity = (
        torch.as_tensor(samples),
        torch.as_tensor(truth),
        capacity or Capacity(),
    )
    metrics = {
        name: metric(name, signal, **own) if isinstance(own, dict) else own
        for name, own in metrics.items()
    }
    scorer = Scorer({"head": signal}, {"head": metrics})
    clips = clips or [ClipInfo(index, digests={"head": b""}) for index in range(len(truth))]
    for start in range(0, len(truth), capacity.clips):
        rows = slice(start, start + capacity.clips)
        source = Source("model", ({"head": sample[rows]} for sample in samples))
        scorer.add(Truth(clips[rows], {"head": truth[rows]}), [source], capacity)
    entries = Entries(scorer, {"head": truth.shape[1]}, {"head": steps_at or {}})
    return {name: entries.of(Key("model", "head", name))[0] for name in metrics}

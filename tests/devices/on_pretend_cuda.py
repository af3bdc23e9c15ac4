"""Train, score and forecast on a pretend CUDA device, and print what each family's step costs.

The pretend device patches torch for good, so `test_pretend_cuda.py` runs this as a process.
"""

import json
import runpy
import sys
from collections import Counter

import numpy as np
import torch

import vpcore
from helpers import TINY, drifting, own_data
from vpcore.training.step import Learner

pretend = runpy.run_path(sys.argv[1])
counts, step = {}, Learner.step


def backward(loss):
    """Autograd needs a driver, so every weight gets a gradient of zero."""
    for weight in learner.graph.parameters() if not loss.is_meta else ():
        weight.grad = torch.zeros_like(weight)


def counted(self, number, settings):
    global learner
    learner, launches, waits = self, pretend["ops"].total(), Counter(pretend["syncs"])
    terms = step(self, number, settings)
    counts[family] = {
        "launches": pretend["ops"].total() - launches,
        "waits": pretend["syncs"] - waits,
    }
    return terms


torch.Tensor.backward, Learner.step = backward, counted
with pretend["install"]():
    for family in sys.argv[2:]:
        keys = own_data(family) | {"train.device": "cuda", "train.precision": "auto"}
        keys |= {"train.ema": 0.9, "eval.batch_size": 16, "train.cuda_graph": False}
        run = vpcore.train(TINY[family], family, overrides=keys)
        assert vpcore.evaluate(run)["clips"]
        model = vpcore.load(run)
        assert model.model.device.type == "cuda"
        clip = drifting(1, 9)[0] if model.signal.is_map else np.ones((9, *model.signal.shape))
        assert all(np.isfinite(x).all() for x in model.predict(clip, samples=2).values())
print(json.dumps(counts))

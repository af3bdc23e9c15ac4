"""Forecasts that another program has made, with their truth, as `vpcore score` takes them."""

from collections.abc import Sequence

import attrs
import numpy as np

from vpcore.signals import Signal


@attrs.frozen(kw_only=True, eq=False)
class Scored:
    """Each sequence has one array for each clip, and may read it only when it is asked for.

    Frames have their channels last, and missing values are NaN. A data set's class offers a
    format with the classmethod `read_scored(forecast, truth, context)`. It gets paths or the
    user's objects, and returns one of these, or `None` if they are not of its kind.
    """

    forecast: Sequence[np.ndarray]
    """`[samples, steps, ...]`."""
    truth: Sequence[np.ndarray]
    """`[steps, ...]`."""
    signal: Signal | None = None
    """Without it, it is worked out from the truth."""
    context: Sequence[np.ndarray] | None = None
    """`[time, ...]`: the consecutive frames before the forecast, which baselines need."""
    names: Sequence[str] = ()
    blocks: Sequence[str] = ()
    """As in a `Batch`."""
    times: Sequence[int] = ()
    """How many frames ahead each step is; by default 1, 2 and so on."""

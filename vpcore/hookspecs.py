"""The hooks that a plugin implements. They return names, so listing plugins imports no torch."""

from collections.abc import Mapping
from pathlib import Path

import pluggy

hookspec = pluggy.HookspecMarker("vpcore")
hookimpl = pluggy.HookimplMarker("vpcore")

Registry = Mapping[str, str | type]
"""Names that specs can `use`, each mapped to `"module:Class"` or to the class itself."""


@hookspec
def vpcore_encoders() -> Registry:
    """Subclasses of `Encoder`."""


@hookspec
def vpcore_predictors() -> Registry:
    """Subclasses of `RecurrentPredictor` or `DirectPredictor`."""


@hookspec
def vpcore_heads() -> Registry:
    """Subclasses of `Head`, or of `Stage` for a piece of a decoder without a target."""


@hookspec
def vpcore_latents() -> Registry:
    """Subclasses of `Latent`."""


@hookspec
def vpcore_datasets() -> Registry:
    """Subclasses of `Dataset`."""


@hookspec
def vpcore_readers() -> Registry:
    """Subclasses of `recordings.Reader`: the data sets of file formats, which `init` tries."""


@hookspec
def vpcore_writers() -> Registry:
    """Subclasses of `forecasting.Writer`: the file formats of forecasts."""


@hookspec
def vpcore_losses() -> Registry:
    """Subclasses of `Loss`."""


@hookspec
def vpcore_baselines() -> Registry:
    """Subclasses of `Baseline`. Each is scored beside every model where it applies."""


@hookspec
def vpcore_optimizers() -> Registry:
    """Subclasses of `Optimizer`, for `train.optimizer`."""


@hookspec
def vpcore_callbacks() -> Registry:
    """Subclasses of `Callback`. The key `train.NAME` switches one on."""


@hookspec
def vpcore_metrics() -> Registry:
    """Subclasses of `Metric`."""


@hookspec
def vpcore_presets() -> Path:
    """A folder of TOML specs. Those in its subfolders are parts, such as `data/NAME`."""


@hookspec
def vpcore_replayable() -> bool:
    """True if a training step with this plugin's parts may be replayed as a CUDA graph.

    Their Python then runs in the first three steps only, a callback's aside. So it must launch the
    same kernels every time, and an optimiser must take its `lr` as a tensor.
    """


@hookspec
def vpcore_elsewhere() -> Mapping[str, str]:
    """Glob patterns of names that another distribution supplies, mapped to that distribution."""

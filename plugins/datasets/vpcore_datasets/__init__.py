"""Generated data and the public benchmarks."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_datasets() -> dict[str, str]:
    """Generated ones first."""
    return {
        "shapes": "vpcore_datasets.generated.shapes:Shapes",
        "moving_mnist": "vpcore_datasets.generated.mnist:MovingMnist",
        "kth": "vpcore_datasets.public.kth:Kth",
        "synpick": "vpcore_datasets.public.synpick:SynPick",
        "h36m": "vpcore_datasets.public.h36m:Human36M",
    }


@hookimpl
def vpcore_metrics() -> dict[str, str]:
    """A convention that only Human3.6M has."""
    return {
        "mpjpe_32": "vpcore_datasets.public.h36m:Mpjpe32",
    }


@hookimpl
def vpcore_presets() -> Path:
    """Each data set with its protocol, as `data/NAME`."""
    return Path(__file__).with_name("presets")

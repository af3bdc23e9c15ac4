"""Forecasts as BVH files."""

from pathlib import Path

import attrs
import numpy as np

from vpcore import UserError
from vpcore.forecasting import Forecast, Writer
from vpcore_motion.takes import Take


class BvhWriter(Writer):
    """The frames that follow a BVH take, on its skeleton and at its rate.

    Several samples go to `NAME-1.bvh`, `NAME-2.bvh` and so on.
    """

    suffixes = (".bvh",)

    @attrs.frozen(kw_only=True)
    class Options:
        context: bool = False
        """Write the whole take first."""

    options: Options

    def write(self, forecast: Forecast, path: Path) -> None:
        head = next((name for name in forecast if forecast.signals[name].kind == "skeleton"), None)
        if head is None:
            raise UserError(
                "BVH needs rotations, and this forecast has none. Save it as .npz, or train "
                "pose-small on BVH files."
            )
        take = forecast.clip.origin if forecast.clip else None
        if not isinstance(take, Take):
            raise UserError(
                "a BVH file takes its skeleton from the clip, and this clip was an array. "
                "Forecast from a .bvh file, or save as .npz."
            )
        # In the take's frames, from its last one on.
        times = np.array([0, *forecast.times[head]]) * take.fps / (forecast.fps or take.fps)
        frames = np.arange(1, int(times[-1] + 1e-3) + 1)
        if not len(frames):
            raise UserError("the forecast ends before the take's next frame. Raise the horizon.")
        steps = np.interp(frames, times, range(len(times)))
        for number, sample in enumerate(forecast[head], 1):
            future = attrs.evolve(take, states=np.concatenate([take.states[-1:], sample]))
            file = take.continued(future.states_at(steps))
            if self.options.context:
                file = attrs.evolve(file, rows=np.concatenate([take.file.rows, file.rows]))
            file.write(path.with_stem(f"{path.stem}-{number}") if len(forecast[head]) > 1 else path)

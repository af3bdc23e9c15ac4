"""The forecasts without a model, against plain NumPy and pysteps."""

import json
import shutil

import attrs
import numpy as np
import pytest
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter

import vpcore
from helpers import PLUGINS
from vpcore import UserError
from vpcore.components import Baseline, Batch, Dataset, Task
from vpcore.scoring import stored_results
from vpcore.signals import Signal, Variable

CYCLE = 6
DAYS = np.random.default_rng(0).normal(size=(16, CYCLE, 1, 3, 4)) + 3 * np.arange(CYCLE).reshape(
    -1, 1, 1, 1
)
SERIES = {"train": DAYS[:10], "val": DAYS[9:13], "test": DAYS[12:]}


class Hours(Dataset):
    """A series with a cycle. Every start is a clip."""

    def __init__(self, options, facts):
        super().__init__(options, facts)
        variable = Variable.spanning("t", -3, 20, units="K")
        self.streams = {
            "video": Signal(
                kind="image", shape=(1, 3, 4), variables=(variable,), cycle=CYCLE, fps=2
            )
        }

    def size(self, split, window):
        return max(0, len(SERIES[split]) * CYCLE - window.length + 1)

    def batch(self, split, indices, window):
        frames = SERIES[split].reshape(-1, 1, 3, 4)
        clips = np.stack([frames[i : i + window.length] for i in indices])
        return Batch({"video": torch.tensor(clips).float()}, phases=[i % CYCLE for i in indices])


class Zero(Baseline):
    """Nothing at all."""

    def forecast(self, context, phases, learnt):
        return [context.new_zeros(len(context), len(self.task.times), *context.shape[2:])]


class Plugin:
    @vpcore.hookimpl
    def vpcore_datasets(self):
        return {"hours": Hours}

    @vpcore.hookimpl
    def vpcore_baselines(self):
        return {"zero": Zero}


def hours(context=CYCLE, horizon=8, **keys):
    """A run of copy-last on the series."""
    keys |= {"data.use": "hours", "data.context": context, "data.horizon": horizon}
    keys |= {"eval.metrics": ["mae", "crps"]}
    return vpcore.build("model/copy-last", overrides=keys, plugins=[Plugin])


def maes(result):
    return {name: heads["frames"]["mae"] for name, heads in result["baselines"].items()}


@pytest.mark.parametrize(("stride", "context", "horizon"), [(1, 6, 8), (1, 8, 3), (2, 3, 4)])
def test_periodic_and_climatology_agree_with_numpy(stride, context, horizon):
    result = vpcore.evaluate(hours(context, horizon, **{"data.stride": stride}))
    frames, ahead = SERIES["test"].reshape(-1, 1, 3, 4), stride * np.arange(1, horizon + 1)
    when = np.arange((context - 1) * stride, len(frames) - ahead[-1])[:, None] + ahead
    earlier = when - CYCLE * np.ceil(ahead / CYCLE).astype(int)
    members, found = SERIES["train"][:, when % CYCLE], maes(result)
    assert list(found) == ["copy_last", "mean", "periodic", "climatology", "zero"]
    assert found["periodic"]["mean"] == pytest.approx(abs(frames[earlier] - frames[when]).mean())
    assert found["climatology"]["mean"] == pytest.approx(abs(members - frames[when]).mean())
    of_mean = abs(members.mean(0) - frames[when]).mean()
    assert found["climatology"]["ensemble_mean"] == pytest.approx(of_mean)
    assert found["zero"]["mean"] == pytest.approx(abs(frames[when]).mean())
    assert result["times"]["frames"] == ahead.tolist()
    assert result["seconds"]["frames"] == (ahead / 2).tolist()
    comparison = result["comparisons"]["frames"]["mae"]
    assert (comparison["baseline"], comparison["verdict"]) == ("climatology", "worse")
    assert comparison["theirs"] == pytest.approx(of_mean)
    assert "worse than the climatology baseline (mae" in " ".join(result["findings"])
    assert result["metrics"]["frames"]["mae"]["units"] == "K"


def test_baselines_are_left_out_where_they_do_not_apply_or_are_not_listed():
    run = hours(context=3)
    assert "periodic" not in vpcore.evaluate(run)["baselines"]
    result = vpcore.evaluate(run, overrides={"eval.baselines": ["periodic", "mean"]})
    assert list(result["baselines"]) == ["mean"] and "periodic" in " ".join(result["notes"])
    with pytest.raises(UserError, match="Did you mean 'periodic'"):
        vpcore.evaluate(run, overrides={"eval.baselines": ["perodic"]})


def test_what_baselines_learn_is_kept_until_the_training_data_changes(monkeypatch):
    run = hours()
    first = maes(vpcore.evaluate(run))
    with monkeypatch.context() as patch:
        patch.setattr(PLUGINS.load("baseline", "climatology"), "learn", None)
        assert maes(vpcore.evaluate(run)) == first
    monkeypatch.setitem(SERIES, "train", SERIES["train"] + 100)
    changed = maes(vpcore.evaluate(run))
    assert min(changed["mean"]["mean"], changed["climatology"]["mean"]) > 90
    monkeypatch.setitem(SERIES, "train", SERIES["train"][:0])
    assert maes(vpcore.evaluate(run)) == changed
    shutil.rmtree(run.path / "baselines")
    result = vpcore.evaluate(run)
    assert list(result["baselines"]) == ["copy_last", "periodic", "zero"]
    assert "left out: mean, climatology" in " ".join(result["notes"])


def test_scores_of_edited_code_replace_no_others(monkeypatch):
    run = hours()
    vpcore.evaluate(run)
    before = (run.path / "scores" / "test.json").read_text()
    monkeypatch.setattr(type(run), "code_changes", lambda run: {"hours.py": "edited"})
    result = vpcore.evaluate(run, overrides={})
    assert "hours.py" in " ".join(result["notes"])
    assert (run.path / "scores" / "test.json").read_text() == before
    assert stored_results(run) == [json.loads(before), result]


def advected(context, signal, steps):
    times = {"context": tuple(range(1 - context.shape[1], 1)), "times": tuple(steps)}
    baseline = PLUGINS.load("baseline", "advection")(Task(signal=signal, **times))
    return baseline.forecast(torch.as_tensor(context), None, {})[0].numpy()


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e5, 1e-3)])
def test_advection_follows_each_variable_s_own_drift_in_any_units(offset, scale):
    texture = gaussian_filter(np.random.default_rng(0).normal(size=(60, 75)), 3, mode="wrap")
    texture = offset + scale * texture / texture.std()
    drifts = [(1, -2), (-2, 0)]
    frames = np.array(
        [[[np.roll(texture, np.multiply(d, t), (0, 1)) for d in drifts] for t in range(7)]]
    )
    variable = Variable.spanning("a", offset - 3 * scale, offset + 3 * scale)
    signal = Signal(kind="image", shape=(2, 60, 75), variables=(variable, variable), missing=True)
    context = frames[:, :3].copy()
    context[0, 1, :, 20:30, 20:30] = np.nan
    errors = advected(context, signal, [2, 4]) - frames[:, [4, 6]]
    assert abs(errors[..., 10:-10, 10:-10]).max() < 0.1 * scale


def test_advection_of_a_blank_or_missing_context_is_dry():
    rain = Variable.spanning("rain", 0, 10, floor=0)
    signal = Signal(kind="image", shape=(1, 16, 16), variables=(rain,), missing=True)
    context = torch.tensor([0, torch.nan]).reshape(2, 1, 1, 1, 1).expand(2, 2, *signal.shape)
    assert not advected(context, signal, [1, 2]).any()
    colour = Task(signal=Signal(kind="image", shape=(3, 16, 16)), context=(-1, 0), times=(1,))
    applies = PLUGINS.load("baseline", "advection").applies
    assert applies(attrs.evolve(colour, signal=signal)) and not applies(colour)


@pytest.mark.parametrize("event", ["fmi_20160928", "mch_20170131"])
def test_advection_s_csi_is_close_to_that_of_pysteps(real_data, event):
    from pysteps import motion, nowcasts

    with xr.open_dataset(real_data / "radar" / "test" / f"{event}.nc") as dataset:
        rain = next(x for x in dataset.data_vars.values() if x.ndim == 3).values.astype("f4")
    clips = np.stack([rain[start : start + 16] for start in range(0, len(rain) - 15, 6)])
    peer = []
    for context in np.nan_to_num(clips[:, :4]):
        decibels = np.where(context >= 0.1, 10 * np.log10(context.clip(0.1)), -15)
        flow = motion.get_method("LK")(decibels)
        peer.append(np.nan_to_num(nowcasts.get_method("extrapolation")(context[-1], flow, 12)))
    keys = {"metric.csi.thresholds": [0.1, 1.0], "data.context": 4}
    result = vpcore.score(np.stack(peer), clips, ["csi"], overrides=keys)
    theirs, ours = (
        [entry["mean"] for entry in scores["frames"]["csi"]["thresholds"].values()]
        for scores in (result["scores"], result["baselines"]["advection"])
    )
    print(event, theirs, ours)
    assert ours == pytest.approx(theirs, abs=0.02)

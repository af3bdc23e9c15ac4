"""Specs, data and plugins as Python objects."""

import ast
import copy
import json
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn
from torch.utils.data import TensorDataset

import vpcore
from helpers import PLUGINS, ROOT, TINY, drifting
from vpcore import UserError, hookimpl
from vpcore.api.data_objects import data_path
from vpcore.components import Metric, masked_mean
from vpcore.runs import Run

KEYS = {
    "data": {"context": 3, "horizon": 2},
    "train": {"steps": 2, "batch_size": 2, "precision": "float32"},
    "eval.metrics": ["mse"],
}
CLIPS = drifting(8, 6)


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("VPCORE_CACHE", str(tmp_path / "cache"))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Conv2d(9, 6, 3, padding=1)

    def forward(self, context):
        batch, _, _, height, width = context.shape
        return self.mix(context.view(batch, -1, height, width)).reshape(batch, 2, 3, height, width)


class Signed(Metric):
    """The mean signed error."""

    kinds = ("image",)

    def score(self, forecast, target):
        return masked_mean(forecast - target)


class Hooks:
    @hookimpl
    def vpcore_metrics(self):
        return {"Signed": Signed}


def own(net=Net):
    return KEYS | {"extends": "model/module", "predictor.model.use": net}


def test_a_dict_means_what_the_file_does_and_is_left_as_it_is():
    spec = {
        "extends": TINY["simvp"],
        "train": {"lr": np.float32(0.003), "steps": np.int64(7), "recompute": np.True_},
        "data.size": np.array([16, 32]),
    }
    Path("same.toml").write_text(
        f"extends = '{TINY['simvp']}'\ndata.size = [16, 32]\n"
        "train = { lr = 0.003, steps = 7, recompute = true }"
    )
    assert vpcore.build(spec).spec == vpcore.build("same.toml").spec
    assert list(spec) == ["extends", "train", "data.size"]
    with pytest.raises(UserError, match=r"train\.rl: unknown key"):
        vpcore.build(spec | {"train.rl": 1})


def test_an_array_gives_the_run_that_its_file_does_and_is_asked_for_again():
    np.save("clips.npy", CLIPS)
    torch.manual_seed(0)
    from_file, run = (vpcore.train(own(), data=data) for data in ("clips.npy", CLIPS))
    scores = vpcore.evaluate(run)["scores"]
    assert scores == vpcore.evaluate(from_file)["scores"]
    assert vpcore.build(own(), data=CLIPS.copy()).path == run.path
    shutil.rmtree("cache")
    assert vpcore.load(run).predict(CLIPS[0])["frames"].shape == (1, 2, 16, 16, 3)
    for job in (vpcore.evaluate, vpcore.train):
        with pytest.raises(UserError, match="as data="):
            job(run)
    assert vpcore.evaluate(run, data=CLIPS)["scores"] == scores
    assert vpcore.train(run, data=CLIPS, overrides={"train.steps": 3}).step == 3


@pytest.mark.parametrize("item", ["clip", "label", "pair", "dict"])
def test_a_torch_dataset_is_copied_clip_for_clip(item):
    clips = torch.from_numpy(CLIPS).movedim(-1, 2)
    dataset = {
        "clip": list(clips),
        "label": TensorDataset(clips, torch.arange(8)),
        "pair": TensorDataset(clips[:, :4], clips[:, 4:]),
        "dict": [{"video": clip, "name": "a"} for clip in clips],
    }[item]
    (file,) = data_path(dataset, PLUGINS).iterdir()
    np.testing.assert_array_equal(np.load(file), clips)


def test_datasets_can_be_split_by_the_user_and_differ_in_length():
    def dataset(count, frames, seed):
        return list(torch.from_numpy(drifting(count, frames, seed=seed)).movedim(-1, 2) / 255)

    data = {"train": dataset(2, 5, 0) + dataset(1, 7, 1), "val": dataset(2, 5, 2)}
    run = vpcore.build(own(), data=data | {"test": dataset(4, 5, 3)})
    assert run.summary["clips"] == {"train": 5, "val": 2, "test": 4}
    assert run.streams["video"].shape == (3, 16, 16)


def test_with_data_a_node_can_be_removed_and_a_path_is_not_ignored():
    keys = KEYS | {"extends": "model/module", "predictor.model.use": Net}
    Path("two.toml").write_text('head.more = { use = "frames", from = "model", target = "video" }')
    keys["extends"] = ["model/module", "two.toml"]
    assert "more" in vpcore.model(keys, data=CLIPS).nodes
    assert "more" not in vpcore.model(keys, data=CLIPS, overrides={"head.more": False}).nodes
    with pytest.raises(UserError, match="Leave one"):
        vpcore.model(keys | {"data.path": "other.npy"}, data=CLIPS)


def test_an_xarray_object_keeps_its_names_and_units():
    times = np.arange("2020-01-01T00", "2020-01-03T12", dtype="datetime64[h]").astype("M8[ns]")
    values = 270 + np.random.default_rng(0).random((60, 16, 16), np.float32)
    field = xr.DataArray(values, {"time": times}, ("time", "y", "x"), "t2m", {"units": "K"})
    run = vpcore.train(own(nn.Conv3d(3, 2, 1)), data=field)
    assert data_path(field.copy(), PLUGINS) == run.spec.data.options.path
    found = vpcore.load(run).predict(field[:10]).to_xarray()
    assert found["t2m"].units == "K" and list(found["time"].values) == list(times[10:12])


@pytest.mark.parametrize(
    ("data", "message"),
    [(3, "got int"), ([], "no clips"), ([CLIPS[0], CLIPS[0, :, :8]], "clip 1 is"), ([1], "item")],
)
def test_what_is_no_data_gets_a_message(data, message):
    with pytest.raises(UserError, match=message):
        vpcore.build(own(), data=data)


def test_a_plain_module_is_trained_as_a_copy_and_forecasts_as_it_does_alone():
    net = Net()
    before = copy.deepcopy(net.state_dict())
    run = vpcore.train(own(net), data=CLIPS)
    torch.testing.assert_close(net.state_dict(), before)
    with pytest.raises(UserError, match=r"plugins=\[Net\]"):
        vpcore.load(run.path)
    model = vpcore.load(run.path, plugins=[Net])
    trained = model.model.nodes["model"].module
    assert 0 < (trained.mix.weight - net.mix.weight).abs().max() < 0.01
    context = torch.from_numpy(CLIPS[:1, -3:] / 255).float().movedim(-1, 2).contiguous()
    with torch.no_grad():
        wanted = trained.to(memory_format=torch.contiguous_format)(context).movedim(2, -1)
    found = model.predict(CLIPS[0], horizon=5)["frames"] / 255
    np.testing.assert_allclose(found[:, :2], wanted.clamp(0, 1), atol=1e-5)


def test_another_module_of_the_same_class_is_another_run():
    nets = [nn.Conv3d(3, 2, 3, padding=1, padding_mode=mode) for mode in ("zeros", "circular")]
    first = vpcore.train(own(nets[0]), data=CLIPS)
    assert vpcore.build(own(copy.deepcopy(nets[0])), data=CLIPS).path == first.path
    assert vpcore.build(own(nets[1]), data=CLIPS).path != first.path


def test_a_module_that_does_not_fit_gets_a_message():
    with pytest.raises(UserError, match=r"data\.horizon"):
        vpcore.build(own(nn.Identity()), data=CLIPS)
    with pytest.raises(UserError, match="Give an instance"):
        vpcore.build(own(nn.Linear), data=CLIPS)
    with pytest.raises(UserError, match="plugin file"):
        vpcore.train(own(), data=CLIPS, devices=2)


def test_a_plugin_can_be_a_class_or_a_module():
    module = types.ModuleType("mine")
    module.vpcore_metrics = hookimpl(lambda: {"Signed": Signed})
    for plugin in (Signed, Hooks, Hooks(), module):
        keys = {"eval.metrics": ["Signed"]}
        run = vpcore.build(TINY["simvp"], "run", overrides=keys, plugins=[plugin])
        assert run.spec.metrics["Signed"].cls is Signed
    with pytest.raises(UserError, match="needs the Python object mine"):
        Run.open("run")
    assert "Signed" in vpcore.build(TINY["simvp"], overrides={"eval.metrics": [Signed]}).code
    with pytest.raises(UserError, match="json is no plugin"):
        vpcore.build(TINY["simvp"], plugins=[json])


def test_the_notebook_runs_and_shows_its_results():
    names, shown = {}, []
    for cell in json.loads((ROOT / "examples" / "notebook.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            code = ast.parse("".join(cell["source"]).replace("STEPS = 200", "STEPS = 2"))
            last = code.body.pop() if isinstance(code.body[-1], ast.Expr) else None
            exec(compile(code, "cell", "exec"), names)
            value = last and eval(ast.unparse(last), names)
            if hasattr(value, "_repr_html_"):
                shown.append(value._repr_html_())
    first, forecast, second = shown
    assert "<table" in first and "<table" in second and "data:image/gif" in forecast

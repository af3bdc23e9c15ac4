"""Tests over everything that is registered, so that a new component is tested by being there."""

import pytest
import torch

import vpcore
from helpers import (
    IMAGE,
    LABELS,
    MOTION,
    PLUGINS,
    POSE_FAMILIES,
    ROOT,
    TINY,
    bundled,
    model_and_batch,
    read_spec,
)
from vpcore import catalogue
from vpcore.graph import Noise, Objective
from vpcore.graph.summary import outline, summarise
from vpcore.signals import Signal, features
from vpcore.testing import check_dataset, check_node
from vpcore_datasets.public.synpick import CLASSES

MAP, VECTOR = features(4, 4, 8), features(8)
POINTS = Signal(kind="points", shape=(3, 2), canvas=(16, 32))
ACTION, RELIEF = Signal(shape=(2,), role="action"), Signal(shape=(1, 16, 32), role="static")
BODY = Signal(kind="skeleton", shape=(5, 7), bones=((1, 0), (2, 1), (3, 0), (4, 3)))
GIVEN = {"conditions": [ACTION, RELIEF]}
SITES = {
    "normal": ([], {}),
    "feature_mse": ([MAP, MAP], {}),
    "dynamics": ([IMAGE], {"options": {"width": 4, "blocks": 2}, **GIVEN}),
    "flow_matching": ([IMAGE], {"options": {"widths": [4, 4], "steps": 2}}),
    "timm": ([features(3, 32, 48)], {"options": {"model": "test_vit"}}),
    "token_stage": ([features(4, 8)], {}),
    "dcgan": ([IMAGE], {"options": {"widths": [4, 4], "vector": 4}}),
    "vgg": ([IMAGE], {"options": {"widths": [4, 4], "depths": [2, 1]}}),
    "linear": ([MOTION], {}),
    "copy_last": ([IMAGE], {}),
    "convlstm": ([MAP], {"options": {"hidden": 4}, "latent": MAP, **GIVEN}),
    "lstm": ([MAP], {"options": {"hidden": 4}, "latent": VECTOR, **GIVEN}),
    "transformer": ([features(3, 8)], {"options": {"depth": 1, "window": 3}}),
    "sttr": ([MAP], {"options": {"depth": 1, "width": 8, "window": 3}, "latent": VECTOR, **GIVEN}),
    "convlstm_forecaster": ([IMAGE], {"options": {"widths": [4, 4, 4]}}),
    "trajgru": ([IMAGE], {"options": {"widths": [4, 4, 4], "links": 2}}),
    "predrnnpp": ([IMAGE], {"options": {"hidden": 4}}),
    "phydnet": ([IMAGE], {"options": {"width": 16, "hidden": [4]}}),
    "simvp": ([IMAGE], {"options": {"width": 4, "hidden": 4, "blocks": 2}}),
    "unet": ([IMAGE], {"options": {"widths": [4, 8]}}),
    "advection_ensemble": ([IMAGE], {"options": {"widths": [4, 8], "step_width": 4}}),
    "layer_ensemble": ([IMAGE], {"options": {"widths": [4, 8]}}),
    "sprites": ([IMAGE], {"options": {"width": 8}}),
    "mlp": ([MOTION], {"options": {"hidden": 8}}),
    "motion_ensemble": ([BODY], {"options": {"hidden": 8}, **GIVEN}),
    "skeleton_tokens": ([BODY], {"options": {"width": 4}}),
    "skeleton": ([VECTOR, BODY], {"stream": BODY}),
    "rigid_pose": ([VECTOR, MOTION], {"stream": MOTION}),
    "root": ([BODY], {"stream": BODY}),
    "dcgan_stage": ([MAP, MAP], {}),
    "vgg_stage": ([MAP, features(2, 8, 16)], {}),
    "vector_stage": ([VECTOR], {"options": {"width": 4}}),
    "frames": ([features(4, 8, 16)], {"stream": IMAGE}),
    "heatmap": ([MAP], {"stream": POINTS}),
    "keypoints": ([MAP], {"stream": POINTS}),
    "segmentation": ([MAP], {"stream": LABELS}),
    "pose": ([VECTOR, MOTION], {"stream": MOTION}),
    "convlstm_gaussian": ([MAP], {"options": {"hidden": 4}}),
    "lstm_gaussian": ([VECTOR], {"options": {"hidden": 4}}),
    "sttr_gaussian": ([VECTOR], {"options": {"window": 3}}),
}


@pytest.mark.parametrize("entry", bundled("encoder", "predictor", "head", "latent", "loss"))
def test_every_node_keeps_the_contract(entry):
    inputs, keywords = SITES[entry.name]
    check_node(PLUGINS.load(entry.kind, entry.name), *inputs, **keywords)


@pytest.mark.parametrize("name", ["shapes", "pushing"])
def test_the_embedded_data_keeps_the_contract(name):
    check_dataset(PLUGINS.load("dataset", name))


def streams_for(spec):
    """What a preset's data set would declare, without its files."""
    options = spec.data.options
    if spec.data.use == "shapes":
        return spec.data.cls(options, {}).streams
    size = options.size or (64, 64)
    return {
        "video": Signal(kind="image", shape=(getattr(options, "channels", None) or 3, *size)),
        "centers": Signal(kind="points", shape=(1, 2), canvas=size),
        "joints": Signal(kind="points", shape=(9, 2), canvas=size),
        "masks": Signal(kind="labels", shape=size, names=CLASSES),
        "motion": Signal(kind="pose", shape=(22, 3)),
        "body": Signal(kind="skeleton", shape=(22, 7)),
        "action": ACTION,
    }


def is_whole(spec):
    return spec.parent.name != "parts"


def summary_of(source, overrides=()):
    spec = read_spec(source, overrides)
    return summarise(spec, outline(spec, streams_for(spec)))


@pytest.mark.parametrize(
    "source",
    [item["name"] for item in catalogue.presets(PLUGINS)]
    + [str(p.relative_to(ROOT)) for p in ROOT.glob("examples/*.toml")]
    + [str(p.relative_to(ROOT)) for p in ROOT.glob("examples/claims/*/*.toml") if is_whole(p)],
)
def test_every_preset_runs_on_the_meta_device(source):
    summary = summary_of(ROOT / source if source.endswith(".toml") else source)
    assert (summary["flops"] > 0) == (summary["parameters"] > 0) == ("copy-last" not in source)


@pytest.mark.parametrize(
    ("sources", "published", "tolerance"),
    [
        (["mspred-mmnist"], 27_705_277, 0),
        (["mspred-det-mmnist"], 22_992_325, 0),
        (["mspred-kth"], 28_334_701, 0),
        (["mspred-synpick"], 31_474_139, 0),
        (["det-lstm-smmnist"], 11_482_497, 0),
        (["model/svg-fp", "data/smmnist"], 12_049_557, 0),
        (["svg-lp-smmnist"], 12_614_057, 0),
        (["svg-lp-kth"], 22_788_353, 0),
        (["convlstm-mmnist"], 5_833_571, 0),
        (["simvp-mmnist"], 62_791_427, 0),
        (["simvp-mmnist", "data/mmnist-standard"], 46_769_665, 0),
        (["phydnet-mmnist", "data/mmnist-standard"], 3_091_732, 0),
        (["trajgru-mmnist", "data/mmnist-standard"], 4_196_797, 1e-4),
        # OpenSTL's 38.6 million include a convolution in each cell that it never calls.
        (["predrnnpp-mmnist", "data/mmnist-standard"], 38_600_000 - 4 * 256 * 128 * 25, 1e-3),
    ],
)
def test_parameter_counts_are_the_published_ones(sources, published, tolerance, tmp_path):
    (tmp_path / "spec.toml").write_text(f"extends = {sources}")
    spec = read_spec("spec.toml")
    parameters = sum(p.numel() for p in outline(spec, streams_for(spec)).parameters())
    assert parameters == pytest.approx(published, rel=tolerance)


@pytest.mark.parametrize("data", ["kth", "kth-mspred", "synpick"])
@pytest.mark.parametrize(
    "model",
    ["copy-last", "convlstm", "trajgru", "predrnnpp", "phydnet", "simvp", "svg-det", "svg-lp"],
)
def test_one_line_pairs_any_baseline_with_other_data(model, data, tmp_path):
    (tmp_path / "spec.toml").write_text(f'extends = ["{model}-mmnist", "data/{data}"]')
    spec = read_spec("spec.toml")
    assert outline(spec, streams_for(spec)).results["frames"].size == spec.data.options.size


@pytest.mark.parametrize(("context", "horizon"), [(3, 7), (12, 4)])
@pytest.mark.parametrize("family", TINY)
def test_every_family_takes_any_length_and_size_and_trains_every_parameter(
    family, context, horizon
):
    keys = {"data.context": context, "data.horizon": horizon, "train.init_std": False}
    keys |= {} if family in POSE_FAMILIES else {"data.size": [19, 19] if context == 3 else [17, 35]}
    spec, graph, batch = model_and_batch(family, keys, clips=3)
    Objective(graph, spec)(batch, Noise.of(0, 0, range(3)))[0].backward()
    idle = [name for name, p in graph.named_parameters() if p.grad is None or not p.grad.any()]
    # Batch norm takes out the bias of the layer before it, whose gradient is then rounding alone.
    assert all(
        name.endswith("bias") and graph.get_parameter(name).grad is not None for name in idle
    ), idle
    with torch.no_grad():
        forecast = graph.eval()({name: x[:, :context] for name, x in batch.streams.items()})
    for head, signal in graph.results.items():
        assert forecast[head].shape == (3, horizon, *signal.shape)
        assert forecast[head].isfinite().all()


def test_an_sttr_trains_as_the_top_level_of_mspred():
    run = vpcore.train(
        ROOT / "examples" / "mspred-with-sttr-on-top.toml",
        overrides={"train.steps": 2, "eval.clips": 2},
    )
    assert run.log.rows()[0]["terms"]["kl.z_high"] > 0

import copy
import json
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import vpcore
from helpers import TINY, spec_of
from vpcore import UserError
from vpcore.data import open_dataset
from vpcore.graph.summary import outline


def write(text, name="spec.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train.stpes = 3", ["spec.toml: train.stpes", "Did you mean 'steps'"]),
        ("predictor.low.hiden = 3", ["spec.toml: predictor.low.hiden", "Did you mean 'hidden'"]),
        ("predictor.low.perod = 3", ["Did you mean 'period'"]),
        ("trian.steps = 3", ["spec.toml: trian", "Did you mean 'train'"]),
        ("train.steps = 3.9", ["train.steps", "whole number", "3.9"]),
        ("train.steps = true", ["train.steps", "whole number"]),
        ("train.steps = 0", ["train.steps", "limits"]),
        ("train.lr = nan", ["train.lr", "a number"]),
        ('train.recompute = "false"', ["train.recompute", "true or false"]),
        ('train.precision = "float23"', ["train.precision", "Did you mean 'float32'"]),
        ('train.schedule = "step"', ["train.schedule", "train.decay_at"]),
        ('data.size = "64"', ["data.size", "list"]),
        ("data.size = [64]", ["data.size", "2 values"]),
        ("data.size = [5000, 64]", ["data.size", "4096"]),
        ("data.fps = 3", ["data.fps", "no use for it"]),
        ('train = "fast"', ["spec.toml: train", "expected a table"]),
        ('encoder.enc.use = "dcgna"', ["encoder.enc.use", "Did you mean 'dcgan'"]),
        ('eval.metrics = ["psrn"]', ["eval.metrics", "Did you mean 'psnr'"]),
        (
            'predictor.low.from = "enc.stage9"',
            ["predictor.low.from", "no output 'stage9'", "Did you mean"],
        ),
        ('predictor.low.from = "ecn"', ["predictor.low.from", "Did you mean 'enc'"]),
        (
            'head.up_low.from = ["up_high", "low"]',
            ["head.up_low", "up_high (features", "low (features", "one height"],
        ),
        ('head.up_low.from = "mid + low"', ["head.up_low.from", "Add wires of one shape"]),
        (
            'head.up_high.from = "up_low"',
            ["cycle", "up_high <- up_low <- up_mid <- up_high", "feedback"],
        ),
        ("predictor.low.feedback = false", ["after the context", "`feedback`"]),
        ('head.frames.target = "vidoe"', ["head.frames.target", "Did you mean 'video'"]),
        ('head.frames.target = "masks"', ["head.frames", "kind 'image'"]),
        ('latent.z_low.drives = "mid"', ["latent.z_low.drives", "Remove one"]),
        ("predictor.low.hidden = 900000", ["parameters", "GiB"]),
        ("train.steps = = 3", ["not valid TOML", "line 2"]),
    ],
)
def test_a_mistake_gets_its_place_and_a_remedy(cli, line, words):
    error = cli("train", write(f'extends = "quickstart"\n{line}'), code=2).stderr
    assert all(word in error for word in words), error
    assert not Path("runs").exists()


def test_missing_files_are_named(cli):
    assert "nowhere.toml" in cli("build", "nowhere.toml", code=2).stderr
    error = cli("build", write('extends = "base.toml"'), code=2).stderr
    assert "spec.toml: extends" in error and "base.toml" in error
    assert "data.path" in cli("build", "mspred-mmnist", "--set", "data.path=nowhere", code=2).stderr
    assert "Did you mean 'quickstart'" in cli("build", "quikstart", code=2).stderr


def test_an_extends_loop_and_a_huge_spec_are_refused():
    write('extends = "b.toml"', "a.toml")
    write('extends = "a.toml"', "b.toml")
    with pytest.raises(UserError, match=r"a.toml -> b.toml -> a.toml"):
        spec_of("a.toml")
    with pytest.raises(UserError, match="limit"):
        spec_of(write("#" * 2**21))


def test_a_bom_crlf_and_accents_change_nothing():
    text = 'extends = "quickstart" # déjà vu\n[train]\nlr = 1\n'
    Path("clé à.TOML").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert spec_of("clé à.TOML") == spec_of(write(text))


def test_a_path_is_relative_to_whoever_says_it(tmp_path):
    write('extends = "video-small"\ndata.path = "clips"', "project/base.toml")
    spec = write('extends = "project/base.toml"')
    assert spec_of(spec).data.options.path == tmp_path / "project" / "clips"
    assert spec_of(spec, ["data.path=my clips"]).data.options.path == tmp_path / "my clips"


def test_the_budget_is_whichever_was_set_last():
    assert spec_of("quickstart", ["train.steps=5", "train.minutes=2"]).train.minutes == 2
    assert spec_of("quickstart", ["train.minutes=2", "train.steps=5"]).train.minutes is None


def test_a_new_component_keeps_the_wiring_and_drops_the_options():
    node = spec_of("quickstart", ["predictor.high.use=lstm"]).nodes["high"]
    assert (node.wiring.period, node.choice.options.cells) == (4, 2)


@pytest.mark.parametrize("family", TINY)
def test_a_resolved_spec_reads_back_the_same(family):
    spec = spec_of(family, {"train.minutes": 3})
    assert spec_of(write(spec.toml())) == spec


def _keys(table, prefix=()):
    for key, value in table.items():
        yield (*prefix, key)
        if isinstance(value, dict):
            yield from _keys(value, (*prefix, key))


TABLES = {
    family: json.loads(json.dumps(spec_of(family).table()))
    for family in ("mspred", "sttr", "simvp")
}
WORDS = [
    "",
    "self",
    "enc",
    "video",
    "masks",
    "low",
    "model",
    "frames",
    "last:",
    "a + ",
    "z",
    "lstm",
    "enc.stage1",
]
VALUES = st.sampled_from(
    [0, 1, 2, 3, -1, 0.5, 10**18, True, False, [], [1], [1, 2], {}, {"a": 1}, WORDS, *WORDS]
)


@settings(max_examples=400)
@given(st.sampled_from(list(TABLES)), st.data())
def test_a_mutated_spec_builds_or_gets_a_message(family, data):
    table = inner = copy.deepcopy(TABLES[family])
    *parents, key = data.draw(st.sampled_from(list(_keys(table))))
    for parent in parents:
        inner = inner[parent]
    old = inner.pop(key)
    inner.update(
        data.draw(
            st.one_of(
                st.just({}), st.just({key + "x": old}), *[st.fixed_dictionaries({key: VALUES})] * 3
            )
        )
    )
    try:
        spec = spec_of(write(tomli_w.dumps(table)))
        graph = outline(spec, open_dataset(spec, {}).streams)
    except vpcore.UserError as error:
        assert len(str(error).split()) > 3
    else:
        assert graph.topology.heads

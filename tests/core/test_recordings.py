"""Recordings: no frame is in two splits, and no window crosses a gap."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vpcore.components import DataOptions, Window
from vpcore.recordings import Reader, Recording, ledger
from vpcore.recordings.splitting import SPLITS, named_split
from vpcore.signals import Signal, Variable

WINDOW = Window(2, 4, 4)


class Numbered(Reader):
    """Each frame is two pixels, its number and a zero. So the frame 0 is blank."""

    def __init__(self, files, facts=None, cycle=None, **more):
        super().__init__(DataOptions(context=2, horizon=2), json.loads(json.dumps(facts or {})))
        self.streams = {"x": Signal(kind="image", shape=(1, 1, 2), range=(0, 1), cycle=cycle)}
        recordings = []
        for name, numbers in files.items():
            frames = np.atleast_2d(numbers)[:, :, None, None, None] * np.array([1.0, 0.0])
            own = {key: values[name] for key, values in more.items()}
            recordings.append(Recording.whole(name, {"x": frames}, **own))
        self.divide(recordings)

    def clips(self, split):
        if not (size := self.size(split, WINDOW)):
            return np.zeros((0, 4), int)
        return self.batch(split, range(size), WINDOW).streams["x"][:, :, 0, 0, 0].long().numpy()

    def frames(self):
        return {split: set(self.clips(split).ravel().tolist()) - {0} for split in SPLITS}


def sliding(first, rows, length=6, hop=1):
    return first + hop * np.arange(rows)[:, None] + np.arange(length)


def changed(files, random, fresh):
    """A folder after one of the things that people do to theirs."""
    names = list(files)
    name = names[random.integers(len(names))]
    numbers = np.atleast_2d(files[name])
    new = f"{random.choice(['', 'train/', 'test/', 'val/', 'old/'])}{fresh}.x"
    rest = {key: value for key, value in files.items() if key != name}
    choices = [
        dict(zip(random.permutation(names).tolist(), files.values(), strict=True)),
        rest | {new: numbers},
        files | {new: numbers},
        files | {new: numbers[:, numbers.shape[1] // 3 :]},
        files | {new: fresh + np.arange(random.integers(1, 60))},
        files | {new: random.permutation(sliding(fresh, 40))},
        files | {name: np.hstack([numbers, sliding(fresh, len(numbers), 9, 9)])},
        files | {name: numbers[:, numbers.shape[1] // 2 :]},
        files | {name: fresh + np.arange(30)},
        rest or files,
    ]
    return choices[random.integers(len(choices))]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_no_frame_is_in_two_splits_whatever_is_renamed_copied_added_or_fine_tuned(seed):
    random, fresh = np.random.default_rng(seed), iter(range(10_000, 10**6, 10_000))
    files = {
        f"{index}.x": next(fresh) + np.arange(random.integers(4, 80))
        for index in range(random.integers(1, 6))
    }
    facts, trained = {}, set()
    for _generation in range(3):
        for _ in range(random.integers(3)):
            files = changed(files, random, next(fresh))
        run = Numbered(files, facts)
        own = run.frames()
        trained |= own["train"]
        assert not trained & (own["val"] | own["test"]) and not own["val"] & own["test"]
        for _ in range(2):
            files = changed(files, random, next(fresh))
            later = Numbered(files, run.facts).frames()
            assert later["train"] <= own["train"] and later["val"] <= own["val"]
            assert not later["test"] & (trained | own["val"])
        facts = ledger.inheritance(run.ledger)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([1] * 9 + [2, 50]), min_size=1), min_size=1, max_size=4))
def test_no_window_crosses_a_gap(steps):
    times = {f"{i}.x": 10_000 * (i + 1) + np.cumsum(own * 6) for i, own in enumerate(steps)}
    data = Numbered(times, stamps=times, step=dict.fromkeys(times, 1))
    for split in SPLITS:
        assert (np.diff(data.clips(split)) == 1).all()
    possible = sum((own[3:] - own[:-3] == 3).sum() for own in times.values())
    assert bool(possible) == any(len(data.clips(split)) for split in SPLITS)


def test_renamed_and_copied_files_give_the_same_clips_in_the_same_order():
    files = {f"{index}.x": 100 * index + np.arange(1, 9) for index in range(10)}
    run = Numbered(files)
    renamed = {f"{(int(name[0]) + 3) % 10}.x": numbers for name, numbers in files.items()}
    later = Numbered(dict(sorted(renamed.items())) | {"copy.x": files["4.x"]}, run.facts)
    assert all(np.array_equal(run.clips(split), later.clips(split)) for split in SPLITS)
    assert not later.notes and not later.unseen
    assert Numbered(renamed).frames() == run.frames()


@pytest.mark.parametrize("order", [np.arange(100), np.random.default_rng(0).permutation(100)])
def test_rows_that_are_sliding_windows_lose_only_the_rows_between_the_splits(order):
    found = Numbered({"a.x": sliding(1, 100, 4)[order]}).frames()
    assert found == {
        "train": set(range(1, 78)),
        "val": set(range(78, 91)),
        "test": set(range(91, 104)),
    }


@pytest.mark.parametrize("opening", [[0], [7], [7, 7, 7]])
def test_a_blank_a_title_or_a_common_start_makes_no_copies(opening):
    files = {f"{i}.x": np.r_[opening, 100 * i + np.arange(10, 13)] for i in range(10)}
    data = Numbered(files)
    assert [len(data.recordings[split]) for split in SPLITS] == [8, 1, 1]


def test_a_file_in_train_and_in_test_is_not_tested_on():
    files = {f"train/{i}.x": 100 * i + np.arange(1, 9) for i in range(5)}
    data = Numbered(files | {"test/x.x": files["train/1.x"], "test/y.x": np.arange(901, 909)})
    assert data.frames()["test"] == set(range(901, 909))
    assert data.describe_splits()[-1].endswith("other files: test/x.x")


def test_other_data_under_an_old_name_is_noticed_and_scored_whole():
    run = Numbered({"a.x": np.arange(1, 101)})
    later = Numbered({"a.x": np.arange(1001, 1201)}, run.facts)
    assert later.frames() == {"train": set(), "val": set(), "test": set(range(1001, 1201))}
    assert later.changes == ["Changed since the run was built: a.x."] and later.unseen == ["a.x"]
    assert later.fingerprint("train") is None and run.fingerprint("train")
    longer = Numbered({"a.x": np.arange(1, 151)}, run.facts)
    assert longer.frames() == run.frames() and not longer.changes


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("volume_test.npz", "test"),
        ("TrainSet/a.mp4", "train"),
        ("train/crash test.mp4", "train"),
        ("x.npz/x_valid", "val"),
        ("contest.mp4", None),
        ("train_test.npy", None),
    ],
)
def test_names_say_their_split(name, split):
    assert named_split(name) == split


def test_files_that_are_all_called_test_are_still_divided():
    assert all(
        Numbered({f"test{i}.x": 100 * i + np.arange(1, 9) for i in range(4)}).frames().values()
    )


@pytest.mark.parametrize("starts", [[300, 100, 500, 200, 400], [0, 0, 0]])
def test_dated_recordings_keep_the_future_for_testing(starts):
    stamps = {f"{i}.x": start + np.arange(1, 60) for i, start in enumerate(starts)}
    files = {name: own + 1000 * int(name[0]) for name, own in stamps.items()}
    data = Numbered(files, stamps=stamps, dated=dict.fromkeys(files, True))
    train, val, test = (data.clips(split) % 1000 for split in SPLITS)
    assert train.max() < val.min() and val.max() < test.min()


def test_scored_clips_cover_every_phase_and_lie_in_several_blocks():
    times = {"a.x": np.arange(5, 405)}
    data = Numbered(times, cycle=12, stamps=times)
    batch = data.batch("test", range(data.size("test", WINDOW)), WINDOW)
    starts = data.clips("test")[:, 0]
    assert list(batch.phases) == (starts % 12).tolist() and set(batch.phases) == set(range(12))
    blocks = [block for _, block in sorted(zip(starts, batch.blocks, strict=True))]
    assert len(set(blocks)) == 5 and blocks == sorted(blocks)


class Storm(Reader):
    """A large offset, and change in one corner only; with an action and a static map."""

    def __init__(self):
        super().__init__(DataOptions(context=2, horizon=2, crop=(4, 4)), {})
        places = np.arange(256.0).reshape(1, 1, 1, 16, 16)
        frames = 1e9 + places.repeat(40, axis=1)
        frames[0, :, 0, :4, :4] += np.arange(40)[:, None, None] / 64
        variable = Variable.spanning("p", 1e9, 1e9 + 256)
        self.streams = {
            "x": Signal(kind="image", shape=(1, 16, 16), variables=(variable,)),
            "push": Signal(shape=(1,), role="action"),
            "height": Signal(kind="image", shape=(1, 16, 16), range=(0, 256), role="static"),
        }
        arrays = {"x": frames, "push": np.arange(39.0).reshape(1, 39, 1), "height": places}
        self.divide([Recording.whole("a", arrays)])


def test_crops_keep_float64_and_their_inputs_in_place_and_seek_change_on_any_thread():
    data = Storm()
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda seed: data.crops([3], WINDOW, [seed]), range(200)))
    whole = data.crops([3] * 200, WINDOW, range(200)).streams
    assert torch.equal(whole["x"], torch.cat([batch.streams["x"] for batch in batches]))
    assert whole["height"].shape == (200, 1, 1, 4, 4)
    assert torch.equal((whole["x"][:, :1] - 1e9).floor().float(), whole["height"])
    assert whole["push"][0, :, 0].tolist() == [3, 4, 5, 6]
    lively = (whole["x"].diff(dim=1) != 0).flatten(1).any(1)
    assert 0.3 < lively.float().mean() < 1  # 16 of 169 places hold some of that corner


class Ramps(Reader):
    """Each value tells its time, row and column, in recordings of 60 and of 9 frames."""

    jitters = True

    def __init__(self):
        super().__init__(DataOptions(context=2, horizon=2, crop=(4, 4)), {})
        time, row, column = np.mgrid[:69, :24, :24]
        frames = (1e4 * time + 100 * row + column)[None, :, None]
        self.streams = {"x": Signal(kind="image", shape=(1, 24, 24), range=(0, 1e6))}
        parts = {"long": frames[:, :60], "short": frames[:, 60:]}
        self.recordings = {"train": [Recording.whole(n, {"x": x}) for n, x in parts.items()]}


def test_jittered_crops_are_coarser_quicker_or_drift_and_stay_within_their_recording():
    data = Ramps()
    count = data.size("train", WINDOW)
    assert count == 57 + 4 * 6
    clips = data.crops([*range(count)] * 3, WINDOW, range(3 * count)).streams["x"][:, :, 0]
    times = clips[:, :, 0, 0] // 1e4
    assert ((times < 60).all(1) | (times >= 60).all(1)).all()
    assert {tuple(steps) for steps in times.diff().tolist()} == {(1, 1, 1), (2, 2, 2)}
    zooms = clips.diff(dim=3)[:, :1, :1, :1]
    assert set(zooms.flatten().tolist()) == {1, 2}
    assert (clips.diff(dim=3) == zooms).all() and (clips.diff(dim=2) == 100 * zooms).all()
    drifts = (clips[:, :, 0, 0] % 1e4).diff().ne(0).any(1)
    assert 0.3 < drifts.float().mean() < 0.6


def test_a_scene_that_loops_is_used_and_its_scores_say_so():
    data = Numbered({"a.x": 1 + np.arange(100) % 7})
    assert all(data.frames().values()) and data.notes[0].startswith("100% of the test frames")

"""The table of a comparison, as Markdown, LaTeX and CSV."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import vpcore
from helpers import TINY
from vpcore.reporting.variants import differing_keys

RATES, SEEDS = (1e-6, 0.02), (0, 1, 2)
ODD = "=1+1 a_b|c *d* $e$ \\f {g} ~^%#& [h](i) <b> é 雨"
KEYS = {"eval.metrics": ["mse", "psnr"], "eval.clips": 8, "eval.samples": 1}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Two learning rates with three seeds each, as a sweep's folder holds them."""
    folder = tmp_path_factory.mktemp("grid")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("elsewhere"))
        for rate in RATES:
            for seed in SEEDS:
                keys = KEYS | {"train.lr": rate, "train.seed": seed, "train.steps": 6}
                vpcore.evaluate(
                    vpcore.train(
                        TINY["convlstm"], folder / f"lr={rate},seed={seed}", overrides=keys
                    )
                )
    return folder


def scores(run, metric):
    return json.loads((run / "scores/test.json").read_text())["scores"]["frames"][metric]["mean"]


def rows_of(*runs, best=False):
    with vpcore.report(*runs, output="table.csv", best=best).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_seeds_are_grouped_and_rows_are_named_by_the_key_that_differs(grid):
    rows = rows_of(grid)
    assert list(rows[0])[:3] == ["train.lr", "seeds", "mse"]
    assert [row["train.lr"] for row in rows[:2]] == ["1e-06", "0.02"]
    for rate in RATES:
        (row,) = (row for row in rows if row["train.lr"] == str(rate))
        values = [scores(grid / f"lr={rate},seed={seed}", "mse") for seed in SEEDS]
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert row["seeds"] == "3" and float(row["mse"]) == pytest.approx(np.mean(values))
        assert float(row["mse ci95"]) == pytest.approx((high - low) / 2, rel=1e-3)
    for name, column, pick in (("mse", "mse", min), ("psnr", "psnr (dB)", max)):
        (best,) = (row for row in rows if row[f"{name} standing"] == "best")
        assert best is pick(rows, key=lambda row: float(row[column]))


def test_best_of_n_is_added_when_asked_for_and_only_at_one_n(grid):
    def scored(name, samples):
        keys = KEYS | {"train.steps": 1, "train.init_std": False, "eval.samples": samples}
        return vpcore.evaluate(vpcore.train(TINY["svg-lp"], name, overrides=keys))

    best = scored("svg", 3)["scores"]["frames"]["mse"]["best"]
    plain = grid / "lr=0.02,seed=0"
    assert "mse, best of 3" not in rows_of("svg", plain)[0]
    rows = rows_of("svg", plain, best=True)
    assert [float(row["mse, best of 3"]) for row in rows[:2]] == [best, scores(plain, "mse")]
    assert best < float(rows[0]["mse"])

    scored("more", 4)
    with pytest.raises(vpcore.UserError, match="3, 4 samples"):
        rows_of("svg", "more", best=True)
    with pytest.raises(vpcore.UserError, match="columns to a table"):
        vpcore.report("svg", best=True)


def test_a_tie_is_called_a_tie_and_a_loss_a_loss(grid):
    shutil.copytree(grid / "lr=0.02,seed=0", "twin")
    rows = rows_of(grid / "lr=0.02,seed=0", "twin", grid / "lr=1e-06,seed=0")
    assert rows[0]["mse"] == rows[1]["mse"] and "seeds" not in rows[0]
    assert rows[2]["mse standing"] == "worse"
    assert rows[0]["mse standing"].endswith("best run") and "noise" in rows[1]["mse standing"]
    for run in ("twin", shutil.copytree("twin", "triplet")):
        for path in Path(run).glob("scores/*.json"):
            result = json.loads(path.read_text())
            path.write_text(json.dumps(result | {"baselines": {}, "comparisons": {}}))
    standings = [row["mse standing"] for row in rows_of("twin", "triplet")]
    assert standings == ["best", "within noise of best"]


def test_another_component_is_one_difference_whatever_its_options():
    lstm = {"use": "lstm", "hidden": 4}
    tables = [
        {"predictor": {"a": lstm}, "latent": {"z": {"use": "gaussian", "size": 2}}},
        {"predictor": {"a": lstm | {"hidden": 8}}},
        {"predictor": {"a": {"use": "unet", "widths": [4]}}, "train": {"minutes": 5}},
    ]
    assert {".".join(path) for path in differing_keys(tables)} == {
        "predictor.a.use",
        "predictor.a.hidden",
        "latent.z.use",
        "train.minutes",
    }


def test_names_stay_text_in_markdown_and_csv(grid):
    runs = [shutil.copytree(grid / "lr=0.02,seed=0", ODD), grid / "lr=1e-06,seed=0"]
    text = vpcore.report(*runs, output="table.md").read_text(encoding="utf-8")
    tokens = MarkdownIt().enable("table").parse(text)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [("text", ODD)] in [[(part.type, part.content) for part in cell] for cell in cells]
    assert sum(part.type == "strong_open" for cell in cells for part in cell) == 2
    assert rows_of(*runs)[0]["run"] == f"'{ODD}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_latex_compiles_without_packages(grid):
    names = (ODD, "[1]\n\x1b", "*--\"'`")
    vpcore.report(
        *(shutil.copytree(grid / "lr=0.02,seed=0", name) for name in names), output="table.tex"
    )
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{table}\end{document}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, check=False)
    assert done.returncode == 0, done.stdout
    assert r"a\_b" in Path("table.tex").read_text()


def test_runs_on_other_clips_get_a_table_and_a_winner_of_their_own(grid):
    other = vpcore.train(TINY["convlstm"], "far", overrides=KEYS | {"data.horizon": 3})
    vpcore.evaluate(other)
    text = vpcore.report(grid, other, output="table.md").read_text(encoding="utf-8")
    assert text.count("| --- |") >= 2 and text.count("**") == 8
    assert "different protocols" in text and "horizon: 2 in" in text


def test_beside_a_run_without_test_scores_all_show_validation(grid):
    untested = shutil.copytree(
        grid / "lr=1e-06,seed=0", "untested", ignore=shutil.ignore_patterns("test*")
    )
    text = vpcore.report(grid / "lr=0.02,seed=0", untested, output="table.md").read_text(
        encoding="utf-8"
    )
    assert "validation clips" in text and "no test scores for untested" in text


def test_a_table_needs_scores(cli):
    run = vpcore.build(TINY["convlstm"])
    assert "vpcore eval" in cli("report", run.path, "-o", "table.md", code=2).output

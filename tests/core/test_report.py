import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vpcore
from helpers import TINY, drifting, own_data

EVIL = "<script>window.hit=1<"


@pytest.fixture
def browse():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        problems = []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on(
            "request",
            lambda r: (
                r.url.startswith("data:") or r.is_navigation_request() or problems.append(r.url)
            ),
        )

        def browse(path):
            page.goto(Path(path).resolve().as_uri())
            return page

        yield browse
        assert not problems


def test_the_player_moves_and_the_page_needs_nothing_else(trained, browse):
    page = browse(trained.path / "report.html")
    player = page.locator(".player").first
    captions = player.locator(".strip").first.locator("figcaption").all_inner_texts()
    assert captions == [
        "truth",
        "a random sample",
        "best of 8",
        "worst of 8",
        "posterior (saw the future)",
    ]
    before = player.locator(".frame").first.screenshot()
    player.locator("input").fill("0")
    assert player.locator("output").inner_text() == "context, t-4"
    assert player.locator(".frame").first.screenshot() != before
    player.locator("input").press("End")
    assert player.locator("h4").all_inner_texts() == [
        "frames t+2",
        "position_mid t+4",
        "position_high t+8",
    ]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_names_stay_text_and_differing_protocols_are_noted(trained, browse):
    Path("data").mkdir()
    for index, clip in enumerate(drifting()):
        np.save(f"data/{EVIL}{index}.npy", clip)
    keys = {"data.use": "arrays", "data.path": "data", "data.layout": "THWC"}
    run = vpcore.train(TINY["video-small"], "$\\x$ <b>", overrides=keys)
    page = browse(vpcore.report(run, trained))
    text = page.locator("body").inner_text()
    assert (
        EVIL in text
        and "$\\x$ <b>" in text
        and "different protocols" in text
        and "dataset: arrays in" in text
    )
    assert page.evaluate("window.hit") is None


@pytest.mark.parametrize("family", ["mspred-vgg", "st-sttr"])
def test_every_kind_of_head_is_drawn(family):
    run = vpcore.train(TINY[family], overrides=own_data(family))
    heads = [node["name"] for node in run.summary["nodes"] if node["target"]]
    assert all(f"<h4>{head} " in (run.path / "report.html").read_text() for head in heads)
    assert Image.open(run.path / "forecast.gif").n_frames > 3


def test_a_run_without_data_or_weights_still_gets_a_page():
    page = vpcore.report(vpcore.build(TINY["mspred"])).read_text()
    assert "has no weights yet" in page and "no scores yet" in page

"""The page, as a reader meets it in Chromium."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vpcore
from helpers import TINY, drifting, own_data
from vpcore.reporting import players
from vpcore.reporting.diagram import lay_out
from vpcore.reporting.plots import Line, plot

EVIL = "<script>window.hit=1<"
LONG = "a_run_with_a_very_long_name_that_has_no_place_to_break_" * 2


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def browse(browser):
    """Opens a file. The page may log no error, and ask for nothing else."""
    pages, problems = [], []

    def note_request(request):
        if not request.url.startswith("data:") and not request.is_navigation_request():
            problems.append(request.url)

    def browse(path, width=1280, height=800, **options):
        options = {"reduced_motion": "reduce", **options}
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", note_request)
        page.goto(Path(path).resolve().as_uri())
        pages.append(page)
        return page

    yield browse
    for page in pages:
        page.close()
    assert not problems


@pytest.fixture(scope="module")
def reports(trained, tmp_path_factory):
    """Pages of one run with five test samples, and of three runs on the same clips."""
    folder = tmp_path_factory.mktemp("reports")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shutil.copytree(trained.path, "base")
        for name, rate in ((LONG, 0.02), ("slow", 1e-5)):
            vpcore.train(TINY["mspred"], name, overrides={"train.lr": rate})
        for name in ("base", LONG, "slow"):
            vpcore.evaluate(name, overrides={"eval.samples": 5})
        vpcore.report("base", output="one.html")
        vpcore.report("base", LONG, "slow", output="three.html")
    return folder


def stored(run):
    (path,) = run.glob("scores/test*.json")
    return json.loads(path.read_text())


def pixels(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"))[4:-4, 4:-4]


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 844)])
def test_the_first_screen_has_the_answer_and_the_moving_forecast(reports, browse, width, height):
    page = browse(reports / "one.html", width, height, reduced_motion="no-preference")
    comparison = stored(reports / "base")["comparisons"]["frames"]["mse"]
    verb = {"better": "beats", "tie": "is level with", "worse": "loses to"}[comparison["verdict"]]
    headline = page.locator("h1").inner_text()
    assert verb in headline and comparison["baseline"].replace("_", "-") in headline
    assert "lower is better" in page.locator(".lead").inner_text()
    box = page.locator(".tile").nth(1).bounding_box()
    assert box["y"] + box["height"] < height
    page.locator(".controls output").first.filter(has_text="now").wait_for()


def test_bold_marks_the_winner_of_a_row_and_each_column_is_explained(reports, browse):
    page, result = browse(reports / "one.html"), stored(reports / "base")
    entries = [x["frames"]["mse"] for x in (result["scores"], *result["baselines"].values())]
    lowest = min(entry[key] for entry in entries for key in ("mean", "ensemble_mean"))
    row = page.locator("table.detail tbody tr").first
    assert float(row.locator("strong").inner_text()) == pytest.approx(lowest, rel=1e-3)
    titles = page.locator("table.detail").first.locator("th[scope=col]").all_inner_texts()
    assert titles[:3] == ["one sample", "mean of 5", "best of 5"]
    assert page.locator("dl.columns").first.locator("dt").all_inner_texts() == titles
    page.get_by_label("Show all").check()
    assert page.locator(".strip").first.locator(".caption").all_inner_texts() == [
        *("truth", "sample 1", "sample 2", "mean of 5", "sample 3"),
        *("best of 5 by mse", "worst of 5 by mse", "posterior (saw the future)"),
    ]


def test_a_slow_head_shows_no_forecast_before_its_first_step(reports, browse):
    page = browse(reports / "one.html")
    player = page.locator(".player").first
    player.locator("input").fill("5")  # one frame after a context of five
    fast, slow = (player.locator(".strip").nth(i).locator(".tile").nth(1) for i in (0, 2))
    assert fast.locator("img").is_visible() and not slow.locator("img").is_visible()
    assert "starts at +4 frames" in slow.inner_text()
    player.locator("input").press("End")
    assert slow.locator("img").is_visible() and "at +2 frames" in fast.inner_text()


def test_scrubbing_pauses_and_the_pictures_follow_the_slider_after_back(reports, browse):
    page = browse(reports / "one.html", reduced_motion="no-preference")
    slider, frame = page.locator(".controls input").first, page.locator(".frame").first
    assert page.locator(".play").first.inner_text() == "Pause"
    slider.fill("1")
    assert page.locator(".play").first.inner_text() == "Play"
    early = pixels(frame)
    slider.fill("6")
    assert (pixels(frame) != early).any()
    page.emulate_media(reduced_motion="reduce")
    page.goto((reports / "three.html").as_uri())
    page.go_back()
    restored, shown = slider.input_value(), pixels(frame)
    slider.fill("0")
    slider.fill(restored)
    assert (pixels(frame) == shown).all()


def test_compared_runs_share_a_player_and_keep_their_colours(reports, browse):
    page = browse(reports / "three.html")
    assert page.locator(".player").count() == 3
    tiles = page.locator(".strip").first.locator(".tile:visible")
    assert tiles.locator(".bold").all_inner_texts() == ["base", LONG, "slow"]
    assert len({tile.bounding_box()["y"] for tile in tiles.all()}) == 1
    colour = "x => getComputedStyle(x).getPropertyValue('--colour')"
    colours = set()
    for name in ("base", LONG, "slow"):
        text = re.compile(f"^{name}")
        marks = page.locator(".legend li, .tile .bold, .comparison th", has_text=text).locator(
            "svg, i"
        )
        (own,) = set(marks.evaluate_all(f"marks => marks.map({colour})"))
        colours.add(own)
    assert len(colours) == 3
    table = page.locator("table.comparison").first
    assert table.locator("strong").count() == table.locator("thead th:not(.key)").count()


@pytest.mark.parametrize("name", ["one.html", "three.html"])
def test_nothing_is_cut_off_on_a_phone(reports, browse, name):
    page = browse(reports / name, 390, 844)
    page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    edges = page.locator("td.score").evaluate_all(
        "x => x.map(y => y.getBoundingClientRect().right)"
    )
    assert 300 < max(edges) <= 390


def test_the_dark_theme_is_dark_and_its_charts_can_be_read(reports, browse):
    page = browse(reports / "one.html", color_scheme="dark")
    for part in ("h1", "table", ".chart", ".diagram"):
        brightness = pixels(page.locator(part).first).mean(2)
        assert np.median(brightness) < 70 and brightness.max() > 140


def test_a_chart_gives_each_step_s_value(reports, browse):
    chart = browse(reports / "one.html").locator(".chart").first
    first, last = stored(reports / "base")["scores"]["frames"]["mse"]["per_step"]
    value = chart.locator(".legend output").first
    assert float(value.inner_text()) == pytest.approx(last, rel=1e-3)
    chart.locator("svg").first.hover(position={"x": 50, "y": 80})
    assert float(value.inner_text()) == pytest.approx(first, rel=1e-3) != last


@pytest.mark.parametrize("y", [(0.9, 25), (1e-9, 1e9), (3, 4), (0, 1), (-2, 7), (5, 5), (0, 0)])
def test_an_axis_has_three_labels_or_more_and_says_if_it_is_logarithmic(y):
    chart = plot("loss", [Line("run", [1, 2, 3], [*y, None], 0)], "step", units="K")
    places, values = np.array([(at, float(x.replace(",", ""))) for at, x in chart.y_ticks]).T
    scale = np.log if chart.y_label == "K, log scale" else np.array
    assert len(places) >= 3
    read_off = np.interp(scale(y), scale(values), places)
    assert [point[1] for point in chart.curves[0].points] == pytest.approx(read_off, abs=0.2)


def test_names_stay_text_and_runs_on_other_clips_are_not_compared(trained, browse):
    Path("data").mkdir()
    for index, clip in enumerate(drifting()):
        np.save(f"data/{EVIL}{index}.npy", clip)
    keys = {"data.use": "arrays", "data.path": "data", "data.layout": "THWC"}
    run = vpcore.train(TINY["video-small"], "$\\x$ <b>\x1b'", overrides=keys)
    page = browse(vpcore.report(run, trained))
    text = page.locator("body").inner_text()
    assert EVIL in text and "$\\x$ <b>\\x1b'" in text
    assert "different protocols" in text and "data set: arrays in" in text
    assert page.locator("table.comparison").count() == 2
    assert page.evaluate("window.hit") is None


@pytest.mark.parametrize("family", ["mspred-vgg", "st-sttr"])
def test_every_kind_of_head_is_drawn(family, browse):
    run = vpcore.train(TINY[family], overrides=own_data(family))
    strips = browse(run.path / "report.html").locator(".player").first.locator(".strip")
    heads = [node["name"] for node in run.summary["nodes"] if node.get("target")]
    assert sorted(strips.locator("h3").all_inner_texts()) == sorted(heads)
    assert all(pixels(strip.locator(".frame").first).std() > 5 for strip in strips.all())
    assert Image.open(run.path / "forecast.gif").n_frames > 3


def test_pictures_keep_to_the_page_s_budget(monkeypatch):
    np.save("noise.npy", drifting(6, 6, (96, 96)))
    keys = {"data.use": "arrays", "data.path": "noise.npy", "data.size": [96, 96]}
    run = vpcore.train(TINY["video-small"], overrides=keys)
    free = (run.path / "report.html").stat().st_size
    monkeypatch.setattr(players, "PAGE_BYTES", budget := free // 5)
    sheets = re.findall(r"webp;base64,([^\"]+)", vpcore.report(run).read_text(encoding="utf-8"))
    assert 0 < sum(map(len, sheets)) * 3 / 4 <= budget


def test_the_diagram_takes_losses_and_noise_without_inputs():
    node = {"use": "x", "from": [], "drives": None, "target": None, "shape": [4], "period": 1}
    nodes = [
        node | {"name": "z", "kind": "latent"},
        node | {"name": "net", "kind": "predictor", "from": ["video + z"]},
        node | {"name": "gap", "kind": "loss", "from": ["net", "true:video"]},
    ]
    layout = lay_out({"streams": {"video": "image 1x8x8"}, "nodes": nodes})
    y = {box.name: box.y for box in layout.boxes}
    assert y["video"] == y["z"] < y["net"] < y["gap"]
    assert sorted(style for _, style in layout.edges) == ["true", "wire", "wire", "wire"]


def test_a_run_without_data_or_weights_still_gets_a_page():
    page = vpcore.report(vpcore.build(TINY["mspred"])).read_text()
    assert "has no weights yet" in page and "no scores yet" in page


@pytest.mark.parametrize("name", ["mine.html", "mine.csv", "mine.mp4"])
def test_a_report_replaces_no_file_of_the_user_s(trained, cli, name):
    Path(name).write_text("mine")
    assert name in cli("report", trained.path, "-o", name, code=2).output
    assert Path(name).read_text() == "mine"


def test_a_field_s_page_has_each_variable_with_its_units_and_real_lead_times(browse):
    import xarray as xr

    noise = np.random.default_rng(0).random((2, 60, 8, 8))
    noise[:, :, 0] = np.nan  # the southernmost row
    dims = ("time", "lat", "lon")
    variables = {
        "rain": (dims, 20 * noise[0] ** 8, {"units": "mm h-1"}),
        "t2m": (dims, 270 + 20 * noise[1], {"units": "K"}),
    }
    coords = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(60) * np.timedelta64(10, "m"),
        "lat": ("lat", np.arange(40.0, 48), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(8.0), {"units": "degrees_east"}),
    }
    xr.Dataset(variables, coords).to_netcdf("field.nc")
    keys = {"data.context": 3, "data.horizon": 2, "eval.metrics": ["mae"], "eval.samples": 2}
    vpcore.init("field.nc", overrides=keys | {"train.steps": 1, "train.batch_size": 2})
    page = browse(vpcore.train("spec.toml").path / "report.html")
    player = page.locator(".player").first
    assert player.locator("h3").all_inner_texts() == ["rain", "t2m"]
    assert player.locator(".units").all_inner_texts() == ["mm h-1", "K"]
    assert player.locator("output").inner_text() == "+20 min"
    assert "mae of t2m\nK · lower is better" in page.locator("table").first.inner_text()
    for frame in player.locator(".strip").last.locator(".frame:visible").all():
        colourfulness = np.ptp(pixels(frame), axis=2)
        assert colourfulness[-8:].max() < 10 < colourfulness[:8].mean()

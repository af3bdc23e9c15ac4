"""NetCDF and Zarr in, and NetCDF out."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from fields_helpers import TINY, WINDOW, frames_of, opened, reference_run, weather
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import vpcore
from vpcore import UserError
from vpcore.testing import check_dataset
from vpcore_fields import blocks, cf
from vpcore_fields.grids import Grids

pytestmark = pytest.mark.filterwarnings("ignore:.*(Zarr format 3|numpy.ndarray size changed)")


def save(data, path, **how):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (data.to_zarr if path.endswith(".zarr") else data.to_netcdf)(path, **how)
    return path


def as_frames(data):
    return np.stack([data.t2m, data.u], 1)


def names(dataset):
    return [variable.name for variable in dataset.streams["video"].variables]


def each_time(data):
    for index in range(data.sizes["time"]):
        save(data.isel(time=index), f"data/Straße {(7 * index) % 40}.NC")
    Path("data/notes.txt").write_text("stray")
    return "data"


def each_variable_and_day(data):
    for name in data:
        save(data[[name]].isel(time=slice(25)), f"data/{name}/first.nc")
        save(data[[name]].isel(time=slice(24, None)), f"data/{name}/second.zarr")
    return "data"


def oddly_named(data):
    data = data.rename(time="a", lat="b", lon="c").transpose("c", "a", "b")
    return save(data.isel(a=slice(None, None, -1)), "odd.cdf")


PIXELS = {"chunksizes": (40, 2, 3), "zlib": True}
WAYS = {
    "classic": lambda data: save(data, "a.nc", format="NETCDF3_CLASSIC"),
    "by pixel": lambda data: save(data, "a.nc", encoding={"t2m": PIXELS, "u": PIXELS}),
    "zarr 2": lambda data: save(data, "a.zarr", zarr_format=2),
    "zarr 3": lambda data: save(data, "a.zarr", encoding={"t2m": {"chunks": (7, 4, 4)}}),
    "group": lambda data: save(data, "a.nc", group="Grid"),
    "each time": each_time,
    "each variable and day": each_variable_and_day,
    "odd names and order": oddly_named,
    "westward": lambda data: save(data.isel(lon=slice(None, None, -1)), "a.nc"),
    "from memory": lambda data: Grids.save_data(data, Path()),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_storing_a_series_reads_and_forecasts_the_same(way, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 1000)
    data = weather()
    path = Path(WAYS[way](data))
    assert Grids.recognises(path)
    dataset = opened(Grids, path, variables=["t2m", "u"])
    signal = dataset.streams["video"]
    np.testing.assert_array_equal(frames_of(dataset), as_frames(data)[None])
    assert (signal.fps, signal.origin, signal.latitudes) == (1 / 3600, "lower", tuple(data.lat))
    assert [v.units for v in signal.variables] == ["K", "m s-1"]
    clip = Grids.read_context(path, dataset.streams, dataset.options, 3, 2)
    np.testing.assert_array_equal(clip.streams["video"], as_frames(data)[-3:])


def test_a_changed_chunk_is_read_again():
    opened(Grids, save(weather(), "a.zarr"))
    zarr.open_group("a.zarr")["u"][7] = 1.5
    assert (frames_of(opened(Grids, "a.zarr"))[0, 7, 1] == 1.5).all()


def test_the_contract_of_data_sets_holds():
    check_dataset(Grids, {"path": save(weather(), "a.nc"), "context": 3, "horizon": 3})


def test_packing_fill_values_and_the_valid_range_are_applied():
    data = weather()[["t2m"]]
    data.t2m[3, 1, 2], data.t2m[4, 0, 0] = np.nan, 400
    data.t2m.attrs["valid_range"] = np.array([-5000, 5000], np.int16)
    packed = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    dataset = opened(Grids, save(data, "a.nc", encoding={"t2m": packed}))
    np.testing.assert_allclose(
        frames_of(dataset)[0, :, 0], data.t2m.where(data.t2m < 400), atol=0.006
    )
    assert dataset.streams["video"].missing


@settings(max_examples=12)
@given(st.sets(st.integers(0, 79), max_size=4), st.sets(st.integers(0, 79), max_size=2))
def test_no_window_crosses_a_time_that_any_variable_lacks(lacking, also):
    data = weather(80, size=(2, 2))
    data["t2m"] = data.t2m * 0 + np.arange(80)[:, None, None] + data.u / 100
    save(data.t2m.isel(time=sorted({*range(80)} - lacking)), "data/t.nc")
    save(data.u.isel(time=sorted({*range(80)} - also)), "data/u.nc")
    dataset = opened(Grids, "data", ranges={"t2m": [0, 80]})
    for split in ("train", "val", "test"):
        batch = dataset.batch(split, range(dataset.size(split, WINDOW)), WINDOW).streams["video"]
        hours = batch[:, :, 0, 0, 0].round().long()
        assert (hours.diff() == 1).all() and not set(hours.flatten().tolist()) & (lacking | also)
        np.testing.assert_array_equal(batch[:, :, 1], data.u.values[hours])


def test_events_keep_their_own_steps_sizes_and_directions():
    events = [weather(12, seed=0), weather(12, "m", "2020-04", seed=1)]
    events += [weather(12, start="2021", size=(4, 5), seed=2), weather(12, start="2022", seed=3)]
    for index, event in enumerate(events):
        save(event.isel(lat=slice(None, None, -1 if index == 2 else 1)), f"data/{index}.nc")
    dataset = opened(Grids, "data", crop=[3, 3])
    found = {r.name: r.streams["video"] for r in dataset.all}
    np.testing.assert_array_equal(found["1.nc"][0, :], as_frames(events[1]))
    np.testing.assert_array_equal(found["2.nc"][0, :][..., :4, :5], as_frames(events[2]))
    assert np.isnan(found["2.nc"][0, :][..., 4:, :]).all() and dataset.streams["video"].missing
    assert [r.name for r in dataset.recordings["test"]] == ["3.nc"]
    assert any("1 min in 1.nc" in line for line in dataset.survey().found)


def test_a_crop_of_a_reversed_grid_is_that_part_of_the_whole():
    stack = opened(Grids, WAYS["westward"](weather())).all[0].streams["video"]
    np.testing.assert_array_equal(
        stack[0, 2:5, :, 1:3, 2:7], as_frames(weather())[2:5, :, 1:3, 2:7]
    )


def test_simulations_with_the_same_times_are_separate_sequences():
    runs = [weather(8 + index, seed=index).drop_vars(["lat", "lon"]) for index in range(3)]
    for index, run in enumerate(runs):
        run = run.assign_coords(time=0.1 * np.arange(run.sizes["time"]))
        for time in range(run.sizes["time"]):
            save(run.isel(time=[time]), f"data/run{index}_{time}.nc")
    for recording, run in zip(opened(Grids, "data").all, runs, strict=True):
        np.testing.assert_array_equal(recording.streams["video"][0, :], as_frames(run))
    members = xr.concat([weather(12, seed=seed) for seed in range(4)], "member")
    assert frames_of(opened(Grids, save(members, "members.nc"))).shape == (4, 12, 2, 6, 8)


def test_a_variable_that_few_files_have_does_not_cost_the_others_their_times():
    for day in range(3):
        data = weather(24, start=f"2020-03-0{day + 1}", seed=day)
        save(data[["t2m"]] if day else data, f"data/{day}.nc")
    dataset = opened(Grids, "data")
    assert frames_of(dataset).shape[:3] == (1, 72, 1) and "not used: u" in dataset.survey().found


def test_rain_keeps_its_floor_through_rounding_and_negative_rain_is_missing():
    rain = (weather().u.clip(min=0) ** 2).rename("rain").drop_attrs(deep=False)
    (variable,) = opened(Grids, save(rain - 1e-6, "a.nc")).streams["video"].variables
    assert variable.floor == 0 and variable.knee and variable.range[0] == 0
    rain[:, 0] = -3
    dataset = opened(Grids, save(rain, "b.nc"))
    np.testing.assert_array_equal(frames_of(dataset)[0, :, 0], rain.where(rain >= 0))
    assert dataset.survey().keys["missing"] == -3


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("mm/hr", "mm h**-1", True),
        ("kg m-2 s-1", "kg/m^2/s", True),
        ("kg m-2 s-1", "kg/(m2 s)", True),
        ("kg.m-2", "kg m**-2", True),
        ("1/s", "s-1", True),
        ("0.010 mm", "1e-2 mm", True),
        ("mm/5min", "mm (5 min)-1", True),
        ("mm/h", "mm", False),
        ("Pa", "hPa", False),
        ("0.01 mm", "mm", False),
        ("mm/5min", "mm/10min", False),
        ("10^-3 m", "m", False),
    ],
)
def test_units_are_compared_by_their_factors(first, second, same):
    assert cf.same_units(first, second) == same


def test_files_in_other_units_are_refused_and_other_spellings_are_not():
    save(weather(), "data/a.nc")
    model = vpcore.load(reference_run("data"))
    later = weather(start="2021", seed=1)
    later.u.attrs["units"] = "knots"
    with pytest.raises(UserError, match=r"'m s-1' in a\.nc, and in 'knots' in b\.nc"):
        opened(Grids, Path(save(later, "data/b.nc")).parent)
    with pytest.raises(UserError, match="'knots', and the model was trained on 'm s-1'"):
        model.predict(later)


def test_files_that_cannot_be_read_get_a_remedy(cli):
    Path("a.grib2").write_bytes(b"GRIB" + bytes(100))
    Path("KTLX20130520").write_bytes(b"AR2V0006" + bytes(100))
    for name in ("a.grib2", "KTLX20130520"):
        assert "Convert it to NetCDF" in cli("init", name, code=2).stderr
    for kind in ("NETCDF3_CLASSIC", "NETCDF4"):
        whole = Path(save(weather(), "whole.nc", format=kind)).read_bytes()
        Path("cut.nc").write_bytes(whole[:-2000])
        assert "cut.nc" in cli("init", "cut.nc", code=2).stderr
    save(weather().isel(time=0, drop=True), "still.nc")
    assert "no variable with time and a grid" in cli("init", "still.nc", code=2).stderr


def test_init_writes_the_cycle_that_training_covers_and_the_static_maps():
    data = weather(300)
    data["height"] = data.u.isel(time=0, drop=True)
    vpcore.init(save(data, "a.nc"))
    keys = tomllib.loads(Path("spec.toml").read_text())["data"]
    assert keys["variables"] == ["t2m", "u"] and keys["static"] == ["height"]
    assert (keys["period"], keys["context"], keys["cycles"]) == (24, 24, ["day"])
    vpcore.init(save(weather(16, "h").assign_coords(time=data.time[:64:4]), "b.nc"), "short.toml")
    short = tomllib.loads(Path("short.toml").read_text())["data"]
    assert "period" not in short and "cycles" not in short


def test_the_calendar_and_the_phases_tell_each_frames_hour():
    data = weather(200, start="2020-03-01T05")
    dataset = opened(Grids, save(data, "a.nc"), cycles=["day"])
    batch = dataset.batch("train", [0, 30], WINDOW)
    assert list(batch.phases) == [5, 11]
    angles = 2 * np.pi * np.arange(11, 17) / 24
    expected = np.stack([np.sin(angles), np.cos(angles)], 1)
    np.testing.assert_allclose(batch.streams["calendar"][1], expected, atol=1e-5)
    clip = Grids.read_context(data.isel(time=slice(33)), dataset.streams, dataset.options, 3, 3)
    np.testing.assert_allclose(clip.streams["calendar"], expected, atol=1e-5)


def test_the_phase_of_a_day_keeps_to_the_year_over_leap_days():
    dataset = opened(Grids, save(weather(40 * 365, "D", "1980", size=(1, 2)), "a.nc"))
    recording, july = dataset.all[0], np.datetime64("2018-07-01") - np.datetime64("1980-01-01")
    assert dataset.streams["video"].cycle == 365
    assert recording.phase(july.astype(int), 365) == pytest.approx(181, abs=1)


def test_inputs_come_from_variables_and_reach_past_the_last_frame():
    data = weather()
    data["valve"] = "time", np.arange(40.0)
    data["height"] = data.u.isel(time=0, drop=True)
    keys = {"actions": ["valve"], "known": ["u"], "static": ["height"]}
    dataset = opened(Grids, save(data, "a.nc"), **keys)
    assert names(dataset) == ["t2m"]
    streams = dataset.batch("train", [4], WINDOW).streams
    assert streams["valve"].flatten().tolist() == [4, 5, 6, 7, 8, 9]
    np.testing.assert_array_equal(streams["u"][0, :, 0], data.u[4:10])
    np.testing.assert_array_equal(streams["height"][0, 0, 0], data.height)
    data.t2m[30:] = np.nan
    clip = Grids.read_context(data, dataset.streams, dataset.options, 3, 4)
    assert clip.skipped == 27 and clip.streams["valve"].ravel().tolist() == [*range(27, 34)]
    np.testing.assert_array_equal(clip.streams["video"][:, 0], data.t2m[27:30])
    np.testing.assert_array_equal(clip.streams["u"][:, 0], data.u[27:34])


def test_inputs_given_beside_a_clip_are_found_by_time_and_turned_with_it():
    data = weather()
    dataset = opened(Grids, save(data, "a.nc"), known=["u"])
    now = data.isel(lat=slice(None, None, -1))
    streams, options = dataset.streams, dataset.options
    clip = Grids.read_context(now[["t2m"]].isel(time=slice(10, 30)), streams, options, 3, 4)
    for source in (save(data[["u"]], "u.nc"), now.u, now.u.values[10:]):
        rows = Grids.read_input(source, "u", streams["u"], options, clip, 7)
        np.testing.assert_array_equal(rows[:, 0], data.u[27:34])
    with pytest.raises(UserError, match="no value for 2020-03-02 03:00"):
        Grids.read_input(data.u[28:], "u", streams["u"], options, clip, 7)


def test_init_passes_over_a_stray_picture_and_says_so():
    save(weather(), "data/a.nc")
    Image.new("L", (4, 4)).save("data/quicklook1.png")
    assert "Passed over: quicklook1.png." in vpcore.init("data")


def test_a_forecast_file_continues_its_source(cli):
    data = weather().assign(crs=((), 0, {"grid_mapping_name": "latitude_longitude"}))
    data.t2m.attrs |= {"grid_mapping": "crs", "standard_name": "air_temperature"}
    data.t2m[:, 0, 0] = data.t2m[-1, 1, 1] = np.nan
    run = reference_run(save(data, "a.nc"), stride=2)
    now = data.isel(lat=slice(None, None, -1), lon=slice(5))
    cli("predict", run.path, save(now, "now.nc"), "-o", "out.nc", "--samples", 2)
    found = xr.load_dataset("out.nc")
    assert found.t2m.dims == ("realization", "time", "lat", "lon")
    assert found.t2m.attrs == data.t2m.attrs and found.crs.attrs == data.crs.attrs
    xr.testing.assert_identical(found.lat.variable, now.lat.variable)
    hours = np.array([2, 4, 6], "timedelta64[h]")
    assert found.forecast_reference_time == data.time[-1]
    np.testing.assert_array_equal(found.forecast_period, hours)
    np.testing.assert_array_equal(found.time, data.time.values[-1] + hours)
    np.testing.assert_allclose(found.u[1, 2], now.u[-1], atol=1e-5)
    assert np.argwhere(found.t2m.isnull().values.any((0, 1))).tolist() == [[5, 0]]
    xr.testing.assert_equal(vpcore.load(run).predict(now, samples=2).to_xarray(), found)


def test_levels_are_channels_and_come_back_as_levels():
    data = xr.concat([weather(seed=0), weather(seed=1)], xr.DataArray([850, 500], dims="level"))
    data = data.assign(u=weather().u)
    run = reference_run(save(data, "a.nc"))
    assert [v.name for v in run.streams["video"].variables] == ["t2m_850", "t2m_500", "u"]
    now = data[["u", "t2m"]].sel(level=[500, 850])
    found = vpcore.load(run).predict(now).to_xarray()
    assert found.t2m.dims == ("realization", "time", "level", "lat", "lon")
    np.testing.assert_allclose(found.t2m[0, 0].sel(level=850), weather().t2m[-1], atol=1e-4)
    for level, seed in ((850, 0), (500, 1)):
        dataset = opened(Grids, "a.nc", variables=[f"t2m_{level}"])
        np.testing.assert_array_equal(frames_of(dataset)[0, :, 0], weather(seed=seed).t2m)
    one = vpcore.load(reference_run("a.nc", variables=["t2m_500"])).predict(now).to_xarray()
    np.testing.assert_allclose(one.t2m_500[0, 0], weather(seed=1).t2m[-1], atol=1e-4)


@pytest.mark.parametrize(
    ("frequency", "calendar"),
    [("MS", "standard"), ("ME", "standard"), ("YS", "standard"), ("30D", "standard"),
     ("MS", "noleap"), ("5D", "360_day"), ("6h", "noleap")],
)  # fmt: skip
def test_valid_times_follow_the_calendar(frequency, calendar):
    times = xr.date_range("1999-01-01", periods=43, freq=frequency, calendar=calendar)
    run = reference_run(save(weather().assign_coords(time=times[:40]), "a.nc"))
    vpcore.load(run).predict("a.nc").save("out.nc")
    assert list(xr.load_dataset("out.nc").indexes["time"]) == list(times[40:])


def test_days_in_float32_are_the_hours_that_they_stand_for():
    days = ("time", np.float32(18000 + np.arange(40) / 24), {"units": "days since 1970-01-01"})
    dataset = opened(Grids, save(weather().assign_coords(time=days), "a.nc"))
    np.testing.assert_array_equal(dataset.all[0].stamps, 3600 * (18000 * 24 + np.arange(40)))


def test_a_curved_grid_keeps_its_positions():
    data = weather().rename(time="Time", lat="row", lon="column")
    data = data.assign_coords(XLAT=(0 * data.u + data.row).assign_attrs(units="degree_north"))
    run = reference_run(save(data.drop_vars(["row", "column"]), "wrfout"))
    found = vpcore.load(run).predict("wrfout").to_xarray()
    np.testing.assert_array_equal(found.coords["XLAT"], data.XLAT[-1])


def test_months_since_a_date_are_months():
    months = ("time", np.arange(40) + 0.5, {"units": "months since 2000-01-01"})
    run = reference_run(save(weather().assign_coords(time=months), "a.nc"))
    times = vpcore.load(run).predict("a.nc").to_xarray().time.values
    expected = ["2003-05-16T12", "2003-06-16T00", "2003-07-16T12"]
    np.testing.assert_array_equal(times, np.array(expected, "datetime64[h]"))


def test_a_gap_in_the_context_is_refused_and_a_finer_step_is_thinned():
    model = vpcore.load(reference_run(save(weather(), "a.nc")))
    with pytest.raises(UserError, match="gap from 2020-03-02 13:00 to 2020-03-02 15:00"):
        model.predict(weather().drop_isel(time=38))
    fine = weather(200, "m")
    forecast = model.predict(fine)
    np.testing.assert_array_equal(forecast.clip.streams["video"], as_frames(fine)[79::60])
    assert forecast.to_xarray().forecast_period[0] == np.timedelta64(1, "h")


def test_a_resized_grid_has_the_mean_coordinates():
    run = reference_run(save(weather(), "a.nc"), size=[3, 4])
    found = vpcore.load(run).predict("a.nc").to_xarray()
    expected = weather().coarsen(lat=2, lon=2).mean()
    np.testing.assert_allclose(found.u[0, 0], expected.u[-1], atol=1e-5)
    np.testing.assert_allclose([*found.lat, *found.lon], [*expected.lat, *expected.lon])


def test_the_mean_quantiles_and_chances_are_those_of_the_members():
    data = weather()
    data.u[:, 0, 0] = np.nan
    forecast = vpcore.load(reference_run(save(data, "a.nc"))).predict(data, samples=9)
    forecast["frames"][:] = np.random.default_rng(0).integers(0, 4, forecast["frames"].shape)
    forecast.save("out.nc", mean=True, quantiles=[0.1, 0.5], thresholds=[1, 2.5], variable="u")
    found = xr.load_dataset("out.nc")
    np.testing.assert_allclose(found.u_mean, found.u.mean("realization"), rtol=1e-6)
    expected = found.u.quantile([0.1, 0.5], "realization", skipna=False)
    np.testing.assert_allclose(found.u_quantile, expected, rtol=1e-6)
    chances = (found.u >= 1).where(found.u.notnull()).mean("realization")
    np.testing.assert_allclose(found.u_probability.sel(threshold=1), chances, rtol=1e-6)
    assert "t2m_probability" not in found
    assert list(forecast.to_xarray(members=False, mean=True)) == ["t2m_mean", "u_mean"]


def test_forecasts_of_pictures_and_of_plain_arrays_are_netcdf_too(trained):
    vpcore.load(trained).predict(np.zeros((20, *trained.streams["video"].size, 3), "u1")).save(
        "a.nc"
    )
    assert xr.load_dataset("a.nc").frames.dims == ("realization", "time", "y", "x", "channel")
    np.save("a.npy", as_frames(weather()))
    run = reference_run("a.npy", layout="TCHW", names=["t", "u"], units=["K", "m/s"], fps=0.5)
    found = vpcore.load(run).predict("a.npy").to_xarray()
    assert found.t.units == "K" and found.forecast_period.values.tolist() == [2, 4, 6]


def test_an_xarray_object_trains():
    run = vpcore.train({}, data=weather(), overrides=TINY)
    assert vpcore.load(run).predict(weather()).to_xarray().t2m.shape[2:] == (6, 8)


def test_forecast_files_are_scored_against_the_truth_at_their_valid_times():
    data = weather(60)
    model = vpcore.load(reference_run(save(data, "a.nc"), stride=2))
    starts = range(30, 48, 3)
    for start in starts:
        model.predict(data.isel(time=slice(start + 1))).save(f"forecasts/{start}.nc", mean=True)
    truth = save(data[["u", "t2m"]].isel(lat=slice(None, None, -1)), "truth.zarr")
    result = vpcore.score("forecasts", truth, metrics=["mae"], context=truth)
    weights = np.cos(np.radians(data.lat))

    def error(lag):
        errors = [
            abs(data.u[start + lead] - data.u[start + lag(lead)]).weighted(weights).mean()
            for start in starts
            for lead in (2, 4, 6)
        ]
        return pytest.approx(np.mean(errors), rel=1e-4)

    assert result["scores"]["frames"]["mae"]["variables"]["u"]["mean"] == error(lambda lead: 0)
    periodic = result["baselines"]["periodic"]["frames"]["mae"]
    assert periodic["variables"]["u"]["mean"] == error(lambda lead: lead - 24)
    with pytest.raises(UserError, match="does not have every time from 2020-03-02 08:00"):
        vpcore.score("forecasts", data.isel(time=slice(34)))
    with pytest.raises(UserError, match="other coordinates"):
        vpcore.score("forecasts", data.assign_coords(lon=data.lon + 1))


REAL = {
    "fields/era5_t2m_uk.nc": ("t2m", "2019-04-01 00:00:00"),
    "fields/ostia_monthly.nc": ("surface_temperature", "2010-10-16 12:00:00"),
    "fields/A1B_north_america.nc": ("air_temperature", "2100-06-01 00:00:00"),
    "fields/storm-1996": ("Vstorm_v", "384.0"),
    "fields/bom-one-file-a-time": ("precipitation", "2020-10-31 09:00:00"),
    "radar/test": ("rain_rate", None),
}


@pytest.mark.parametrize("source", REAL)
def test_real_sources_are_continued(real_data, source):
    path, (name, time) = real_data / source, REAL[source]
    vpcore.load(reference_run(path)).predict(path).save("out.nc")
    found = xr.load_dataset("out.nc")
    assert time in (None, str(found.indexes["time"][0]))
    last = sorted(path.glob("*"))[-1] if path.is_dir() else path
    with xr.open_dataset(last) as data:
        expected = data[name.removeprefix("Vstorm_")].values
    expected = expected.reshape(-1, *expected.shape[-2:])[-1]
    known = np.isfinite(expected)
    np.testing.assert_allclose(
        found[name].values[0, 0][known], expected[known], rtol=1e-4, atol=1e-4
    )

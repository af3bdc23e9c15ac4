import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps

from vpcore.media.colours import ColourScale
from vpcore.media.lead_times import lead_time
from vpcore.media.pictures import MISSING_COLOURS, render
from vpcore.media.sheets import Grid, forecast_picture, sheet
from vpcore.signals import Signal, Variable

DAY = 86_400
RAIN = Variable.spanning("rr", 0, 300, knee=0.1, floor=0, units="mm h-1")
PRESSURE = Variable.spanning("p", 96_000, 104_000, units="Pa")


def field(*variables, **more):
    return Signal(kind="image", shape=(len(variables), 6, 8), variables=variables, **more)


@pytest.mark.parametrize(
    ("seconds", "steps", "text"),
    [
        (300, 3, "+15 min"),
        (150, 1, "+2.5 min"),
        (3600, -2, "-2 h"),
        (3600, 0, "now"),
        (DAY, 1, "+1 day"),
        (28 * DAY, 1, "+28 days"),
        (30 * DAY, 2, "+2 months"),
        (31 * DAY, 12, "+12 months"),
        (91 * DAY, 2, "+6 months"),
        (360 * DAY, 3, "+3 years"),
        (365 * DAY, 1, "+1 year"),
        (1 / 25, 5, "+0.2 s"),
        (1 / 500, 3, "+6 ms"),
    ],
)
def test_lead_times_are_in_a_unit_that_suits_the_rate(seconds, steps, text):
    assert lead_time(steps, 1 / seconds) == text


def test_a_stride_counts_in_lead_times():
    assert [lead_time(1, None), lead_time(2, None, stride=3)] == ["+1 frame", "+6 frames"]
    assert lead_time(2, 1 / 1200, stride=3) == "+2 h"


@pytest.mark.parametrize(
    ("variable", "colour_map", "ends"),
    [
        (RAIN, "rain", (0, 300)),
        (Variable.spanning("x", 0, 9, standard_name="precipitation_amount"), "rain", (0, 9)),
        (Variable.spanning("terrain", 0, 900), "viridis", (0, 900)),
        (Variable.spanning("t2m", 265, 291, units="K"), "RdYlBu_r", (265, 291)),
        (Variable.spanning("t", -5, 30, units="degC"), "RdYlBu_r", (-5, 30)),
        (Variable.spanning("sst_anomaly", -1, 3, units="K"), "RdBu_r", (-3, 3)),
        (Variable.spanning("u", -20, 60), "RdBu_r", (-60, 60)),
        (Variable.spanning("density", -0.01, 5), "viridis", (-0.01, 5)),
    ],
)
def test_the_colour_scale_suits_the_quantity(variable, colour_map, ends):
    scale = ColourScale.of(variable)
    assert (scale.colour_map, (scale.low, scale.high)) == (colour_map, ends)


@given(
    low=st.floats(-1e6, 1e6),
    exponent=st.integers(-5, 9),
    knee=st.sampled_from([None, 1e-4, 0.1]),
)
def test_each_tick_stands_where_its_value_s_colour_is(low, exponent, knee):
    scale = ColourScale.of(Variable.spanning("x", low, low + 10.0**exponent, knee))
    ticks = scale.ticks()
    assert ticks
    for position, label in ticks:
        assert scale.position(np.array(float(label))) == pytest.approx(position, abs=0.01)
    for (left, first), (right, second) in itertools.pairwise(ticks):
        assert (right - left) * 36 > (len(first) + len(second)) / 2


def test_every_variable_is_shown_on_its_own_scale_and_light_rain_is_visible():
    values = np.stack([np.zeros((6, 8)), np.full((6, 8), 100_000.0)])
    values[0, 0, 0] = 0.5
    pixels = np.asarray(render(values, field(RAIN, PRESSURE))).astype(int)
    assert pixels.shape == (6, 16, 3)
    assert (pixels[1:, :8] == 255).all() and pixels[0, 0].min() < 150
    assert np.abs(pixels[:, 8:] - 255 * np.array(colormaps["viridis"](0.5)[:3])).max() < 3


def test_north_is_up_and_missing_cells_are_marked():
    values = np.zeros((1, 6, 8))
    values[0, 0] = np.nan
    for origin, row in (("upper", 0), ("lower", 5)):
        pixels = np.asarray(render(values, field(RAIN, origin=origin, missing=True)))
        assert set(map(tuple, pixels[row])) == set(MISSING_COLOURS)
        assert (np.delete(pixels, row, 0) == 255).all()


def test_a_forecast_of_pictures_stays_bare_and_one_of_quantities_keeps_one_size():
    samples = np.random.default_rng(0).random((2, 3, 6, 8))
    bare = forecast_picture(samples, Signal(kind="image", shape=(3, 6, 8)), "frames", "+1 s")
    assert (np.asarray(bare) == np.hstack(samples.transpose(0, 2, 3, 1) * 255).round()).all()
    early, late = (
        forecast_picture(samples[:, :1], field(RAIN), "frames", title)
        for title in ("+5 min", "+120 min")
    )
    assert early.size == late.size and early != late


def test_a_sheet_takes_every_kind_of_stream_and_any_name():
    signals = [
        field(RAIN, PRESSURE, missing=True),
        Signal(kind="image", shape=(2, 6, 8)),
        Signal(kind="labels", shape=(6, 8), names=("background", "chair")),
        Signal(kind="heatmap", shape=(4, 6, 8)),
        Signal(kind="points", shape=(4, 2), canvas=(6, 8)),
        Signal(kind="pose", shape=(4, 3), range=(-1, 1)),
        Signal(shape=(5,), role="action"),
    ]
    name = "é\n\x1b\udcff" + "long" * 99
    grids = [
        Grid(name, np.ones((1, 2, *signal.shape)), signal, rows=[name], columns=[name, name])
        for signal in signals
    ]
    assert max(sheet(grids, name).size) < 3000

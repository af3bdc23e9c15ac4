"""The ensembles behind video-small and field-small, and their parts."""

import attrs
import numpy as np
import onnxruntime
import pytest
import torch
from scipy import ndimage

from helpers import assert_same_gradients, gradients
from vpcore.components import Batch, Site, Training
from vpcore.signals import Signal, Variable, features
from vpcore_ensemble.augment import AugmentFields
from vpcore_ensemble.field import AdvectionEnsemble
from vpcore_ensemble.foreground import separate
from vpcore_ensemble.motion import inverted, lucas_kanade, trajectories
from vpcore_ensemble.network import UNet
from vpcore_ensemble.noise import BandNoise
from vpcore_ensemble.resampling import blur, per_side, resize, splat, warp
from vpcore_ensemble.scores import FrameEnergy, MultiscaleCrps
from vpcore_ensemble.video import LayerEnsemble

RAIN = Variable.spanning("rain", 0, 50, knee=0.3, floor=0.0)
HEAT = Variable.spanning("heat", 260, 300)
PICTURE = Signal(kind="image", shape=(1, 48, 64))
FIELD = attrs.evolve(PICTURE, variables=(RAIN,), missing=True)
ACTION = Signal(shape=(2,), role="action")
CONTEXT, HORIZON = 4, 3
BOTH = [(AdvectionEnsemble, FIELD), (LayerEnsemble, PICTURE)]


def build(cls, signal, *conditions, context=CONTEXT):
    torch.manual_seed(0)
    site = Site(inputs=(signal,), conditions=conditions, context=context, horizon=HORIZON)
    return cls(cls.Options(widths=(8, 8)), site)


def forecast(node, context, *conditions, seed=0, scale=1.0):
    random = torch.Generator().manual_seed(seed)
    noise = {
        name: scale * torch.randn(len(context), *signal.shape, generator=random)
        for name, signal in node.noise_signals.items()
    }
    encoded = node.encode_context(context, *conditions)
    return node.forecast(encoded, HORIZON, *conditions, noise=noise)


def drifting_texture(across, down):
    still = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 96)), 4, mode="wrap")
    frames = [ndimage.shift(still, (down * t, across * t), mode="grid-wrap") for t in range(4)]
    return torch.tensor(np.stack(frames) / still.std()).float()[None, :, None]


def travelling_blob(frames, speed=3):
    rows, columns = torch.arange(48.0)[:, None], torch.arange(64.0)
    centres = 16 + speed * torch.arange(frames)[:, None, None]
    return 0.8 * (-((rows - 24) ** 2 + (columns - centres) ** 2) / 40).exp()[None, :, None]


def centre(frames):
    """The column of what is bright, for each step."""
    mass = (frames[0, :, 0] - 0.15).relu().sum(1)
    return ((mass * torch.arange(64)).sum(1) / mass.sum(1)).tolist()


def test_a_blur_agrees_with_scipy_away_from_the_edges():
    x = torch.randn(40, 50)
    wanted = torch.tensor(ndimage.gaussian_filter(x.numpy(), 2, truncate=6))
    torch.testing.assert_close(blur(x, 2)[12:-12, 12:-12], wanted[12:-12, 12:-12])


def test_enlarging_a_ramp_shows_no_grid():
    slopes = resize(torch.arange(16.0).expand(4, 16), (16, 64))[:, 12:-12].diff()
    assert (slopes / 0.25 - 1).abs().max() < 0.07


def test_a_splat_moves_mass_forward_and_loses_none():
    values, flow = torch.zeros(1, 1, 4, 6), torch.zeros(1, 2, 4, 6)
    values[0, 0, 1, 2], flow[0, 0], flow[0, 1] = 1, 1.25, 1
    assert splat(values, flow)[0, 0, 3, 4:6].tolist() == [0.75, 0.25]
    assert splat(torch.ones(1, 1, 4, 6), 9 * torch.randn(1, 2, 4, 6)).sum() == pytest.approx(24)


def test_flows_that_are_not_numbers_do_not_crash_the_backward_pass():
    x = torch.rand(1, 1, 8, 8, requires_grad=True)
    flow = torch.tensor([torch.nan, torch.inf]).reshape(1, 2, 1, 1).repeat(1, 1, 8, 8)
    (warp(x, flow.requires_grad_()[:, None]).sum() + splat(x, flow).sum()).backward()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("velocity", [(0.0, 0.0), (2.5, -1.0), (-6.0, 4.0)])
@pytest.mark.parametrize("outage", [False, True])
def test_lucas_kanade_finds_a_drift(velocity, outage):
    frames = drifting_texture(*velocity)
    valid = torch.ones_like(frames)
    valid[:, -1, :, :, :48] = not outage
    found = lucas_kanade(frames * valid, valid, ((8, 1), (32, 0.3)), (8, 8, 4, 4, 4))
    assert found[0, :, 6:-6, 6:-6].mean((1, 2)).tolist() == pytest.approx(velocity, abs=0.25)


def test_a_still_scene_has_no_motion_after_export_to_onnx():
    class Motion(torch.nn.Module):
        def forward(self, frames):
            return lucas_kanade(frames, torch.ones_like(frames), ((8, 1),), (4,))

    frames = torch.zeros(1, 2, 1, 16, 16)
    torch.onnx.export(Motion().eval(), (frames,), "motion.onnx", verbose=False)
    (found,) = onnxruntime.InferenceSession("motion.onnx").run(None, {"frames": frames.numpy()})
    assert (found == 0).all()


def test_trajectories_follow_a_turning_flow():
    rows, columns = torch.meshgrid(*[torch.arange(32.0) - 15.5] * 2, indexing="ij")
    velocity = per_side(0.02 * torch.stack([-rows, columns])[None], (32, 32))
    came = torch.complex(*(32 * trajectories(velocity, 25)[0, -1, :, 16, 24]))
    place = torch.complex(columns[16, 24], rows[16, 24])
    assert (place - came - place * torch.tensor(-0.5j).exp()).abs() < 0.1


def test_a_flow_away_from_an_edge_is_inverted_to_the_same_where_nothing_arrives():
    flows = torch.tensor([-60.0, 0]).view(1, 1, 2, 1, 1).expand(-1, -1, -1, 8, 32)
    torch.testing.assert_close(inverted(flows, torch.ones(1, 1, 8, 32)), flows)


def test_the_noise_is_standard_normal_and_changes_gradually():
    torch.manual_seed(0)
    noise = BandNoise(1, (12, 20), horizon=12).eval()
    noise.spectrum.data.normal_(0, 0.3)
    fields = noise({name: torch.randn(2000, *x.shape) for name, x in noise.signals.items()}, 12)
    assert (fields.std(0) - 1).abs().max() < 0.08
    assert (fields[:, 0] * fields[:, 1]).mean() > 0.9
    assert abs((fields[:, 0] * fields[:, -1]).mean()) < 0.1


def test_in_training_each_step_s_noise_is_still_standard_normal_and_neighbours_cancel():
    torch.manual_seed(0)
    noise = BandNoise(1, (12, 20), horizon=12)
    fields = noise({name: torch.randn(2000, *x.shape) for name, x in noise.signals.items()}, 12)
    assert (fields.std(0) - 1).abs().max() < 0.08
    assert fields.mean(1).std() < 0.1


@pytest.mark.parametrize(("cls", "signal"), BOTH)
def test_an_untrained_ensemble_carries_things_on_and_its_samples_differ(cls, signal):
    node, clip = build(cls, signal), travelling_blob(CONTEXT + HORIZON)
    likeliest = forecast(node, clip[:, :CONTEXT], scale=0)
    assert centre(likeliest) == pytest.approx(centre(clip[:, CONTEXT:]), abs=2)
    assert not torch.equal(*(forecast(node, clip[:, :CONTEXT], seed=seed) for seed in (0, 1)))


@pytest.mark.parametrize("cls", [AdvectionEnsemble, LayerEnsemble])
@pytest.mark.parametrize("shape", [(2, 33, 49), (1, 1, 30), (3, 5, 2)])
@pytest.mark.parametrize("context", [1, 2, 6])
def test_any_size_and_context_give_finite_forecasts_and_gradients(cls, shape, context):
    node = build(cls, Signal(kind="image", shape=shape), features(*shape), context=context)
    valid = (torch.rand(2, context, *shape) > 0.2).float()
    valid[0] = 0
    frames = forecast(node, torch.rand_like(valid) * valid, valid)
    frames.sum().backward()
    assert frames.shape == (2, HORIZON, *shape)
    assert frames.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in node.parameters())


@pytest.mark.parametrize(("cls", "signal"), BOTH)
def test_an_action_changes_its_own_step_and_later_ones_only(cls, signal):
    node, clip = build(cls, signal, ACTION), travelling_blob(CONTEXT)
    actions = torch.zeros(1, CONTEXT + HORIZON, 2)
    before = forecast(node, clip, actions)
    actions[:, CONTEXT + 1] = 5
    changed = (forecast(node, clip, actions) != before).flatten(2).any(2)
    assert changed.tolist() == [[False, True, True]]


def test_an_outage_in_the_last_frame_does_not_read_as_dry():
    node, clip = build(AdvectionEnsemble, FIELD, features(*FIELD.shape)), travelling_blob(CONTEXT)
    valid = torch.ones_like(clip)
    whole = forecast(node, clip, valid, scale=0)
    valid[:, -1] = 0
    with_outage = forecast(node, clip * valid, valid, scale=0)
    assert with_outage.amax().item() == pytest.approx(whole.amax().item(), rel=0.2)
    assert centre(with_outage) == pytest.approx(centre(whole), abs=1)


def test_rain_is_never_negative_and_other_variables_can_be():
    signal = Signal(kind="image", shape=(2, 16, 16), variables=(RAIN, HEAT))
    frames = forecast(build(AdvectionEnsemble, signal), torch.zeros(1, CONTEXT, 2, 16, 16))
    assert frames[:, :, 0].min() == 0
    assert frames[:, :, 1].min() < 0


def test_a_still_scene_stays_as_it_is():
    still = torch.rand(1, 1, *PICTURE.shape)
    frames = forecast(build(LayerEnsemble, PICTURE), still.expand(-1, CONTEXT, -1, -1, -1))
    assert (frames - still).abs().max() < 0.02


def test_the_background_behind_a_moving_thing_comes_back_with_its_texture():
    torch.manual_seed(0)
    ground = 0.6 + 0.02 * torch.randn(48, 64)
    frames = ground.repeat(1, 6, 1, 1, 1)
    for time in range(6):
        frames[0, time, 0, 18:30, 8 + 6 * time : 16 + 6 * time] = 0.1
    scene = separate(frames, resize(frames, (24, 32), 0.7))
    assert (scene.background[0, 0] - ground)[18:30, 38:46].abs().mean() < 0.005
    assert scene.stands_out[0, 0, 18:30, 38:46].min() > 0.99
    assert scene.stands_out[0, 0, :, :32].max() < 0.05


@pytest.mark.parametrize("side", [1, 2, 4, 8])
def test_gradients_in_bfloat16_are_sound_where_maps_shrink_to_one_cell(side):
    torch.manual_seed(0)
    unet = UNet(8, (32, 48, 64, 64)).to(memory_format=torch.channels_last)
    maps = torch.randn(4, 8, side, side)
    wanted = gradients(unet(maps, []).square().mean(), unet)
    with torch.autocast("cpu", torch.bfloat16):
        loss = unet(maps, []).float().square().mean()
    assert_same_gradients(gradients(loss, unet), wanted, 0.1)


def score(cls, samples, truth, signal=PICTURE, **options):
    return cls(cls.Options(**options), signal).score_ensemble(samples, truth)


def test_the_cells_crps_agrees_with_the_closed_form_for_a_gaussian():
    torch.manual_seed(0)
    samples = torch.randn(4, 8, 1, *PICTURE.shape)
    found = score(MultiscaleCrps, samples, torch.zeros_like(samples[0]), structure=0).value.mean()
    assert found.item() == pytest.approx((2**0.5 - 1) / np.pi**0.5, rel=0.02)


def test_the_multiscale_crps_tells_speckle_from_structure_and_the_plain_one_does_not():
    torch.manual_seed(0)
    smooth = torch.randn(3, 400, 1, 1, 1, 1).expand(-1, -1, -1, -1, 16, 16)
    candidates, truth = (smooth[1:], torch.randn_like(smooth[1:])), smooth[0]
    alike, speckled = (
        score(MultiscaleCrps, x, truth, structure=0).value.mean() for x in candidates
    )
    assert speckled.item() == pytest.approx(alike.item(), rel=0.1)
    alike, speckled = (score(MultiscaleCrps, x, truth).value.mean() for x in candidates)
    assert speckled > 1.15 * alike


def test_the_multiscale_crps_does_not_depend_on_the_unit():
    samples, truth = 9 * torch.rand(2, 1, 2, 1, 16, 16), 9 * torch.rand(1, 2, 1, 16, 16)
    in_metres = attrs.evolve(FIELD, variables=(Variable.spanning("rain", 0, 0.05, knee=3e-4),))
    torch.testing.assert_close(
        score(MultiscaleCrps, samples, truth, FIELD),
        score(MultiscaleCrps, samples / 1000, truth / 1000, in_metres),
    )


def test_the_multiscale_crps_is_lowest_at_the_truth_s_own_amounts():
    torch.manual_seed(0)
    spread = torch.tensor([0.0, 1.0, 1.0]).reshape(3, 1, 1, 1)
    truth, *members = (spread * torch.randn(3, 20_000, 1, 1, 1, 1)).exp()
    scores = [
        score(MultiscaleCrps, torch.stack(members) ** power, truth, FIELD, amounts=100).value.mean()
        for power in (0.75, 1, 1.25)
    ]
    assert scores[1] == min(scores)


def test_the_coarse_energy_tells_a_near_miss_from_a_far_one():
    truth, near, far = torch.zeros(3, 1, 1, 1, 48, 64)
    truth[..., 4, 4], near[..., 6, 6], far[..., 40, 40] = 1, 1, 1
    assert score(FrameEnergy, near[None], truth).value == score(FrameEnergy, far[None], truth).value
    close, distant = (score(FrameEnergy, x[None], truth, coarse=1).value for x in (near, far))
    assert close < 0.9 * distant


def test_the_frame_energy_of_flat_frames():
    samples = torch.tensor([0.1, 0.7]).reshape(2, 1, 1, 1, 1, 1).expand(-1, -1, -1, -1, 4, 4)
    truth = torch.zeros_like(samples[0])
    truth[..., 0] = torch.nan
    assert score(FrameEnergy, samples, truth).value.item() == pytest.approx(0.4 - 0.3, abs=1e-5)
    assert score(FrameEnergy, samples, truth, spread=0).value.item() == pytest.approx(0.4)


@pytest.mark.parametrize("cls", [MultiscaleCrps, FrameEnergy])
def test_missing_cells_get_no_gradient_and_a_missing_step_no_weight(cls):
    samples, truth = torch.rand(2, 1, 2, 1, 16, 16, requires_grad=True), torch.rand(1, 2, 1, 16, 16)
    truth[:, 0], truth[..., :5] = torch.nan, torch.nan
    value, weight = score(cls, samples, truth, FIELD)
    value.sum().backward()
    assert value.isfinite().all()
    assert weight.tolist() == [[0, 11 / 16]]
    assert torch.equal(samples.grad.ne(0).any(0), ~truth.isnan())


def augmented(streams, clips, seeds):
    training = Training(
        model=None, weights={}, streams=streams, context=2, folder=None, step=0, is_main_rank=True
    )
    return AugmentFields(AugmentFields.Options(), training).on_batch(Batch(clips), seeds).streams


def test_a_field_is_turned_together_with_its_static_map_and_keeps_its_values():
    heat = Signal(kind="image", shape=(1, 4, 4), variables=(HEAT,))
    streams = {"video": heat, "height": attrs.evolve(heat, role="static")}
    height = torch.rand(1, 1, 1, 4, 4).expand(64, -1, -1, -1, -1)
    days = torch.arange(3.0)[:, None, None, None]
    varied = augmented(streams, {"video": height + days, "height": height}, range(64))
    assert torch.equal(varied["video"], varied["height"] + days)
    assert len(varied["height"].unique(dim=0)) == 8


def test_rain_is_rescaled_by_each_clip_s_own_seed_and_stays_dry_where_it_was():
    rain = (torch.rand(2, 3, *FIELD.shape) - 0.5).relu()
    varied = augmented({"video": FIELD}, {"video": rain}, [5, 6])["video"]
    assert torch.equal(varied[1:], augmented({"video": FIELD}, {"video": rain[1:]}, [6])["video"])
    assert (varied == 0).sum() == (rain == 0).sum()
    assert abs(varied.sum() / rain.sum() - 1) > 0.01


def test_some_clips_of_rain_get_a_pattern_that_stays_in_place():
    rain = augmented({"video": FIELD}, {"video": torch.ones(40, 3, *FIELD.shape)}, range(40))[
        "video"
    ]
    assert torch.equal(rain[:, 0], rain[:, 2])
    assert 10 < (rain.flatten(1).std(1) > 1e-4).sum() < 30


@pytest.mark.parametrize(
    "streams",
    [
        {"video": FIELD, "push": ACTION},
        {"video": Signal(kind="image", shape=(2, 4, 4), variables=(HEAT, HEAT))},
    ],
)
def test_clips_with_actions_or_with_possible_vectors_are_not_varied(streams):
    clips = {name: torch.rand(8, 3, *signal.shape) for name, signal in streams.items()}
    torch.testing.assert_close(augmented(streams, clips, range(8)), clips)

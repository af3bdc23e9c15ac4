"""The keys that belong to the core: wiring, `[train]` and `[eval]`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import attrs

from vpcore.bounds import Bounds, Count, Fraction, Natural, Positive, Side, Weight

Steps = Annotated[int, Bounds(1, 10**9)]
Momentum = Annotated[float, Bounds(0, 0.999999)]


@attrs.frozen(kw_only=True)
class EncoderWiring:
    """The core's keys in `[encoder.NAME]`."""

    from_: tuple[str, ...]
    """The wires that it reads: `"stream"`, `"stream.valid"`, `"node"`,
    `"node.port"`, `"last:wire"` or `"a + b"`."""


@attrs.frozen(kw_only=True)
class PredictorWiring:
    """The core's keys in `[predictor.NAME]`."""

    from_: tuple[str, ...]
    """The wire that it reads, and then any conditions, such as actions or noise."""
    period: Annotated[int, Bounds(1, 256)] = 1
    """Frames from one tick to the next, and so how far ahead each tick predicts."""
    feedback: str | None = None
    """Its input after the context: `"self"`, or a head whose forecast replaces its stream."""
    bypass: bool = False
    """Switch it off: it copies its input forward."""


@attrs.frozen(kw_only=True)
class HeadWiring:
    """The core's keys in `[head.NAME]`."""

    from_: tuple[str, ...]
    """The wires that it reads."""
    target: str | None = None
    """The stream that it forecasts. A decoder stage has none."""
    weight: Weight = 1.0
    """The factor of its loss."""
    loss: dict[str, Weight] = attrs.field(factory=dict)
    """Metrics and their factors, such as `{ mae = 1 }`, to use in place of the head's own loss."""
    loss_units: Literal["model", "linear", "data"] = "model"
    """What those metrics see: values as the model sees them; the same without any variable's
    transform; or the units of scores, on which learning then depends."""
    context_loss: bool = False
    """Whether its one-step predictions inside the context count in the loss too."""


@attrs.frozen(kw_only=True)
class LatentWiring:
    """The core's keys in `[latent.NAME]`."""

    drives: str | None = None
    """The predictor that gets its samples, and whose clock and input it shares. A prior alone
    needs none: nodes read it as a wire."""
    parents: tuple[str, ...] = ()
    """Latent models whose samples it is conditioned on (ancestral sampling)."""
    reduction: Literal["sum", "mean"] = "mean"
    """How the KL, a sum over elements, is taken over ticks."""
    context_loss: bool = False
    """Whether the ticks inside the context count in the KL too."""


@attrs.frozen(kw_only=True)
class LossWiring:
    """The core's keys in `[loss.NAME]`."""

    from_: tuple[str, ...]
    """The wires that it reads. `"true:wire"` is a stream or an encoder on the true future."""
    weight: Weight = 1.0
    """The factor of its term."""


Wiring = EncoderWiring | PredictorWiring | HeadWiring | LatentWiring | LossWiring
WIRINGS: dict[str, type[Wiring]] = {
    "encoder": EncoderWiring,
    "predictor": PredictorWiring,
    "head": HeadWiring,
    "latent": LatentWiring,
    "loss": LossWiring,
}


@attrs.frozen(kw_only=True)
class TrainOptions:
    """The keys of `[train]`. The name of a callback, such as `ema`, is a key too."""

    steps: Steps = 10_000
    """The budget in steps, and the clock of every schedule below."""
    minutes: Positive | None = None
    """The budget in minutes, if set after `steps`. The schedules then stretch to fit it."""
    batch_size: Count = 16
    """Clips in a step, over all processes."""
    seed: Natural = 0
    """Decides the first weights, the order of the data and all noise."""
    samples: Annotated[int, Bounds(1, 256)] | None = None
    """Futures drawn for each clip in the loss; by default as few as the loss needs."""
    optimizer: str = "adam"
    """The name of an optimiser."""
    optimizer_options: dict[str, Any] = attrs.field(factory=dict)
    """That optimiser's own keys."""
    lr: Positive = 1e-3
    """The peak learning rate."""
    node_lr: dict[str, Positive] = attrs.field(factory=dict)
    """Other peak learning rates for some nodes, such as `{ enc = 1e-5 }`."""
    frozen: tuple[str, ...] = ()
    """Nodes that do not learn, and stay in evaluation mode. A run stores their weights once."""
    betas: tuple[Momentum, Momentum] = (0.9, 0.999)
    """Adam's decay rates."""
    weight_decay: Weight = 0.0
    """Applied to weight matrices and kernels, not to biases and norms."""
    warmup: Natural = 0
    """Steps over which the learning rate rises from 0."""
    schedule: Literal["constant", "step", "linear", "cosine"] = "constant"
    """How the learning rate falls."""
    decay_at: tuple[Steps, ...] = ()
    """For `"step"`: the steps after which it is multiplied by `decay_factor`."""
    decay_factor: Fraction = 0.1
    """For `"step"`."""
    decay_steps: Steps | None = None
    """For `"linear"` and `"cosine"`: fall to 0 over only this many last steps."""
    clip: Positive | None = None
    """The largest gradient norm."""
    kl_weight: Weight = 1e-4
    """The factor of the KL terms."""
    kl_warmup: Natural = 0
    """Steps over which that factor rises from 0."""
    teacher_forcing: Fraction = 0.0
    """The chance that a fed-back frame is replaced by the true one."""
    teacher_forcing_steps: Steps | None = None
    """Steps over which that chance falls to 0. Without it the chance stays."""
    init_std: Positive | None = None
    """Draw convolution and linear weights from N(0, this), in place of each layer's default.
    Frozen and pretrained weights stay as they are."""
    start_from: Path | None = None
    """Another run, whose best weights this one starts with, as far as they fit."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`"auto"` is bfloat16 where the hardware does it natively."""
    device: str = "auto"
    """`"cpu"`, `"mps"`, `"cuda"` or one card, such as `"cuda:1"`. `"auto"` is the first of CUDA,
    MPS and the CPU that is there."""
    accumulate: Count = 1
    """Split each process's batch into this many passes, to save memory."""
    workers: Annotated[int, Bounds(0, 256)] | None = None
    """Processes that read batches ahead. By default none on a CPU, whose cores the model needs,
    and on Linux up to 8 for a GPU. Results do not depend on it."""
    recompute: bool = False
    """Activation checkpointing: compute each node again in the backward pass, to save memory."""
    compile: bool = False
    """Compile the model and its loss with `torch.compile`. This takes minutes to start, and needs
    a C++ compiler or Triton."""
    cuda_graph: bool | None = None
    """In one process on CUDA, record the step's kernels and replay them. By default this is done
    if every plugin allows it, unless `accumulate` or `recompute` shows that memory is short."""
    log_every: Steps = 10
    """Steps between rows of the log."""
    checkpoint_every: Steps = 1000
    """Steps between checkpoints."""
    validate_every: Steps = 1000
    """Steps between validations, which choose the best weights."""
    validation_clips: Count = 256
    """The most clips in a validation."""


@attrs.frozen(kw_only=True)
class EvalOptions:
    """The keys of `[eval]`."""

    metrics: tuple[str, ...] = ()
    """Each is applied to the heads whose kind it fits."""
    clips: Count | None = None
    """The most clips to score, in test and validation alike."""
    samples: Annotated[int, Bounds(1, 10_000)] = 1
    """Futures drawn for each test clip: the N of best-of-N."""
    horizon: Annotated[int, Bounds(1, 1000)] | None = None
    """Ticks to score; by default `data.horizon`."""
    times: tuple[Count, ...] = ()
    """Score only the steps that lie this many frames ahead; by default all."""
    baselines: tuple[str, ...] | None = None
    """The baselines to score; by default all that apply."""
    batch_size: Count | None = None
    """The most forecasts computed at once: by default up to 16, or on a GPU as many as its memory
    takes. Scores do not depend on it."""
    seed: Natural = 0
    """Decides the latent noise."""
    weights: Literal["best", "last"] = "best"
    """Which weights `eval`, `predict` and `export` use."""
    longest_side: Side = 512
    """Pixels, up to which `predict` keeps the detail of footage that is larger than `data.size`.
    Only for a model that works at any resolution, as `video-small` does."""
    posterior: bool = False
    """Also score the posterior's rollout, which has seen the future."""
    milliseconds: tuple[Count, ...] = ()
    """Also give each score at, and up to, these times."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the model, in scoring and forecasting. Metrics are float32, or float64 where the data
    needs it."""

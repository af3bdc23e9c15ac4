"""What a plugin author subclasses: the kinds of component, and the values that they trade."""

from vpcore.components.base import Component, Node, Site
from vpcore.components.baselines import Baseline, Task, TrainingData
from vpcore.components.datasets import Batch, Clip, DataOptions, Dataset, Split, Survey, Window
from vpcore.components.latents import Gaussian, Latent, Prior
from vpcore.components.metrics import (
    DownloadError,
    EnsembleMetric,
    Metric,
    PairMetric,
    PooledMetric,
    Score,
    masked_mean,
    row_weights,
)
from vpcore.components.predictors import (
    DirectPredictor,
    Predictor,
    RecurrentPredictor,
    SkimmingPredictor,
    State,
)
from vpcore.components.scored import Scored
from vpcore.components.stateless import Encoder, Head, Loss, Stage
from vpcore.components.training import Callback, Optimizer, ParameterGroups, Training

__all__ = [
    "Baseline",
    "Batch",
    "Callback",
    "Clip",
    "Component",
    "DataOptions",
    "Dataset",
    "DirectPredictor",
    "DownloadError",
    "Encoder",
    "EnsembleMetric",
    "Gaussian",
    "Head",
    "Latent",
    "Loss",
    "Metric",
    "Node",
    "Optimizer",
    "PairMetric",
    "ParameterGroups",
    "PooledMetric",
    "Predictor",
    "Prior",
    "RecurrentPredictor",
    "Score",
    "Scored",
    "Site",
    "SkimmingPredictor",
    "Split",
    "Stage",
    "State",
    "Survey",
    "Task",
    "Training",
    "TrainingData",
    "Window",
    "masked_mean",
    "row_weights",
]

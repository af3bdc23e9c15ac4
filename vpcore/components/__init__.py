"""What a plugin author subclasses: the kinds of component, and the values that they trade."""

from vpcore.components.base import Component, Node, Site
from vpcore.components.datasets import Batch, Clip, DataOptions, Dataset, Split, Survey, Window
from vpcore.components.latents import Gaussian, Latent, Prior
from vpcore.components.metrics import EnsembleMetric, Metric, PairMetric, Score, masked_mean
from vpcore.components.predictors import DirectPredictor, Predictor, RecurrentPredictor, State
from vpcore.components.stateless import Encoder, Head, Loss, Stage
from vpcore.components.training import Callback, Optimizer, ParameterGroups, Training

__all__ = [
    "Batch",
    "Callback",
    "Clip",
    "Component",
    "DataOptions",
    "Dataset",
    "DirectPredictor",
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
    "Predictor",
    "Prior",
    "RecurrentPredictor",
    "Score",
    "Site",
    "Split",
    "Stage",
    "State",
    "Survey",
    "Training",
    "Window",
    "masked_mean",
]

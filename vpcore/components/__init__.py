"""What a plugin author subclasses: the kinds of component, and the values that they trade."""

from vpcore.components.base import Component, Node, Site
from vpcore.components.datasets import Batch, Clip, DataOptions, Dataset, Split, Survey, Window
from vpcore.components.latents import Gaussian, Latent
from vpcore.components.metrics import EnsembleMetric, Metric, PairMetric, Score, masked_mean
from vpcore.components.predictors import DirectPredictor, Predictor, RecurrentPredictor, State
from vpcore.components.stateless import Encoder, Head, Stage

__all__ = [
    "Batch",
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
    "Metric",
    "Node",
    "PairMetric",
    "Predictor",
    "RecurrentPredictor",
    "Score",
    "Site",
    "Split",
    "Stage",
    "State",
    "Survey",
    "Window",
    "masked_mean",
]

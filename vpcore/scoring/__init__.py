"""Scores of forecasts beside the baselines, with exactly what they mean."""

from vpcore.scoring.comparisons import Difference, paired_difference
from vpcore.scoring.evaluation import score_run
from vpcore.scoring.external import score_forecasts
from vpcore.scoring.results import Result
from vpcore.scoring.storage import stored_results

__all__ = [
    "Difference",
    "Result",
    "paired_difference",
    "score_forecasts",
    "score_run",
    "stored_results",
]

"""Scores of a model beside the trivial baselines, with exactly what they mean."""

from vpcore.scoring.evaluation import score_run
from vpcore.scoring.results import Result, stored_results

__all__ = ["Result", "score_run", "stored_results"]

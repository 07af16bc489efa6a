"""Predictive distributions: closed forms where they exist, and otherwise draws."""

from credo.results.predictive.prediction import Prediction

__all__ = ["Prediction"]

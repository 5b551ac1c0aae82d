"""A trained model as plain arrays, and its predictions on any device."""

from gpusvm.model.base import Model
from gpusvm.model.factory import LazyPredictor, create_predictor
from gpusvm.model.predictor import Predictor

__all__ = ["LazyPredictor", "Model", "Predictor", "create_predictor"]

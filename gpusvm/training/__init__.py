"""From validated rows to a fit, for estimators, searches and commands alike. It needs no scikit-learn."""

from gpusvm.training.batching import train_batch
from gpusvm.training.result import FitResult
from gpusvm.training.task import SvmSpec, TrainingTask

__all__ = ["FitResult", "SvmSpec", "TrainingTask", "train_batch"]

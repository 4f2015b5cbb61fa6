"""The learners as River estimators, which also take arrays in bulk."""

from streamreg.estimators.bandit import Bandit
from streamreg.estimators.classifier import Classifier
from streamreg.estimators.regressor import MultiTargetRegressor, Regressor

__all__ = ["Bandit", "Classifier", "MultiTargetRegressor", "Regressor"]

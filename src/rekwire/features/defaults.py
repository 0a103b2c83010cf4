"""The features that an agent uses, from what its user passed."""

from typing import Any

from rekwire.core.task import Task
from rekwire.features.base import FeatureMap, FunctionFeatures
from rekwire.features.one_hot import OneHot
from rekwire.features.smooth import Fourier, Rbf


def default_features(task: Task, bounds: Any = None) -> FeatureMap:
    """One-hot for integers, a grid of Gaussians for a few columns, and else low frequencies."""
    columns = task.observations.size
    if task.observations.countable:
        return OneHot(task)
    if columns <= 3:
        return Rbf(task, (10, 8, 5)[columns - 1], bounds=bounds)
    return Fourier(task, 3, terms=max(100, columns + 1), bounds=bounds)


def feature_map(task: Task, features: Any) -> FeatureMap:
    """An agent's `features` argument as a map: None, one of ours, or any function."""
    if features is None:
        return default_features(task)
    if not isinstance(features, FeatureMap):
        return FunctionFeatures(task, features)
    task.require_same(features.task, "The feature map")
    return features

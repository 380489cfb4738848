"""What nnU-Net itself predicts, and how closely we must agree."""

import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.nnunet_folders import in_strict_float32, predictor_for

TOLERANCE = 1e-4


class Expected(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray
    has_regions: bool

    @property
    def ties(self):
        """Where an error within the tolerance may change the label."""
        logits = self.logits(self.probabilities)
        if self.has_regions:
            return np.abs(logits).min(0) < TOLERANCE
        second, first = np.sort(logits, 0)[-2:]
        return first - second < 2 * TOLERANCE

    def logits(self, probabilities):
        """Those of a softmax are known but for a constant. Far from 0, a sigmoid hides them."""
        if self.has_regions:
            shares = np.float64(probabilities).clip(0.01, 0.99)
            return np.log(shares / (1 - shares))
        logs = np.log(np.float64(probabilities).clip(1e-30))
        return logs - logs.mean(0)


def oracle(folder, image, spacing, folds=None, earlier=None, **options):
    predictor = predictor_for(folder, "cpu", folds, **options)
    with in_strict_float32(), warnings.catch_warnings(action="ignore"):
        results = predictor.predict_single_npy_array(
            image, {"spacing": [*spacing]}, earlier, save_or_return_probabilities=True
        )
    return Expected(*results, predictor.label_manager.has_regions)


def assert_same_labels(labels, expected):
    assert (labels.shape, labels.dtype) == (expected.labels.shape, expected.labels.dtype)
    # Agreement proves nothing if one label is everywhere, or all is a tie.
    assert np.bincount(labels.ravel()).max() < 0.95 * labels.size
    assert expected.ties.mean() < 0.01
    assert not np.any((labels != expected.labels) & ~expected.ties)


def assert_agrees(actual, expected):
    labels, probabilities = actual
    assert (probabilities.shape, probabilities.dtype) == (expected.probabilities.shape, np.float32)
    error = np.abs(expected.logits(probabilities) - expected.logits(expected.probabilities)).max()
    assert error < TOLERANCE
    assert np.abs(probabilities - expected.probabilities).max() < TOLERANCE
    assert_same_labels(labels, expected)

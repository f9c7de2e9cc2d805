"""Ranges of values."""

import numpy as np

LEAST_PROBABILITY = 0.0005  # keeps the log-odds of 0 and 1 finite


def min_max(values: np.ndarray) -> np.ndarray:
    """Stretch to [0, 1]. Values that differ only by rounding become zeros."""
    low, high = values.min(), values.max()
    if high - low <= 1e-6 * max(abs(high), abs(low), 1e-30):
        return np.zeros_like(values, dtype=np.result_type(values, np.float32))
    return (values - low) / (high - low)


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def log_odds(probability: np.ndarray | np.float32) -> np.ndarray:
    clipped = np.clip(probability, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def to_grey(values: np.ndarray) -> np.ndarray:
    """Round [0, 1] to 8 bits, the type in which every map is stored."""
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)


def from_grey(grey: np.ndarray) -> np.ndarray:
    return grey.astype(np.float32) / 255

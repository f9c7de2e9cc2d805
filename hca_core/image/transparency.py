"""Photos with transparent pixels."""

import cv2
import numpy as np

GROUNDS = 255, 0, 128
ALIKE = 40  # grey levels
LOST = 0.05  # the share of the visible pixels that may be like the ground
SAMPLED_PIXELS = 250_000


def flattened(pixels: np.ndarray) -> np.ndarray:
    """RGB as it is, and RGBA on white or, if it would vanish there, on black or grey."""
    if pixels.shape[2] == 3:
        return pixels
    step = max(1, round((pixels.size / 4 / SAMPLED_PIXELS) ** 0.5))
    sample = pixels[::step, ::step]
    visible = sample[sample[..., 3] > 0, :3].astype(np.int16)
    lost = [(np.abs(visible - ground).max(axis=1, initial=0) < ALIKE).sum() for ground in GROUNDS]
    ground = GROUNDS[int(np.argmin(np.maximum(lost, LOST * len(visible))))]
    alpha = cv2.cvtColor(np.ascontiguousarray(pixels[..., 3]), cv2.COLOR_GRAY2RGB)
    colours = cv2.multiply(np.ascontiguousarray(pixels[..., :3]), alpha, scale=1 / 255)
    return cv2.addWeighted(colours, 1, 255 - alpha, ground / 255, 0)


def only_visible(saliency: np.ndarray, rgba: np.ndarray) -> np.ndarray:
    """What is clear is not salient. What is half opaque, such as glass, can be fully so."""
    if not rgba.size:
        return saliency
    alpha = np.ascontiguousarray(rgba[..., 3])
    return np.minimum(saliency, cv2.add(alpha, alpha))

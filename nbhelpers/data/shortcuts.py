"""Ways to draw a shortcut on a batch of images. Only tasks know of these; no method does."""

import numpy as np
import torch
import torch.nn.functional as F

SHORTCUTS = ("digit", "domino", "colour", "patch", "none")
PALETTE = np.array(
    [
        *([230, 25, 75], [60, 180, 75], [0, 130, 200], [255, 225, 25], [145, 30, 180]),
        *([70, 240, 240], [245, 130, 48], [240, 50, 230], [0, 128, 128], [255, 255, 255]),
    ],
    np.uint8,
)
PATCH_SIDE = 4


def overlay(photos: np.ndarray, digits: np.ndarray, alpha: float) -> np.ndarray:
    """`(1 - alpha) * photo + alpha * digit`, the digit resized and put on every channel."""
    small = torch.tensor(digits, dtype=torch.float32)[:, None]
    resized = F.interpolate(small, size=photos.shape[1:3], mode="bilinear")[:, 0, :, :, None]
    blend = torch.tensor(photos, dtype=torch.float32).mul_(1 - alpha).add_(resized, alpha=alpha)
    return blend.round_().byte().numpy()


def domino(photos: np.ndarray, digits: np.ndarray) -> np.ndarray:
    """The digit above the photo, as in Shah et al., "The Pitfalls of Simplicity Bias"."""
    return np.concatenate([overlay(photos, digits, 1), photos], axis=1)


def coloured(digits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Here the digit is the real feature, and the colour of its ink is the shortcut."""
    ink = overlay(np.zeros((len(digits), 32, 32, 1), np.uint8), digits, 1)
    return (ink * (PALETTE[values, None, None] / np.float32(255))).round().astype(np.uint8)


def patched(photos: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A small square of colour in the top left corner."""
    images = photos.copy()
    images[:, :PATCH_SIDE, :PATCH_SIDE] = PALETTE[values, None, None]
    return images

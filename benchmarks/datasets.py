"""Benchmark data that is not a table of the data folder."""

import gzip
from pathlib import Path

import numpy as np

from .harness import MissingData

FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion_mnist() -> list[np.ndarray]:
    """Return X_train, X_test, y_train, y_test; the images are uint8, of shape (n, 28, 28)."""
    if not FASHION.exists():
        raise MissingData("it needs the Debian package dataset-fashion-mnist")

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    parts = ("train", "t10k")
    images = [read(f"{part}-images-idx3", 16).reshape(-1, 28, 28) for part in parts]
    return [*images, *(read(f"{part}-labels-idx1", 8) for part in parts)]

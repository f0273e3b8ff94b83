"""Store a small fitted model of each estimator that has none yet in the current format."""

import pickle
from pathlib import Path

import numpy as np

from sklearn_ml480 import PrivacyBudget
from sklearn_ml480._base.estimator import FORMAT_VERSION
from tests.discovery import ESTIMATORS, STRUCTURED, build, make_data, outputs

FOLDER = Path(__file__).parent / f"format_{FORMAT_VERSION}"


def main():
    FOLDER.mkdir(exist_ok=True)
    for name in ESTIMATORS:
        if not (FOLDER / f"{name}.pickle").exists():
            X, y = make_data(build(name))
            if name in STRUCTURED:
                model = build(name).fit(X, y)
                said = outputs(model, X, y)
            else:
                model = build(name).fit(X[:60], y[:60])
                said = {"X": X[60:], "y": y[60:], **outputs(model, X[60:], y[60:])}
            (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))
            np.savez_compressed(FOLDER / f"{name}.npz", **said)
    if not (FOLDER / "ledger.sqlite").exists():
        build("DPMean", epsilon=0.3, budget=PrivacyBudget(1, path=FOLDER / "ledger.sqlite")).fit(
            np.ones((50, 4))
        )


if __name__ == "__main__":
    main()

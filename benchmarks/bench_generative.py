"""WGANSampler beside a Gaussian mixture and CTGAN."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import WGANSampler
from sklearn_ml480.metrics import two_sample_auc

from .harness import Row, Settings, benchmark, best_time, time_in_turn

WITHOUT_TRAINING = "ours, before adversarial training"
UNTRAINED = {"max_iter": 1, "learning_rate_init": 1e-12}


def our_jobs(train: pd.DataFrame, n_draws: int) -> dict[str, Any]:
    def draws(**options: Any) -> pd.DataFrame:
        return WGANSampler(random_state=0, **options).fit(train).sample(n_draws, random_state=0)

    WGANSampler(max_iter=1).fit(train[:50])
    return {"ours": draws, WITHOUT_TRAINING: lambda: draws(**UNTRAINED)}


def nearest_ratio(train: Any, test: Any, draws: Any) -> float:
    search = NearestNeighbors(n_neighbors=1).fit(train)
    made, held = (np.median(search.kneighbors(rows[:4000])[0]) for rows in (draws, test))
    return float(made / held)


@benchmark("WGANSampler: tables of numbers")
def wgan_numeric(settings: Settings) -> list[Row]:
    """Default settings, fitted on 75% of the rows; power plant includes its target column.

    The AUC is the 3-fold AUC of `HistGradientBoostingClassifier` telling the test rows from as
    many draws: 0.5 is perfect. The nearest ratio is the median distance from a draw to its nearest
    training row over that from a test row, on standardised columns: well below 1 would mean
    memorisation. "Before adversarial training" is the same sampler with its generator left as it
    starts. Times are for fitting and drawing.
    """
    targets = {"magic": "AUC 0.69 in 70 s", "power_plant": "AUC 0.63 in 70 s"}
    return [row for name in targets for row in numeric_rows(settings, name, targets[name])]


def numeric_rows(settings: Settings, name: str, target: str) -> list[Row]:
    table = settings.table(name)
    classes = table.pop("target") if name == "magic" else None
    train, test = train_test_split(table, test_size=0.25, random_state=0, stratify=classes)
    if settings.quick:
        train, test = train[:200], test[:100]
    scaler = StandardScaler().set_output(transform="pandas").fit(train)

    def mixture() -> pd.DataFrame:
        model = GaussianMixture(30, random_state=0).fit(scaler.transform(train))
        draws = scaler.inverse_transform(model.sample(len(test))[0])
        return pd.DataFrame(draws, columns=train.columns).sample(frac=1, random_state=0)

    timed = time_in_turn({**our_jobs(train, len(test)), "30 Gaussians": mixture}, repeats=1)
    return [
        {
            "Table": name,
            "Sampler": sampler,
            "Time (s)": seconds,
            "AUC": two_sample_auc(test, draws),
            "Nearest ratio": nearest_ratio(*map(scaler.transform, (train, test, draws))),
            "Target": target if sampler == "ours" else "",
        }
        for sampler, (seconds, draws) in timed.items()
    ]


@benchmark("WGANSampler: adult, against CTGAN")
def wgan_adult(settings: Settings) -> list[Row]:
    """Default settings on the standard split, with its text columns and gaps as they are.

    CTGAN trains for 50 epochs, not its default of 300, and is otherwise at its defaults. The table
    says nothing of CTGAN trained to the end.

    The AUC and the nearest ratio are as for tables of numbers, with categories as such for the
    first and as indicators for the second. Accuracy is that on the test rows of
    `HistGradientBoostingClassifier`, trained to predict income on as many draws as there are
    training rows.
    """
    from ctgan import CTGAN

    table = settings.table("adult")
    is_train = table.pop("split") == "train"
    train, test = table[is_train], table[~is_train]
    if settings.quick:
        train, test = train[:500], test[:200]
    text = table.columns.difference(table.select_dtypes("number").columns).tolist()

    timed = time_in_turn(our_jobs(train, len(train)), repeats=1)
    model = CTGAN(epochs=1 if settings.quick else 50, enable_gpu=False)
    model.set_random_state(0)

    def ctgan() -> pd.DataFrame:
        with warnings.catch_warnings(action="ignore"):
            model.fit(train.fillna("?").astype(dict.fromkeys(text, object)), text)
            return model.sample(len(train))

    peer = best_time(ctgan)
    timed[f"CTGAN, {len(model.loss_values)} epochs"] = peer
    dtypes = {name: table[name].fillna("?").astype("category").dtype for name in text}
    scaler = StandardScaler().fit(train.drop(columns=text))

    def typed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.fillna("?").astype(dtypes)

    def codes(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{name: typed(rows)[name].cat.codes for name in text})

    def points(rows: pd.DataFrame) -> Any:
        indicators = pd.get_dummies(typed(rows)[text])
        return np.hstack([scaler.transform(rows.drop(columns=text)), indicators])

    def accuracy(rows: pd.DataFrame) -> float:
        model = HistGradientBoostingClassifier(random_state=0)
        model.fit(typed(rows).drop(columns="target"), rows["target"])
        return 100 * model.score(typed(test).drop(columns="target"), test["target"])

    mask = table.columns.isin(text)
    timed["the real training rows"] = (None, train)
    return [
        {
            "Sampler": sampler,
            "Time (s)": "" if seconds is None else seconds,
            "AUC": two_sample_auc(
                codes(test), codes(draws[: len(test)]), categorical_features=mask
            ),
            "Accuracy (%)": accuracy(draws),
            "Nearest ratio": nearest_ratio(points(train), points(test), points(draws)),
            "Target": "ahead of CTGAN in both" if sampler == "ours" else "",
        }
        for sampler, (seconds, draws) in timed.items()
    ]

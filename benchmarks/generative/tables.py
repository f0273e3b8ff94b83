"""Synthetic tables: what each stage of WGANSampler gains, and how it stands beside its peers."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

from sklearn_ml480 import MLPClassifier, WGANSampler
from sklearn_ml480.generative.gan._calibration import calibrate
from sklearn_ml480.metrics import two_sample_auc

from ..harness import Row, Settings, benchmark, cpu_time, quiet

TABLES = ["adult", "credit_default", "diamonds", "magic", "online_shoppers", "power_plant"]
REGRESSION = {"diamonds", "power_plant"}
MAX_TEST_ROWS, PEER_ROWS, CTGAN_EPOCHS = 8000, 2000, 50


class Judge:
    """Scores draws against one table's training and test rows."""

    def __init__(self, settings: Settings, name: str, max_rows: int | None = None) -> None:
        table = settings.table(name)
        table = table.drop(columns="split", errors="ignore")
        # Published draws of adult come from models that were fitted on half of it.
        share = 0.5 if name == "adult" else 0.25
        train, test = train_test_split(table, test_size=share, random_state=0)
        max_rows = 500 if settings.quick else max_rows
        self.train, self.test = train[:max_rows], test[: max_rows or MAX_TEST_ROWS]
        self.is_regression = name in REGRESSION
        text = table.columns.difference(table.select_dtypes("number").columns)
        self.dtypes = {c: table[c].fillna("?").astype("category").dtype for c in text}
        self.search = NearestNeighbors(n_neighbors=1).fit(self.points(self.train))
        self.near = np.quantile(self.nearest(self.test), 0.05)

    def typed(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.fillna(dict.fromkeys(self.dtypes, "?")).astype(self.dtypes)

    def points(self, rows: pd.DataFrame) -> Any:
        numbers = self.train.drop(columns=list(self.dtypes))
        standard = (rows[numbers.columns] - numbers.mean()) / numbers.std().replace(0, 1)
        points = pd.get_dummies(self.typed(rows).assign(**standard))
        return points.to_numpy(np.float64)

    def nearest(self, rows: pd.DataFrame) -> Any:
        return self.search.kneighbors(self.points(rows[:MAX_TEST_ROWS]))[0][:, 0]

    def aucs(self, draws: pd.DataFrame) -> dict[str, float]:
        real, fake = self.typed(self.test), self.typed(draws[: len(self.test)])
        trees = ExtraTreesClassifier(50, min_samples_leaf=3, random_state=0)
        network = MLPClassifier((96, 96), n_networks=1, max_iter=15, random_state=0)
        with quiet():
            return {
                "Boosting": two_sample_auc(real, fake),
                "Extra trees": two_sample_auc(*map(self.points, (real, fake)), estimator=trees),
                "MLP": two_sample_auc(real, fake, estimator=network),
            }

    def usefulness(self, rows: pd.DataFrame) -> str:
        regressor = self.is_regression
        model = HistGradientBoostingRegressor if regressor else HistGradientBoostingClassifier
        X, X_test = (self.typed(part).drop(columns="target") for part in (rows, self.test))
        fitted = model(random_state=0).fit(X, rows["target"])
        return f"{100 * fitted.score(X_test, self.test['target']):.1f}"

    def use_and_copies(self, draws: pd.DataFrame) -> Row:
        return {
            "Score (real rows')": f"{self.usefulness(draws)} ({self.usefulness(self.train)})",
            "Near-copies (%)": f"{100 * np.mean(self.nearest(draws) <= self.near):.1f}",
        }


def stages(model: WGANSampler) -> Iterator[tuple[str, WGANSampler]]:
    """Yield a fitted sampler without its last two stages, without its last, and whole."""
    start, game = copy.deepcopy(model), copy.deepcopy(model)
    start._rejection = game._rejection = None
    if model.best_iter_:
        generator, _ = start._networks()
        generator.forget()
        start._calibration = calibrate(start._codec, *generator.draw(np.zeros(100_000, int), 0))
    yield "start", start
    if model.best_iter_:
        yield f"+ game, {model.best_iter_} updates", game
    yield "+ rejection", model


def fitted(train: pd.DataFrame, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return cpu_time(WGANSampler(random_state=0, **options).fit, train)


@benchmark("WGANSampler: the gain of each stage", one_thread=True)
def wgan_stages(settings: Settings) -> list[Row]:
    """One default fit for each table, on a random 75% of its rows, or half of adult's.

    Its draws are judged with the later stages taken off. There is no row for the game where the
    fit kept the untrained generator. Each AUC is the 3-fold AUC of a classifier that tells up to
    8,000 test rows from as many draws: 0.5 is perfect, and differences under 0.01 are noise. The
    classifiers are scikit-learn's histogram boosting and extra trees, and one `MLPClassifier`.

    The score is the test accuracy in percent, or 100 R² for diamonds and power plant, of boosting
    trained on as many draws as there are training rows. A near-copy is as near to a training row
    as the nearest 5% of the test rows are, so much more than 5 would mean memorisation. Times are
    CPU seconds on one thread.
    """
    rows = []
    for name in TABLES[:1] if settings.quick else TABLES:
        judge = Judge(settings, name)
        fitted(judge.train[:500])[1].sample()  # compiles
        seconds, model = fitted(judge.train)
        for stage, sampler in stages(model):
            draws = sampler.sample(len(judge.train), random_state=0)
            aucs = {key: f"{auc:.3f}" for key, auc in judge.aucs(draws).items()}
            rows.append({"Table": name, "Stage": stage, **aucs, **judge.use_and_copies(draws)})
            rows[-1] |= {"Fit (s)": "", "100,000 draws (s)": ""}
        drawing = cpu_time(model.sample, 100 if settings.quick else 100_000).seconds
        rows[-1] |= {"Fit (s)": f"{seconds:.1f}", "100,000 draws (s)": f"{drawing:.1f}"}
    return rows


@benchmark("The classic WGAN: the game alone, from Gaussian noise", one_thread=True)
def wgan_classic(settings: Settings) -> list[Row]:
    """`WGANSampler(n_components=1, rejection=False)`, on the splits above.

    The AUCs are those of the boosting classifier. Time is CPU seconds on one thread.
    """
    rows = []
    for name in ("magic", "power_plant"):
        judge = Judge(settings, name)
        short = {"max_iter": 2} if settings.quick else {}
        seconds, model = fitted(judge.train, n_components=1, rejection=False, **short)
        before, after = (
            two_sample_auc(judge.test, sampler.sample(len(judge.test), random_state=0))
            for sampler in (next(stages(model))[1], model)
        )
        rows.append(
            {
                "Table": name,
                "AUC at the start": f"{before:.3f}",
                "AUC after the game": f"{after:.3f}",
                "Updates": model.n_iter_,
                "Fit (s)": f"{seconds:.0f}",
            }
        )
    return rows


def arfpy_draws(train: pd.DataFrame) -> pd.DataFrame:
    from arfpy.arf import arf

    # arfpy 0.1.1 calls np.in1d, which NumPy has removed, and looks its columns up by position.
    np.random.seed(0)  # noqa: NPY002
    with mock.patch.object(np, "in1d", np.isin, create=True):
        model = arf(train.set_axis(range(train.shape[1]), axis=1), verbose=False)
    model.forde()
    draws = model.forge(len(train)).set_axis(train.columns, axis=1)
    whole = train.select_dtypes("integer").dtypes
    return draws.round(dict.fromkeys(whole.index, 0)).astype(whole)


def ctgan_draws(train: pd.DataFrame, epochs: int) -> pd.DataFrame:
    from ctgan import CTGAN

    text = train.select_dtypes("category").columns.tolist()
    model = CTGAN(epochs=epochs, enable_gpu=False)
    model.set_random_state(0)
    model.fit(train.astype(dict.fromkeys(text, object)), text)
    return model.sample(len(train))


@benchmark("WGANSampler against arfpy and CTGAN", one_thread=True)
def wgan_peers(settings: Settings) -> list[Row]:
    """All three are fitted on the same 2,000 training rows, since the peers are slow on more.

    arfpy (adversarial random forests) is at its defaults, with its draws of integers rounded.
    CTGAN trains for 50 epochs, not its default of 300, and is meant for larger tables: **this says
    nothing of CTGAN trained to the end.** The AUC is the worst of the three classifiers' above, on
    2,000 test rows, and the other columns are as above. Times are for fitting and 2,000 draws.
    """
    rows, epochs = [], 1 if settings.quick else CTGAN_EPOCHS
    for name in TABLES[:1] if settings.quick else TABLES:
        judge = Judge(settings, name, PEER_ROWS)
        fitted(judge.train[:500])[1].sample()  # compiles
        samplers = {
            "WGANSampler": lambda train: fitted(train)[1].sample(len(train), random_state=0),
            "arfpy": arfpy_draws,
            "CTGAN": lambda train: ctgan_draws(train, epochs),
        }
        for sampler, draw in samplers.items():
            with warnings.catch_warnings(action="ignore"):
                seconds, draws = cpu_time(draw, judge.typed(judge.train))
            auc = f"{max(judge.aucs(draws).values()):.3f}"
            rows.append({"Table": name, "Sampler": sampler, "Worst AUC": auc})
            rows[-1] |= judge.use_and_copies(draws) | {"Time (s)": f"{seconds:.1f}"}
    return rows

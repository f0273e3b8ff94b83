"""LLE beside scikit-learn's LocallyLinearEmbedding."""

import warnings
from functools import partial
from unittest import mock

import numpy as np
from scipy.linalg import cholesky, subspace_angles
from sklearn.datasets import load_wine, make_swiss_roll
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_ml480 import LLE
from sklearn_ml480.manifold import _eigensolvers

from .datasets import fashion_mnist
from .harness import Row, Settings, benchmark, best_time, machine_gflops, peak_memory, time_in_turn


@benchmark("LLE: time and memory")
def lle_speed(settings: Settings) -> list[Row]:
    """A fit on a Swiss roll with 12 neighbours and every core; the best of two. The angle is the
    largest between the two embeddings' subspaces, in radians. Memory is the rise in the peak.
    """
    rows = []
    cases = [
        ("standard", 5_000),
        ("standard", 50_000),
        ("modified", 5_000),
        ("ltsa", 5_000),
        ("hessian", 5_000),
    ]
    for method, n_rows in cases:
        X, _ = make_swiss_roll(n_rows // 10 if settings.quick else n_rows, random_state=0)
        jobs = {
            name: partial(kind(n_neighbors=12, method=method, n_jobs=-1).fit_transform, X)
            for name, kind in [("ours", LLE), ("peer", LocallyLinearEmbedding)]
        }
        ours, peer = time_in_turn(jobs, repeats=2).values()
        rows.append(
            {
                "Method": method,
                "Rows": f"{len(X):,}",
                "Ours (s)": ours.seconds,
                "scikit-learn (s)": peer.seconds,
                "Speed-up": peer.seconds / ours.seconds,
                "Angle": f"{subspace_angles(ours.result, peer.result).max():.0e}",
                "Ours (MiB)": peak_memory(jobs["ours"]),
                "scikit-learn (MiB)": peak_memory(jobs["peer"]),
            }
        )
    return rows


@benchmark("LLE: distance from the arithmetic limit")
def lle_limit(settings: Settings) -> list[Row]:
    """A fit on the Swiss roll, and within it SciPy's sparse LU factorisation, which runs on one
    core. Its operations are counted from the factors, and its time includes the ordering. The
    limit is the float64 rate of a large matrix product on all cores.
    """
    X, _ = make_swiss_roll(5_000 if settings.quick else 50_000, random_state=0)
    with mock.patch.object(_eigensolvers, "splu", wraps=_eigensolvers.splu) as spy:
        fit = best_time(partial(LLE(n_neighbors=12).fit, X), repeats=2)
    factor = partial(_eigensolvers.splu, *spy.call_args.args, **spy.call_args.kwargs)
    seconds, lu = best_time(factor, repeats=2)
    below, beside = (np.diff(part.indptr) - 1.0 for part in (lu.L.tocsc(), lu.U.tocsr()))
    gflops = float(below @ (2 * beside + 1)) / seconds / 1e9
    return [
        {
            "Rows": f"{len(X):,}",
            "Fit (s)": fit.seconds,
            "Factoring (s)": seconds,
            "Its GFLOP/s": gflops,
            "Share of the limit": f"{gflops / machine_gflops(np.float64):.1%}",
        }
    ]


def dense_cholesky(n: int) -> None:
    matrix = np.full((n, n), 0.5, order="F")
    np.fill_diagonal(matrix, 1)
    cholesky(matrix, overwrite_a=True, check_finite=False)


@benchmark("LLE: data of many dimensions")
def lle_filled(settings: Settings) -> list[Row]:
    """A fit with 12 neighbours, beside LAPACK's Cholesky factorisation of a dense matrix with as
    many rows, each run once on every core. The sparse factors of such data fill in, and
    scikit-learn takes many minutes. So the angle between our subspace and that of its dense solver,
    in radians, is measured on the first 3,000 rows.
    """
    shrink = 10 if settings.quick else 1
    cases = {
        "Normal": np.random.default_rng(0).normal(size=(15_000 // shrink, 10)),
        "Fashion-MNIST": fashion_mnist()[0][: 20_000 // shrink].reshape(-1, 784) / 255,
    }
    rows = []
    for name, X in cases.items():
        model, sample = LLE(n_neighbors=12), X[: 3000 // shrink]
        peer = LocallyLinearEmbedding(n_neighbors=12, eigen_solver="dense")
        angle = subspace_angles(model.fit_transform(sample), peer.fit_transform(sample)).max()
        jobs = {"ours": partial(model.fit, X), "dense": partial(dense_cholesky, len(X))}
        ours, dense = time_in_turn(jobs, repeats=1).values()
        rows.append(
            {
                "Data": name,
                "Rows x columns": f"{len(X):,} x {X.shape[1]}",
                "Fit (s)": ours.seconds,
                "Cholesky (s)": dense.seconds,
                "Ratio": ours.seconds / dense.seconds,
                "Angle": f"{angle:.0e}",
            }
        )
    return rows


@benchmark("LLE: a grid search on small data")
def lle_small_search(settings: Settings) -> list[Row]:
    """Wine, scaled, embedded and classified; three values of `n_neighbors` on five folds."""
    X, y = load_wine(return_X_y=True)

    def search(embedding: object) -> float:
        steps = [("scale", StandardScaler()), ("lle", embedding), ("knn", KNeighborsClassifier())]
        with warnings.catch_warnings(action="ignore"):
            grid = {"lle__n_neighbors": [8, 15, 25]}
            return GridSearchCV(Pipeline(steps), grid).fit(X, y).best_score_

    jobs = {"ours": partial(search, LLE()), "peer": partial(search, LocallyLinearEmbedding())}
    ours, peer = time_in_turn(jobs).values()
    return [
        {
            "Ours (s)": ours.seconds,
            "scikit-learn (s)": peer.seconds,
            "Speed-up": peer.seconds / ours.seconds,
            "Our accuracy": ours.result,
            "Its accuracy": peer.result,
        }
    ]

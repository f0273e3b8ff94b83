"""Shapley values by their definition, and a model that is any function."""

import math

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from sklearn_ml480 import ShapleyExplainer


def coalitions(n_players):
    return (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)


def by_definition(worth, n_players):
    """``worth`` takes one boolean mask."""
    masks = coalitions(n_players)
    table, values = np.array([worth(mask) for mask in masks], dtype=float), np.zeros(n_players)
    share = np.array([1 / math.comb(n_players - 1, size) for size in range(n_players)]) / n_players
    for j in range(n_players):
        without = np.flatnonzero(~masks[:, j])
        values[j] = share[masks[without].sum(axis=1)] @ (table[without + 2**j] - table[without])
    return values


def of_model(function, background, x):
    return by_definition(lambda mask: function(np.where(mask, x, background)).mean(), len(x))


def antithetic_contributions(value, permutation):
    """Each player's marginal contribution, averaged over a permutation and its reverse."""
    contributions = np.zeros(len(permutation))
    for players in permutation, permutation[::-1]:
        coalition = np.zeros(len(players), dtype=bool)
        for j in players:
            without = value(coalition)
            coalition[j] = True
            contributions[j] += (value(coalition) - without) / 2
    return contributions


def knn_shapley(matches, k):
    """The closed form for one query and no ties. ``matches`` is by rank, the nearest first."""
    a = 1 / np.maximum(np.arange(1, len(matches) + 1), k)
    displaced = matches[1:] * (a[:-1] - a[1:])
    return matches * a - np.append(np.cumsum(displaced[::-1])[::-1], 0)


class Function(BaseEstimator):
    def __init__(self, function):
        self.function, self.calls_ = function, []

    def fit(self, X, y=None):
        return self

    def predict(self, X):
        self.calls_.append(len(X))
        return self.function(X)


def explainer_of(function, background, sample_weight=None, **options):
    explainer = ShapleyExplainer(FrozenEstimator(Function(function)), **options)
    return explainer.fit(background, sample_weight=sample_weight)


def tangled(X):
    """Interactions of every order among all columns but the last."""
    used = X[:, :-1]
    return np.tanh(used @ np.linspace(-0.7, 1, used.shape[1])) + used[:, :3].prod(axis=1) / 4


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)

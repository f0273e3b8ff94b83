"""A picture of a fitted mixture: its components, their profiles, and the BIC curve."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..._base.estimator import public
from ..._base.plotting import pyplot
from ..._base.types import Floats, Indices
from ..._data.columns import column_positions
from ..._kernels.gaussian.covariances import variances_of
from ._estimator import GMMEM

# More points would only hide each other, and more components leave no room for text in the cells.
MAX_POINTS, MAX_ANNOTATED = 2000, 12
LABELS_PER_COLUMN = 3


class Trait(NamedTuple):
    """A numeric column or one label, in each component."""

    name: str
    text: list[str]
    difference: Floats  # from the overall mean, in overall standard deviations


@public
class MixtureDisplay:
    """A plot of a mixture's components, of what sets each apart, and of the BIC of each count.

    Build one with :meth:`from_estimator`. Plotting needs matplotlib.

    Parameters
    ----------
    weights : ndarray of shape (n_components,)
        The components' probabilities.
    profile_names : list of str
        The numeric columns and the labels that are shown.
    profile : ndarray of shape (n_shown, n_components)
        How far each component lies from the overall mean, in overall standard deviations.
    profile_text : list of lists of str
        What is written in each cell: a mean, or a label's probability.
    plane : dict, default=None
        A view of two numeric columns: their ``names``, some rows as ``points`` with the
        ``components`` of these, and the components' ``means`` and ``covariances``. Without it,
        the weights are drawn as bars.
    bic_path : ndarray of shape (n_counts,), default=None
        The criterion for 1, 2, ... components.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        Those of the components, the profiles and, if there is one, the BIC curve.
    image_ : matplotlib AxesImage
        The profiles.
    line_ : matplotlib Line2D or None
        The BIC curve.
    figure_ : matplotlib Figure
        The figure.

    See Also
    --------
    GMMEM : The mixture.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_ml480 import GMMEM, MixtureDisplay
    >>> X = load_iris(as_frame=True).data
    >>> display = MixtureDisplay.from_estimator(GMMEM(3, random_state=0).fit(X), X)
    >>> display.profile_names[0]
    'petal length (cm)'
    """

    def __init__(
        self,
        *,
        weights: Floats,
        profile_names: list[str],
        profile: Floats,
        profile_text: list[list[str]],
        plane: dict[str, Any] | None = None,
        bic_path: Floats | None = None,
    ) -> None:
        self.weights = weights
        self.profile_names = profile_names
        self.profile = profile
        self.profile_text = profile_text
        self.plane = plane
        self.bic_path = bic_path

    @classmethod
    def from_estimator(
        cls,
        estimator: GMMEM,
        X: Any,
        *,
        features: Any = None,
        max_display: int = 15,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted mixture. The BIC curve needs one fitted with ``n_components="auto"``.

        Parameters
        ----------
        estimator : fitted GMMEM
            The mixture.
        X : array-like or frame of shape (n_samples, n_features)
            Rows to draw, in the colour of their likeliest component.
        features : pair of int or str, default=None
            The numeric columns to draw them in; by default, those where components differ most.
        max_display : int, default=15
            The most numeric columns and labels in the profiles. Those that differ most are shown,
            with at most three labels of one column.
        ax : sequence of matplotlib Axes, default=None
            One for each panel; by default they are made in a new figure.

        Returns
        -------
        display : MixtureDisplay
            The values and their artists.
        """
        if not isinstance(estimator, GMMEM):
            raise TypeError(f"estimator must be a GMMEM, not a {type(estimator).__name__}.")
        check_is_fitted(estimator)
        if max_display < 1:
            raise ValueError(f"max_display must be at least 1, got {max_display}.")
        estimator._check_fitted()
        names, weights = estimator._column_names(), np.asarray(estimator.weights_)
        titles = [name if isinstance(name, str) else f"x{name}" for name in names]
        traits = [_traits(estimator, j, title) for j, title in enumerate(titles)]

        def spread(trait: Trait) -> float:
            return float(weights @ trait.difference**2)

        numeric = np.flatnonzero(estimator._roles.is_numeric).tolist()
        pair = sorted(numeric, key=lambda j: -spread(traits[j][0]))[:2]
        if features is not None:
            pair = column_positions(features, names, "features")
            if len(pair) != 2 or len(set(pair) & set(numeric)) != 2:
                raise ValueError(f"features must name two numeric columns, got {features!r}.")
        shown = sorted((t for column in traits for t in column), key=spread, reverse=True)
        shown = shown[:max_display]
        return cls(
            weights=weights,
            profile_names=[trait.name for trait in shown],
            profile=np.array([trait.difference for trait in shown]),
            profile_text=[trait.text for trait in shown],
            plane=_plane(estimator, X, pair, titles) if len(pair) == 2 else None,
            bic_path=getattr(estimator, "bic_path_", None),
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on a sequence of axes, one for each panel, or in a new figure."""
        plt, k = pyplot(), len(self.weights)
        widths = [4, 2.5 + 0.6 * min(k, MAX_ANNOTATED)] + [3] * (self.bic_path is not None)
        if ax is None:
            size = sum(widths) + 1, max(4, 1 + 0.28 * len(self.profile))
            ax = plt.subplots(
                1, len(widths), figsize=size, width_ratios=widths, layout="constrained"
            )[1]
        self.axes_: Any = np.ravel(ax)
        if len(self.axes_) != len(widths):
            raise ValueError(f"ax must hold {len(widths)} axes, not {len(self.axes_)}.")
        self.figure_ = self.axes_[0].figure
        colors = plt.get_cmap("tab10" if k <= 10 else "tab20")(np.arange(k) % 20)
        if self.plane is None:
            self.axes_[0].bar(range(k), self.weights, color=colors, tick_label=range(k))
            self.axes_[0].set(xlabel="Component", ylabel="Weight")
        else:
            _plot_plane(self.axes_[0], colors, **self.plane)
        self.axes_[0].set_title("Components")
        self._plot_profile(self.axes_[1])
        self.line_ = None
        if self.bic_path is not None:
            last = self.axes_[2]
            (self.line_,) = last.plot(np.arange(len(self.bic_path)) + 1, self.bic_path, ".-")
            last.axvline(k, color="0.5", linestyle=":")
            last.set(xlabel="Number of components", title="BIC")
            last.xaxis.get_major_locator().set_params(integer=True)
        return self

    def _plot_profile(self, ax: Any) -> None:
        self.image_ = ax.imshow(self.profile, cmap="RdBu_r", vmin=-2, vmax=2, aspect="auto")
        self.figure_.colorbar(self.image_, label="Standard deviations from the overall mean")
        ax.set_yticks(range(len(self.profile)), self.profile_names, parse_math=False)
        ax.set(xlabel="Component", title="Profiles")
        if len(self.weights) > MAX_ANNOTATED:
            ax.xaxis.get_major_locator().set_params(integer=True)
            return
        ax.set_xticks(
            range(len(self.weights)), [f"{c}\n{w:.0%}" for c, w in enumerate(self.weights)]
        )
        for (row, c), difference in np.ndenumerate(self.profile):
            color = "white" if abs(difference) > 1.2 else "black"
            ax.text(
                c, row, self.profile_text[row][c], ha="center", va="center", color=color, size=8
            )


def _traits(model: GMMEM, j: int, title: str) -> list[Trait]:
    """Return a numeric column's trait, or those of a category's most distinctive labels."""
    weights, roles = model.weights_, model._roles
    if roles.is_numeric[j]:
        means, kind = model.means_[:, j], _kind(model, j)
        variances = variances_of(model._mixture().gaussians.covariances)
        offsets = means - weights @ means
        total = weights @ (variances[:, roles.is_numeric[:j].sum()] + offsets**2)
        return [Trait(title, [_text(mean, kind) for mean in means], offsets / np.sqrt(total))]
    if not roles.is_categorical[j]:
        return []
    shares, labels = model.category_probabilities_[j], model.categories_[j]
    overall = weights @ shares
    differences = (shares - overall) / np.sqrt(np.maximum(overall * (1 - overall), 1e-12))
    # Of two labels, one tells as much as both.
    best = np.argsort(-(weights @ differences**2))[:LABELS_PER_COLUMN] if len(labels) != 2 else [1]
    return [
        Trait(f"{title} = {labels[i]}", [f"{p:.0%}" for p in shares[:, i]], differences[:, i])
        for i in best
    ]


def _kind(model: GMMEM, j: int) -> str:
    return model._features[j].kind if model._features else "number"


def _text(value: float, kind: str) -> str:
    if kind in ("time", "zoned time"):
        return str(np.datetime64(round(value), "s").astype("M8[D]"))
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def _plane(model: GMMEM, X: Any, pair: list[int], titles: list[str]) -> dict[str, Any]:
    points, components = model._read_query(X)[:, pair], model.predict(X)
    kept = np.random.default_rng(0).permutation(len(points))[:MAX_POINTS]
    covariances = model._mixture().gaussians.covariances
    own = model._roles.is_numeric.cumsum()[pair] - 1
    covariances = covariances[:, own]
    is_full = covariances.ndim == 3
    return {
        "names": [titles[j] + " (seconds)" * (_kind(model, j) != "number") for j in pair],
        "points": points[kept],
        "components": components[kept],
        "means": model.means_[:, pair],
        "covariances": covariances[:, :, own] if is_full else covariances[:, None] * np.eye(2),
    }


def _plot_plane(
    ax: Any,
    colors: Floats,
    names: list[str],
    points: Floats,
    components: Indices,
    means: Floats,
    covariances: Floats,
) -> None:
    """Draw the rows, and each component's number inside its ellipse of two deviations."""
    ax.scatter(*points.T, c=colors[components], s=8, alpha=0.5, linewidths=0)
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = 2 * np.array([np.cos(angles), np.sin(angles)])
    for c, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        ax.plot(*(mean[:, None] + np.linalg.cholesky(covariance) @ circle), color=colors[c])
        ax.text(*mean, str(c), ha="center", va="center", weight="bold")
    ax.set(xlabel=names[0], ylabel=names[1])

"""scikit-learn's fitted trees as plain arrays, since their pickles break between its versions."""

import functools
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields
from scipy import sparse
from sklearn.base import is_classifier

MARK = "__scikit_learn_tree__"
NODE_FIELDS = [
    "left_child",
    "right_child",
    "feature",
    "threshold",
    "impurity",
    "n_node_samples",
    "weighted_n_node_samples",
    "missing_go_to_left",
]


def pack_trees(value: Any) -> Any:
    """Return a value with each fitted tree in it, or in its lists and dicts, as a plain dict."""
    is_tree = type(value).__module__ == "sklearn.tree._classes" and hasattr(value, "tree_")
    # Splits on categories hold more than NODE_FIELDS, so those trees keep their own form.
    if not is_tree or getattr(value, "is_categorical_", None) is not None:
        return _map_items(pack_trees, value)
    state = value.tree_.__getstate__()
    return {
        MARK: type(value).__name__,
        "attributes": {name: item for name, item in vars(value).items() if name != "tree_"},
        "n_classes": value.tree_.n_classes.tolist(),
        "max_depth": state["max_depth"],
        # One array, since joblib's mmap_mode holds a file open for each.
        "nodes": repack_fields(state["nodes"][NODE_FIELDS]),
        "values": state["values"],
    }


def unpack_trees(value: Any) -> Any:
    """Undo :func:`pack_trees`, in the layout of the scikit-learn that is installed."""
    if type(value) is not dict or MARK not in value:
        return _map_items(unpack_trees, value)
    attributes = value["attributes"]
    tree = copy(_stump(value[MARK], attributes["n_features_in_"], tuple(value["n_classes"])))
    # A tree's state may be set only once: its buffers do not grow a second time.
    make_empty, shape, stump_state = tree.tree_.__reduce__()
    vars(tree).update(attributes, tree_=make_empty(*shape))
    # Any further fields take the values that the stump has at its root and in its last leaf.
    is_leaf = value["nodes"]["left_child"] < 0
    nodes = stump_state["nodes"][np.where(is_leaf, -1, 0)]
    for field in NODE_FIELDS:
        nodes[field] = value["nodes"][field]
    tree.tree_.__setstate__(
        {
            "max_depth": value["max_depth"],
            "node_count": len(nodes),
            "nodes": nodes,
            "values": np.ascontiguousarray(value["values"]),
        }
    )
    return tree


def _map_items(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(function, value))
    return value


@functools.lru_cache(maxsize=16)
def _stump(class_name: str, n_features: int, n_classes: tuple[int, ...]) -> Any:
    """Return a tree with one split, and the numbers of columns and classes of a saved one."""
    import sklearn.tree  # slow to import, and most models hold no tree

    stump = getattr(sklearn.tree, class_name)(max_depth=1, max_features=None, random_state=0)
    n_labels = np.array(n_classes) if is_classifier(stump) else np.full(len(n_classes), 2)
    y = np.arange(2 * n_labels.max())[:, None] % n_labels
    return stump.fit(sparse.eye_array(len(y), n_features, format="csc"), y)

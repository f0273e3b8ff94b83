"""Bring the state of a model saved in an earlier format up to the current one."""

import inspect
import io
import itertools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

State = dict[str, Any]


def migrate(cls: type, state: State, version: int) -> None:
    """Change ``state`` in place. A user's subclass is migrated as the classes that it extends."""
    if version < 3:
        for base in cls.__mro__:
            if base.__module__.startswith("sklearn_ml480") and base.__name__ in FROM_FORMAT_2:
                FROM_FORMAT_2[base.__name__](state)
        _default_new_parameters(cls, state)


def _default_new_parameters(cls: type, state: State) -> None:
    """Give its default to each parameter that the saved model did not have yet."""
    for base in cls.__mro__:
        if base.__module__ == "sklearn_ml480":
            for name, parameter in inspect.signature(base).parameters.items():
                if parameter.default is not parameter.empty:
                    state.setdefault(name, parameter.default)


def _no_outlier_ranges(state: State) -> None:
    if "mean_" in state:
        state["ranges_"] = np.repeat([[-np.inf], [np.inf]], len(state["mean_"]), axis=1)


def _booster(state: State) -> None:
    if "estimators_" in state:
        state["target_statistics_"] = []


def _no_column_is_a_category(state: State) -> None:
    if "means_" in state:
        state["category_probabilities_"] = [None] * state["n_features_in_"]


def _gaussian_mixture(state: State) -> None:
    """Record the matrices' checksums, by which a later assignment is noticed."""
    _no_column_is_a_category(state)
    if "means_" in state:
        state["_checksums"] = {
            name: zlib.crc32(np.asarray(state[name], "<f8").tobytes())
            for name in ("covariances_", "precisions_cholesky_", "precisions_")
            if name in state
        }


def _regressor_booster(state: State) -> None:
    """Lay the trees end to end, in nodes that have room for sets of categories."""
    _booster(state)
    if "estimators_" not in state:
        return
    members = state.pop("estimators_")
    if "init_score_" in state:
        members = [member for each_round in members for member in each_round]
        state.setdefault("_fitted_loss", None)
        settings = {name: state[name] for name in ("learning_rate", "max_depth")}
        state["_settings"] = [settings | {"n_estimators": len(state["train_score_"])}]
    state.update(nodes_=None, roots_=None, _clones=members)
    if not isinstance(members[0], dict):
        names = ["feature", "left", "threshold", "categories", "value", "gain", "n_rows"]
        kinds = ["i4", "i4", "f8", "u8", "f8", "f8", "f8"]
        old = np.concatenate(members)
        nodes = np.zeros(len(old), [*zip(names, kinds, strict=True), ("missing_right", "?")])
        for name in old.dtype.names or ():
            nodes[name] = old[name]
        state.update(nodes_=nodes, roots_=np.cumsum([0, *map(len, members)]), _clones=[])


def _adaboost(state: State) -> None:
    _booster(state)
    if state.get("_response", "unfitted") is None:
        state["estimators_"] = [stump | {"categories": 0} for stump in state["estimators_"]]
    if "_response" in state:
        state["_positive"] = None  # every member was fitted to 0 and 1
        state["_hypotheses"] = state.pop("estimators_")


def _bagger(state: State) -> None:
    if "estimators_" in state:
        state["_draws"], state["_is_soft"] = [], True


def _lle(state: State) -> None:
    if "embedding_" in state:
        state["effective_metric_"], state["_takes_gaps"] = state["metric"], False


def _neighbors(state: State) -> None:
    if "effective_metric_" in state:
        state["_takes_gaps"] = state["effective_metric_"] == "nan_euclidean"


def _no_limits(like: Any) -> State:
    """Format 2 clipped no placeholders."""
    return {"low": np.full(len(like), -np.inf), "high": np.full(len(like), np.inf)}


def _with_limits(scaling: State) -> State:
    return scaling | _no_limits(scaling["center"])


def _input_scaling(state: State) -> None:
    if state.get("input_scaling_") is not None:
        state["input_scaling_"] = _with_limits(state["input_scaling_"])


def _perceptron(state: State) -> None:
    _input_scaling(state)
    if "coefs_" in state:
        state["_pool"] = state["_inputs"] = None
        state["embeddings_"] = state["coefs_"][0][:0]
        state["lookup_table_"] = np.empty((0, 1, 0), np.float32)
        state["n_networks_"] = state["_n_bins"] = 1
        state.update(_slope=0.01, _float="float64", _is_linear=False, _folded={})
        state["_is_small_and_open"] = False
        state["_strength"] = state.pop("_level")
        state["_activation"] = state["_structure"]["activation"]
        state["_hidden_sizes"] = state["_structure"]["hidden_layer_sizes"]


def _mixture_density(state: State) -> None:
    _input_scaling(state)
    if "_structure" in state:
        units = np.ones((state["_structure"]["n_components"], state["n_outputs_"]))
        state["_structure"] = state["_structure"] | {"units": units}
        state["_inputs"] = None
        state["lookup_table_"] = np.empty((0, len(state["coefs_"][0]), 0), np.float32)


def _limits_beside(name: str) -> Callable[[State], None]:
    def migrate(state: State) -> None:
        if name in state:
            state["_limits"] = np.stack(list(_no_limits(state[name]).values()))

    return migrate


def _node_classifier(state: State) -> None:
    if graph := state.get("_graph_state"):
        state["_graph_state"] = graph | {"scaling": _with_limits(graph["scaling"])}


def _graph_classifier(state: State) -> None:
    if scales := state.get("_scales"):
        state["_scales"] = scales | {key: _with_limits(scales[key]) for key in ("nodes", "edges")}


def _add_column_parts(columns: State) -> None:
    """Give a flow's column map no gaps, no cells at its bounds and no constant columns."""
    n_columns = len(columns["origin"])
    columns["knots"] = [np.empty((2, 0)) for _ in range(n_columns)]
    columns["constant_cells"] = np.zeros(n_columns)
    columns["edge_widths"] = np.zeros((2, n_columns))
    columns["edge_powers"], columns["kept_shares"] = np.ones((2, 2, n_columns))
    columns["extremes"] = np.repeat([[-np.inf], [np.inf]], n_columns, axis=1)


def _flow(state: State) -> None:
    if "_state" in state:
        fitted = state["_state"]
        fitted["condition_names"] = None
        fitted["states"] = [{} for _ in fitted["order"]]  # every cell is continuous
        _add_column_parts(fitted["columns"])
        if "origin" in fitted["context"]:
            _add_column_parts(fitted["context"])


def _neural_density(state: State) -> None:
    if "_scaling" in state:
        n_columns = len(state["_scaling"]["centre"])
        state["_scaling"]["is_constant"] = np.zeros(n_columns, dtype=bool)
        state["_scaling"]["knots"] = [np.empty((2, 0)) for _ in range(n_columns)]


def _adversarial_sampler(state: State) -> None:
    if "_weights" in state:
        weights = state["_weights"] = dict(state["_weights"])
        spread = weights["generator.noise.spread"] = weights.pop("generator.encoding.colour")
        # The generator has a new input and a new output for each number, which it leaves unused.
        added, last = (0, len(spread)), f"generator.network.{2 * len(state['_hidden'])}"
        for name, padding in [
            ("generator.network.0.weight", [(0, 0), added]),
            (f"{last}.weight", [added, (0, 0)]),
            (f"{last}.bias", [added]),
        ]:
            weights[name] = np.pad(weights[name], padding)
        state.update(_frequencies=[], _rejection=None, _n_neighbours=0)
        _sampler_without_rules(state)


def _sampler_without_rules(state: State) -> None:
    """The model draws every column of the table."""
    columns, layout = state.pop("_columns"), state.pop("_layout")
    classes = []
    if "classes_" in state:
        name = next(n for k in itertools.count() if (n := "y" + "_" * k) not in layout["names"])
        labels = state["classes_"].tolist()
        classes = [{"name": name, "labels": labels, "shares": state["_class_shares"]}]
    state["rules_"], state["identifiers_"] = [], []
    state["_table_fields"] = {
        "layout": layout,
        "marginals": columns + classes,
        "model_marginals": columns,
        "modelled": list(range(len(columns))),
    }


def _transport_map(state: State) -> None:
    """Turn the potentials of the squared distance into those of minus twice the inner product."""
    if "_state" in state:
        state["_state"]["target_columns"] = None
        for side in (state["_state"]["source"], state["_state"]["target"]):
            entered = (side["points"] - side["mean"]) / side["radius"]
            side["potential"] = side["potential"] - np.square(entered).sum(axis=1)


def _keep_fitted(*names: str) -> Callable[[State], None]:
    """Prediction reads a copy of these parameters, which ``set_params`` does not reach."""

    def migration(state: State) -> None:
        if "coef_" in state:
            state.update({f"_{name}": state[name] for name in names})

    return migration


def _trust_no_class(state: State) -> None:
    if "coef_" in state:
        state["trusted_"] = np.zeros(len(state["classes_"]), dtype=bool)


def _ignore_no_column(state: State) -> None:
    if "estimators_" in state:
        state["_constant"], state["_tables"] = np.empty(0, dtype=np.intp), None


def _abstaining_classifier(state: State) -> None:
    """With no ``abstain_label``, a format 2 model answers every row, also under ``max_risk``."""
    if "classes_" in state:
        state["_default_label"] = None
        state["_price"] = state["cost"] if state["max_risk"] is None else None
        state["max_risk_"], state["_path"] = state["max_risk"], None


def _leave_smooth_models_unclipped(state: Any) -> None:
    """The default causal models are dictionaries, nested in lists and in each other."""
    if isinstance(state, dict) and "knots" in state and "centre" in state:
        limits = np.outer([-np.inf, np.inf], np.ones(len(state["centre"])))
        state.update(limits=limits, tailed=np.arange(0), tail_unit=np.empty(0))
    elif isinstance(state, dict | list):
        for part in state.values() if isinstance(state, dict) else state:
            _leave_smooth_models_unclipped(part)


def _mean(state: State) -> None:
    if "mean_" in state:
        # Nothing records what a search for bounds clipped, so such a model's intervals are open.
        state["bounds_found_"] = np.full(len(state["mean_"]), state["bounds"] is not None)
        state["clipped_counts_"] = None


def _shapley_background(state: State) -> None:
    """Turn a background frame into the columns and the schema that ``write_table`` takes."""
    if "_background" not in state:
        return
    library, stored, state["_unread"] = state.pop("_form"), state["_background"], []
    if library == "numpy":
        return
    if library == "pandas":
        names, parts = stored["names"], list(map(_pandas_column, stored["columns"]))
    else:
        import polars

        table = polars.read_ipc(io.BytesIO(stored.tobytes()))
        names, parts = table.columns, list(map(_polars_column, table))
    state["_background"] = {
        "schema": {"library": library, "names": names, "dtypes": [dtype for _, dtype in parts]},
        "columns": [
            {"name": name, "kind": "other", "missing": np.zeros(len(column["values"]), bool)}
            | column
            for name, (column, _) in zip(names, parts, strict=True)
        ],
    }


def _pandas_column(stored: State) -> tuple[State, State]:
    if "type" in stored:
        return {"values": stored["values"]}, {"name": stored["type"]}
    labels, label_dtype = list(stored["categories"]["values"]), stored["categories"]["type"]
    dtype = {"labels": labels, "label_dtype": label_dtype, "ordered": stored["ordered"]}
    return {"kind": "category", "values": stored["values"], "levels": labels}, dtype


def _polars_column(series: Any) -> tuple[State, State]:
    kind, keys = series.dtype, ("time_unit", "time_zone", "precision", "scale")
    name = None if kind.is_nested() else type(kind).__name__
    options = {key: getattr(kind, key) for key in keys if hasattr(kind, key)}
    if name == "Enum":
        options["categories"] = list(kind.categories)
    cells = series.to_physical() if name in ("Date", "Datetime", "Duration") else series
    values = np.fromiter(cells.to_list(), object, len(cells))
    return {"values": values}, {"name": name, "options": options}


def _influence(state: State) -> None:
    if "_X" in state:
        state["_gaps"] = None


# By class name: a function that changes a format 2 state, fitted or not, into a format 3 one.
FROM_FORMAT_2: dict[str, Callable[[State], None]] = {
    "GMMEM": _gaussian_mixture,
    "StudentMixture": _no_column_is_a_category,
    "GMMImputer": _no_outlier_ranges,
    "AdaBoostHedge": _adaboost,
    "Bagger": _bagger,
    **dict.fromkeys(["KNN", "KNNRegressor"], _neighbors),
    "RegressorBooster": _regressor_booster,
    "LLE": _lle,
    **dict.fromkeys(["MLPClassifier", "MLPRegressor"], _perceptron),
    **dict.fromkeys(["RNNClassifier", "RNNRegressor", "EncoderDecoder"], _input_scaling),
    "MixtureDensityNetwork": _mixture_density,
    "CNNClassifier": _limits_beside("channel_mean_"),
    "RobustClassifier": _limits_beside("_center"),
    "GraphNodeClassifier": _node_classifier,
    "GraphClassifier": _graph_classifier,
    **dict.fromkeys(["FlowDensity", "FlowNoveltyDetector", "PotentialFlow"], _flow),
    **dict.fromkeys(["EnergyDensity", "VAE"], _neural_density),
    **dict.fromkeys(["WGANSampler", "GANSampler", "PotentialGAN"], _adversarial_sampler),
    "TransportMap": _transport_map,
    "BayesClassifier": _ignore_no_column,
    "LinearClassifier": _keep_fitted("loss"),
    "SurrogateAbstainingClassifier": _keep_fitted("loss", "cost"),
    "VariationalLossClassifier": _trust_no_class,
    "AbstainingClassifier": _abstaining_classifier,
    "BackdoorEffect": _leave_smooth_models_unclipped,
    "StructuralCausalModel": _leave_smooth_models_unclipped,
    "DPMean": _mean,
    "ShapleyExplainer": _shapley_background,
    "InfluenceExplainer": _influence,
}

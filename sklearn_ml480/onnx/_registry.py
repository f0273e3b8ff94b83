"""What skl2onnx asks of each estimator: its outputs, their shapes, and its nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper
from skl2onnx import _parse, update_registered_converter, update_registered_parser
from skl2onnx.common import data_types as types
from sklearn.base import BaseEstimator, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.validation import check_is_fitted

import sklearn_ml480 as ml

from .._base.types import Array
from .._base.wrappers import flatten
from . import _linear, _mixture, _mlp, _neighbors, _trees
from ._graph import Graph, Tensor, concatenate
from ._outputs import Classes, NotExportable

# Each takes a model and its rows in float64. A regressor's returns a column for each target.
CONVERTERS: dict[type, Callable[[Any, Tensor], Any]] = {
    ml.AdaBoostHedge: _trees.adaboost,
    ml.AdaBoostRegressor: _trees.weighted_median,
    ml.BaggingClassifier: _trees.bagged_classifier,
    ml.BaggingRegressor: _trees.tree_regressor,
    ml.GMMEM: _mixture.gaussian_mixture,
    ml.GradBoostClassifier: _trees.boosted_classifier,
    ml.GradBoostRegressor: _trees.tree_regressor,
    ml.KNN: _neighbors.neighbors_classifier,
    ml.KNNRegressor: _neighbors.neighbors_regressor,
    ml.L2Boost: _trees.tree_regressor,
    ml.LinearClassifier: _linear.linear_classifier,
    ml.LinearRegressor: _linear.linear_scores,
    ml.LogitBoost: _trees.boosted_classifier,
    ml.MLPClassifier: _mlp.mlp_classifier,
    ml.MLPRegressor: _mlp.mlp_regressor,
    ml.RandomForestClassifier: _trees.bagged_classifier,
    ml.RandomForestRegressor: _trees.tree_regressor,
    ml.RankBoost: _trees.tree_regressor,
}
CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "nocl": [False, True],
    "output_class_labels": [False, True],
    "raw_scores": [False, True],
}
MIXTURE_OPTIONS: dict[str, Any] = {"score_samples": [False, True], "transform": [False, True]}
LEAST_OPSET = 13
# The first version of the operators for classical models whose thresholds can be float64.
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 3


def register_converters() -> None:
    """Register every public estimator, so that those without a converter are refused by name."""
    for name in ml.__all__:  # type: ignore[attr-defined]
        cls = getattr(ml, name)
        if isinstance(cls, type) and issubclass(cls, BaseEstimator):
            options = CLASSIFIER_OPTIONS if is_classifier(cls()) else {}
            options = MIXTURE_OPTIONS if cls is ml.GMMEM else options
            update_registered_converter(
                cls, f"ML480{name}", _set_shapes, _convert, parser=_declare_outputs, options=options
            )
    for composite in (Pipeline, FeatureUnion, ColumnTransformer):
        update_registered_parser(composite, _marking_transformers(composite))


def _marking_transformers(composite: type) -> Callable[..., Any]:
    """Return skl2onnx's parser, which first tells each mixture inside if it is to transform."""
    parse = _parse.sklearn_parsers_map[composite]

    def parser(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
        if isinstance(model, Pipeline):
            parts = model.steps[:-1]
        else:
            parts = model.transformer_list if composite is FeatureUnion else model.transformers_
        for _, part, *_ in parts:
            for step in flatten(part):
                if type(step) is ml.GMMEM:
                    scope.add_options(id(step), {"transform": True})
        return parse(scope, model, inputs, custom_parsers=custom_parsers)

    return parser


def _refusal(model: Any, reason: Any) -> ValueError:
    return ValueError(f"{type(model).__name__} cannot be exported to ONNX: {reason}.")


def _check_model(model: Any) -> None:
    if type(model) not in CONVERTERS:
        names = ", ".join(cls.__name__ for cls in CONVERTERS)
        raise _refusal(model, f"it has no converter. These have one: {names}")
    if type(model) is ml.GMMEM:
        model._check_fitted()  # its parameters may have been assigned
    check_is_fitted(model)
    if others := {each.name: each.kind for each in model._features or () if each.kind != "number"}:
        raise _refusal(
            model,
            f"it was fitted on columns that are not numbers: {others}. Encode or drop them in an "
            "earlier step of a pipeline",
        )
    if getattr(model, "_time_units_", None):
        raise _refusal(model, "it was fitted on columns of times")
    if isinstance(getattr(model, "classes_", None), list):
        raise _refusal(model, "it has several class targets")


def _labels(model: Any) -> Array:
    """Return the classes as text or int64, which are the labels that ONNX has."""
    labels = np.array(model.classes_.tolist())
    if labels.dtype.kind == "U":
        return labels.astype(object)
    if labels.dtype.kind in "biuf" and np.abs(labels * 1.0).max() < 2**63:
        whole = labels.astype(np.int64)
        if (whole == labels).all():
            return whole
    raise _refusal(model, f"its labels, such as {labels[-1]!r}, are neither text nor integers")


def _float_type(inputs: list[Any]) -> type:
    is_double = any(isinstance(each.type, types.DoubleTensorType) for each in inputs)
    return types.DoubleTensorType if is_double else types.FloatTensorType


def _declare_outputs(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """Declare the outputs that skl2onnx gives the counterpart, under the same names."""
    _check_model(model)
    operator = scope.declare_local_operator(f"ML480{type(model).__name__}", model)
    operator.inputs, floats = inputs, _float_type(inputs)

    def declare(**kinds: Any) -> list[Any]:
        for name, kind in kinds.items():
            operator.outputs.append(scope.declare_local_variable(name, kind()))
        return list(operator.outputs)

    if type(model) is ml.GMMEM:
        options = scope.get_options(model, {"transform": False, "score_samples": False})
        if not options["transform"]:
            density = {"score_samples": floats} if options["score_samples"] else {}
            return declare(label=types.Int64TensorType, probabilities=floats, **density)
    if not is_classifier(model):
        return declare(variable=floats)
    options = scope.get_options(model, {"zipmap": True, "output_class_labels": False})
    label = types.StringTensorType if _labels(model).dtype == object else types.Int64TensorType
    if not hasattr(model, "predict_proba"):
        return declare(label=label, scores=floats)
    if options["zipmap"]:  # ZipMap takes only float32
        if options["output_class_labels"]:
            raise _refusal(model, "output_class_labels needs zipmap=False")
        outputs = declare(label=label, probabilities=types.FloatTensorType)
        return _parse._apply_zipmap(options["zipmap"], scope, model, outputs[1].type, outputs)
    classes = {"class_labels": label} if options["output_class_labels"] else {}
    return declare(label=label, probabilities=floats, **classes)


def _set_shapes(operator: Any) -> None:
    """Set the outputs' shapes, and the types that a meta-estimator's converter leaves open."""
    model, outputs = operator.raw_operator, list(operator.outputs)
    _check_model(model)
    n_rows = operator.inputs[0].get_first_dimension()
    if is_classifier(model):
        labels = _labels(model)
        label = types.StringTensorType if labels.dtype == object else types.Int64TensorType
        shapes = [(label, [n_rows]), (None, [n_rows, len(labels)]), (label, [len(labels)])]
    elif type(model) is ml.GMMEM:
        shares = (None, [n_rows, len(model.weights_)])
        shapes = [(types.Int64TensorType, [n_rows, 1]), shares, (None, [n_rows, 1])]
        shapes = shapes if len(outputs) > 1 else [shares]
    else:
        shapes = [(None, [n_rows, _n_targets(model)])]
    for output, (kind, shape) in zip(outputs, shapes, strict=False):
        declared = _float_type(operator.inputs if output.type is None else [output])
        output.type = (kind or declared)(shape)


def _n_targets(model: Any) -> int:
    if type(model) is ml.KNNRegressor:
        return model._y.shape[1]
    if type(model) is ml.LinearRegressor:
        return len(np.atleast_2d(model.coef_))
    return getattr(model, "n_outputs_", 1)


def _convert(scope: Any, operator: Any, container: Any) -> None:
    model, outputs = operator.raw_operator, list(operator.outputs)
    graph = Graph(scope.get_unique_variable_name, container.target_opset)
    try:
        if graph.opset < LEAST_OPSET:
            raise NotExportable(f"it needs a target_opset of at least {LEAST_OPSET}")
        result = CONVERTERS[type(model)](model, _read_inputs(graph, model, list(operator.inputs)))
        if is_classifier(model):
            options = container.get_options(model, {"raw_scores": False, "nocl": False})
            results = _class_outputs(model, result, options)
        elif isinstance(result, Classes):
            results = [result.ranking.op("ArgMax", axis=1), result.probabilities, result.scores]
            results = results if len(outputs) > 1 else [result.probabilities]
        else:
            results = [result]
        for output, tensor in zip(outputs, results, strict=False):
            if isinstance(output.type, types.FloatTensorType):
                tensor = tensor.astype(np.float32)
            graph.nodes.append(helper.make_node("Identity", [tensor.name], [output.full_name]))
        _add_nodes(graph, container)
    except NotExportable as reason:
        raise _refusal(model, reason) from None


def _read_inputs(graph: Graph, model: Any, inputs: list[Any]) -> Tensor:
    """Return the rows in float64. A frame comes as an input for each column, matched by name."""
    numbers = types.FloatTensorType, types.DoubleTensorType, types.BooleanTensorType
    for each in inputs:
        is_number = isinstance(each.type, numbers) or "Int" in type(each.type).__name__
        if not is_number or len(each.type.shape) != 2:
            raise NotExportable(f"its input {each.raw_name!r} is not a matrix of numbers")
    widths = [each.type.shape[1] for each in inputs]
    if all(isinstance(width, int) for width in widths) and sum(widths) != model.n_features_in_:
        raise NotExportable(f"it takes {model.n_features_in_} columns, and is given {sum(widths)}")
    names, by_name = getattr(model, "feature_names_in_", []), {x.raw_name: x for x in inputs}
    if len(inputs) > 1 and by_name.keys() & set(names):
        if by_name.keys() != set(names):
            raise NotExportable(f"it takes the columns {list(names)}, and is given {list(by_name)}")
        inputs = [by_name[name] for name in names]
    return concatenate([Tensor(graph, x.full_name).astype(np.float64) for x in inputs], axis=1)


def _class_outputs(model: Any, classes: Classes, options: dict[str, Any]) -> list[Any]:
    labels = np.arange(len(model.classes_)) if options["nocl"] else _labels(model)
    if options["nocl"] and _labels(model).dtype == object:
        raise NotExportable("nocl=True is for labels that are integers")
    # As in skl2onnx, the raw scores of a model without decision values are its probabilities.
    is_raw = options["raw_scores"] and hasattr(model, "decision_function")
    if is_raw and classes.scores is None:
        raise NotExportable("its decision_function, which raw_scores asks for, has no converter")
    wants_scores = is_raw or classes.probabilities is None
    names = classes.ranking.graph.constant(labels)
    label = names.take(classes.ranking.op("ArgMax", axis=1, keepdims=0), axis=0)
    return [label, classes.scores if wants_scores else classes.probabilities, names]


def _add_nodes(graph: Graph, container: Any) -> None:
    for node in graph.nodes:
        if node.domain and container.target_opset_any_domain(ML_DOMAIN) < ML_OPSET:
            raise NotExportable(f"it needs a target_opset of at least {ML_OPSET} for {ML_DOMAIN}")
        version = ML_OPSET if node.domain else graph.opset
        names = list(node.input), list(node.output)
        container.add_node(node.op_type, *names, node.domain, version, node.output[0])
        container.nodes[-1].attribute.extend(node.attribute)

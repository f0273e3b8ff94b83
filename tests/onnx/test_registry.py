import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from skl2onnx import convert_sklearn, to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import DistanceMetric
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sklearn_ml480 as ml
from sklearn_ml480.onnx._registry import CONVERTERS
from tests.discovery import ESTIMATORS
from tests.onnx.runtime import assert_same_answers, fitted, run, session_of, table

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, SIGNAL = table(gaps=False)
X = X - [0, 0, 1e5, 0]
CODES = np.digitize(SIGNAL, [-1, 1])
FRAME = pd.DataFrame(X, columns=["age", "net pay", "debt", "2nd"])
CLASSIFIERS = [
    ml.AdaBoostHedge(n_estimators=5),
    ml.GradBoostClassifier(n_estimators=5),
    ml.RandomForestClassifier(5, random_state=0),
    ml.KNN(),
    ml.LinearClassifier(),
    ml.MLPClassifier((4,), max_iter=2, random_state=0),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_pipelines_with_text_labels_and_zipmap(model, dtype):
    model = fitted(make_pipeline(StandardScaler(), model), X, SIGNAL)
    rows = ((X[:40] + X[40:80] * 2) / 3).astype(dtype)
    labels, maps = run(model, rows)
    assert_array_equal(labels, model.predict(rows))
    found = [[row[label] for label in model.classes_] for row in maps]
    assert_allclose(found, model.predict_proba(rows), atol=1e-5)
    assert_same_answers(model, rows, [dtype], tolerance=1e-5 if dtype == np.float32 else 0)


@pytest.mark.parametrize(
    "y",
    [CODES * 2**40 - 5, CODES > 0, CODES * 1.0, CODES.astype("u1"), CODES.astype(str).astype("O")],
    ids=lambda y: y.dtype.name,
)
def test_kinds_of_labels(y):
    model = ml.LinearClassifier().fit(X, y)
    for zipmap in (True, False, "columns"):
        assert_array_equal(run(model, X, options={"zipmap": zipmap})[0], model.predict(X))


def test_raw_scores_class_labels_and_positions_for_labels():
    model = ml.AdaBoostHedge(n_estimators=5).fit(X, np.where(SIGNAL > 0, 7, 3))
    options = {"zipmap": False, "raw_scores": True, "output_class_labels": True}
    _, scores, classes = run(model, X, options=options)
    assert_allclose(scores, np.outer(model.decision_function(X), [-1, 1]), atol=1e-12)
    assert classes.tolist() == [3, 7]
    assert_array_equal(run(model, X, options={"nocl": True})[0], model.predict(X) == 7)


def test_convert_sklearn_and_meta_estimators():
    rows = X.astype(np.float32)
    search = fitted(GridSearchCV(ml.KNN(), {"n_neighbors": [1, 3]}, cv=2), X, SIGNAL)
    members = [("trees", ml.L2Boost(n_estimators=5)), ("line", ml.LinearRegressor())]
    for model in (search, VotingRegressor(members).fit(X, SIGNAL)):
        exported = convert_sklearn(model, initial_types=[("rows", FloatTensorType([None, 4]))])
        found = session_of(exported).run(None, {"rows": rows})[0]
        if model is search:
            assert_array_equal(found, model.predict(rows))
        else:
            assert_allclose(found[:, 0], model.predict(rows), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(ml.LogitBoost(n_estimators=5), cv=2),
        CalibratedClassifierCV(ml.KNN(), cv=2),
        OneVsRestClassifier(ml.LinearClassifier()),
        StackingClassifier([("knn", ml.KNN()), ("line", ml.LinearClassifier())], cv=2),
        VotingClassifier([("knn", ml.KNN())], voting="soft", flatten_transform=False),
    ],
    ids=lambda model: type(model).__name__,
)
def test_inside_scikit_learns_wrappers(model, n_classes):
    model = clone(model).fit(X, CODES % n_classes)
    rows = X[:40].astype(np.float32)
    found = run(model, rows, options={id(model): {"zipmap": False}})
    assert_allclose(found[1], model.predict_proba(rows), atol=1e-5)


def run_on_frame(model, frame):
    session = session_of(to_onnx(model, frame[:1]))
    columns = zip(session.get_inputs(), frame, strict=True)
    return session.run(None, {each.name: frame[[name]].to_numpy() for each, name in columns})


def test_a_frame_of_numbers_is_matched_by_name():
    frame = FRAME.astype({"2nd": np.int64, "age": np.float32})
    model = ml.GradBoostRegressor(n_estimators=5).fit(frame, SIGNAL)
    for given in (frame, frame.iloc[:, ::-1]):
        assert_allclose(run_on_frame(model, given)[0][:, 0], model.predict(frame), atol=1e-12)
    with pytest.raises(ValueError, match=r"is given.*'loan'"):
        to_onnx(model, frame.rename(columns={"debt": "loan"}))


def test_text_that_an_earlier_step_encodes():
    frame = FRAME[["age", "debt"]].astype("f4").assign(city=np.array(["a", "b", "c"], "O")[CODES])
    frame = frame.astype({"city": object})
    encode = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    model = make_pipeline(encode, ml.RandomForestRegressor(3)).fit(frame, SIGNAL)
    assert_allclose(run_on_frame(model, frame)[0][:, 0], model.predict(frame), atol=1e-6)


@pytest.mark.parametrize("name", [n for n in ESTIMATORS if getattr(ml, n) not in CONVERTERS])
def test_every_other_estimator_is_refused_by_name(name):
    with pytest.raises(
        ValueError, match=f"^{name} cannot be exported to ONNX: it has no converter"
    ):
        to_onnx(make_pipeline(StandardScaler().fit(X), getattr(ml, name)()), X[:1])


def log_loss(y, scores):
    return np.logaddexp(0, scores) - y * scores, 1 / (1 + np.exp(-scores)) - y


TWO_LABELS = np.column_stack([CODES > 0, CODES > 1]).astype(int)


@pytest.mark.parametrize(
    ("model", "rows", "y", "reason"),
    [
        (ml.L2Boost(), FRAME.assign(debt=CODES.astype(str)).replace("0", "a"), SIGNAL, "'debt'"),
        (ml.KNN(), FRAME.assign(age=pd.to_datetime(CODES, unit="D")), CODES, "'age'"),
        (ml.GMMEM(categorical_features=[3]), X, None, "3: 'category'"),
        (ml.LinearRegressor(), X * [1, np.nan, 1, 1], SIGNAL, "1: 'empty'"),
        (ml.AdaBoostHedge(GaussianNB(), n_estimators=2), X, CODES, "GaussianNB"),
        (ml.BaggingRegressor(ml.LinearRegressor(), 2), X, SIGNAL, "LinearRegressor"),
        (ml.GradBoostClassifier(loss=log_loss, n_estimators=2), X, CODES > 0, "loss is a function"),
        (ml.RandomForestClassifier(2), X, TWO_LABELS, "several class targets"),
        (ml.MLPClassifier((2,), max_iter=1), X, TWO_LABELS, "several class targets"),
        (ml.KNN(), X, TWO_LABELS, "several class targets"),
        (ml.GradBoostRegressor(n_estimators=2, init=ml.LinearRegressor()), X, SIGNAL, "init"),
        (ml.KNN(metric=DistanceMetric.get_metric("canberra")), X, CODES, "metric="),
        (ml.KNN(weights=np.exp), X, CODES, "weights are a function"),
        (ml.KNN(metric="canberra"), X, CODES, "metric='canberra'"),
        (ml.KNN(), sparse.csr_array(X), CODES, "sparse"),
        (ml.LinearClassifier(), X, CODES.astype("u8") + 2**63, "neither text nor integers"),
        (ml.LinearRegressor(), X[:, :3], SIGNAL, "takes 3 columns, and is given 4"),
    ],
)
def test_settings_and_tables_that_cannot_be_exported(model, rows, y, reason):
    model.fit(rows, y)
    with pytest.raises(ValueError, match=f"^{type(model).__name__} cannot be exported.*{reason}"):
        to_onnx(model, X[:1])


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"target_opset": 12}, "at least 13"),
        ({"target_opset": {"": 15, "ai.onnx.ml": 2}}, "at least 3 for ai.onnx.ml"),
    ],
)
def test_requests_that_cannot_be_met(arguments, reason):
    with pytest.raises(ValueError, match=reason):
        to_onnx(ml.RandomForestClassifier(2).fit(X, CODES), X[:1], **arguments)


def test_an_unfitted_model_and_a_subclass_are_refused():
    with pytest.raises(NotFittedError):
        to_onnx(ml.KNN(), X[:1])
    with pytest.raises(RuntimeError, match="Mine"):
        to_onnx(type("Mine", (ml.LinearRegressor,), {})().fit(X, SIGNAL), X[:1])


WITHOUT_SKL2ONNX = """
import sys
import sklearn_ml480 as ml
ml.ShapleyExplainer
assert "onnx" not in ml.__all__ and not {"onnx", "skl2onnx"} & set(sys.modules)
sys.modules["skl2onnx"] = None
import sklearn_ml480.onnx
"""


def test_only_the_one_import_needs_the_extra():
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_SKL2ONNX], capture_output=True, text=True
    )
    assert '"onnx" extra' in result.stderr


@pytest.mark.parametrize("name", [cls.__name__ for cls in CONVERTERS if cls is not ml.L2Boost])
def test_a_model_that_the_first_release_saved(name):
    # The saved L2Boost has ridge regressions as its members.
    path = Path(__file__).parents[1] / "saved" / "format_2" / f"{name}.pickle"
    model, rows = pickle.loads(path.read_bytes()), np.load(path.with_suffix(".npz"))["X"]
    if name == "GMMEM":
        assert_allclose(run(model, rows)[1], model.predict_proba(rows), atol=1e-11)
    else:
        assert_same_answers(model, rows)

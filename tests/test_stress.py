"""Every estimator on very wide data, very many classes and an interrupt.

The outcome must be a sound result or a clear refusal, within caps on memory and CPU time.
test_common.py has the small hard cases: three rows, a one-row class, offsets, threads.
"""

import inspect
import pickle
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import networkx as nx
import numpy as np
import psutil
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

import sklearn_ml480
from tests.discovery import (
    ESTIMATORS,
    ON_ROWS,
    STRUCTURED,
    assert_same_outputs,
    build,
    make_data,
    outputs,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MEMORY_CAP = 4 * 2**30
CPU_SECONDS_CAP = 120
ON_TOKENS = ["EncoderDecoder", "SequenceModel"]
PACKAGE = str(Path(sklearn_ml480.__file__).parent)


@contextmanager
def capped():
    def out_of_time(*_):
        pytest.fail(f"neither done nor refused in {CPU_SECONDS_CAP} s of CPU time")

    limits = resource.getrlimit(resource.RLIMIT_AS)
    cap = psutil.Process().memory_info().vms + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_AS, (cap, limits[1]))
    handler = signal.signal(signal.SIGPROF, out_of_time)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_CAP)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def wide(estimator):
    X, y = make_data(estimator, n_samples=40)
    return np.c_[X, np.random.default_rng(0).integers(3, size=(40, 9996))], y


def many_classes(estimator):
    X, _ = make_data(estimator, n_samples=2000)
    y = np.argsort(np.argsort(X[:, 0], kind="stable")) // 2
    return X, y


def reads_labels(name):
    return get_tags(build(name)).target_tags.required and not is_regressor(build(name))


def at_defaults(name, **parameters):
    estimator = getattr(sklearn_ml480, name)(**parameters)
    seed = {"random_state": 0} if "random_state" in estimator.get_params() else {}
    return estimator.set_params(**seed)


def assert_sound_or_refused(model, X, y):
    refusal = None
    with capped():
        try:
            model.fit(X, y)
        except ValueError as error:
            refusal = str(error)
        else:
            said = outputs(model, X[:5], None if y is None else y[:5])
    if refusal is not None:
        assert any(word in refusal for word in ("limit", "column", "class", "features")), refusal
        return
    for value in map(np.asarray, said.values()):
        assert value.dtype.kind == "U" or np.isfinite(value).all()
    if is_classifier(model) and "predict_proba" in said:
        assert said["predict_proba"].shape == (len(X[:5]), len(np.unique(y)))
        np.testing.assert_allclose(said["predict_proba"].sum(axis=1), 1, rtol=1e-6)


@pytest.mark.system
@pytest.mark.parametrize("builder", [at_defaults, build], ids=["default", "configured"])
@pytest.mark.parametrize(
    ("name", "make"),
    [(name, wide) for name in ON_ROWS]
    + [(name, many_classes) for name in ON_ROWS if reads_labels(name)],
)
def test_a_sound_result_or_a_clear_refusal(name, make, builder):
    assert_sound_or_refused(builder(name), *make(builder(name)))


def wide_nodes():
    rng, graphs = np.random.default_rng(0), [nx.path_graph(2 + i % 3) for i in range(40)]
    for graph in graphs:
        nx.set_node_attributes(graph, {node: rng.normal(size=10_000) for node in graph}, "x")
    return graphs, np.arange(40) % 2


def many_graph_classes():
    return [nx.path_graph(2 + i % 5) for i in range(2000)], np.arange(2000) // 2


def one_huge_graph():
    return [nx.cycle_graph(n) for n in (10_000, *range(3, 12))], np.arange(10) % 2


def many_tokens():
    sequences = np.random.default_rng(0).permutation(10_000).reshape(1000, 10).tolist()
    return sequences, [sequence[::-1] for sequence in sequences]


def long_sequences():
    sequences = np.random.default_rng(0).integers(5, size=(4, 10_000)).tolist()
    return sequences, [sequence[::-1] for sequence in sequences]


@pytest.mark.system
@pytest.mark.parametrize(
    ("name", "make", "parameters"),
    [
        ("GraphClassifier", wide_nodes, {"node_features": "x"}),
        ("GraphClassifier", many_graph_classes, {}),
        ("WeisfeilerLehman", many_graph_classes, {}),
        *[(name, one_huge_graph, {}) for name in STRUCTURED if name not in ON_TOKENS],
        *[(name, make, {}) for name in ON_TOKENS for make in (many_tokens, long_sequences)],
    ],
)
def test_graphs_and_tokens_give_a_sound_result_or_a_clear_refusal(name, make, parameters):
    X, y = make()
    model = at_defaults(name, **parameters)
    assert_sound_or_refused(model, X, None if make_data(model)[1] is None else y)


@contextmanager
def interrupted_at(n_calls):
    """Press Ctrl-C as the package enters its n-th function. Yield the calls so far."""
    calls = []

    def watch(frame, event, _):
        code = frame.f_code
        # Python discards what a generator raises while it is being collected.
        is_plain = not code.co_flags & inspect.CO_GENERATOR
        if event == "call" and is_plain and code.co_filename.startswith(PACKAGE):
            calls.append(code.co_name)
            if len(calls) == n_calls:
                raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        yield calls
    finally:
        sys.setprofile(None)


@pytest.mark.system
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_interrupt_gets_through_and_leaves_the_model_as_it_was(name):
    X, y = make_data(build(name))
    later = X[:-6], None if y is None else y[:-6]
    model = build(name).fit(X, y)
    expected, counted = outputs(model, X, y), pickle.loads(pickle.dumps(model))
    with interrupted_at(None) as calls:
        counted.fit(*later)
    for share in (0.3, 0.9):
        with pytest.raises(KeyboardInterrupt), interrupted_at(int(share * len(calls)) + 1):
            model.fit(*later)
    assert_same_outputs(outputs(model, X, y), expected)

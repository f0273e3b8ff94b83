"""Hand the unsure cases of the adult census table to a person, with at most 5% error on the rest.

    python examples/adult_triage.py adult.csv

The CSV has a header, raw numeric and text columns, and the class in ``target``. A ``split``
column of "train" and "test" is used if it is there; otherwise a random quarter is the test set.
"""

import argparse

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_ml480 import AbstainingClassifier
from sklearn_ml480.abstention import class_risk, coverage_scorer, selective_accuracy_scorer

MAX_RISK = 0.05


def load(path: str) -> list:
    """Return X_train, X_test, y_train, y_test."""
    X = pd.read_csv(path)
    y = X.pop("target")
    if "split" not in X:
        return train_test_split(X, y, random_state=0)
    train = X.pop("split") == "train"
    return [X[train], X[~train], y[train], y[~train]]


def make_triage() -> AbstainingClassifier:
    """Encoding and tuning go inside the wrapper, so that neither sees the rows that certify it."""
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    text = make_column_selector(dtype_exclude="number")
    pipeline = Pipeline(
        [
            ("encode", make_column_transformer((one_hot, text), remainder="passthrough")),
            ("trees", HistGradientBoostingClassifier(random_state=0)),
        ]
    )
    grid = {"trees__max_leaf_nodes": [8, 31]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3)
    return AbstainingClassifier(
        search, max_risk=MAX_RISK, abstain_label="ask a person", cv=2, random_state=0
    )


def risk_table(model: AbstainingClassifier, X: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    """Return the share answered and the error among answers, over all rows and by true class."""
    table = pd.DataFrame(class_risk(model, X, y)).set_index("classes")
    overall = [coverage_scorer(model, X), 1 - selective_accuracy_scorer(model, X, y)]
    return pd.concat([pd.DataFrame([overall], ["all"], table.columns), table])


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv", help="the path of the table")
    X_train, X_test, y_train, y_test = load(parser.parse_args(arguments).csv)

    model = make_triage().set_params(verbose=True).fit(X_train, y_train)
    queue = X_test[model.predict(X_test) == model.abstain_label]
    table = risk_table(model, X_test, y_test)

    print(f"Tuned to {model.estimator_.best_params_}")
    print(f"{len(queue):,} of {len(X_test):,} test cases go to a person. The rest:\n")
    print(table.to_string(float_format="{:.1%}".format))
    print(f"\nThe {MAX_RISK:.0%} bound is on all answers together, and not on each class.")
    return table


if __name__ == "__main__":
    main()

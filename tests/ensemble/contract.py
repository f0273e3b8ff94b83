from sklearn.tree import DecisionTreeClassifier

CONFIGURATIONS = {
    "AdaBoostHedge": [
        {"n_estimators": 12, "learning_rate": 0.7},
        {
            "algorithm": "discrete",
            "n_estimators": 20,
            "early_stopping": True,
            "validation_fraction": 0.3,
        },
        {
            "estimator": DecisionTreeClassifier(max_depth=2, min_weight_fraction_leaf=0.01),
            "n_estimators": 3,
        },
    ]
}

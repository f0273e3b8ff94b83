CONFIGURATIONS = {
    "LinearClassifier": [
        {"penalty": "elasticnet", "C": 3.0},
        {"loss": "hinge"},
        {"loss": "perceptron"},
    ],
    "LinearRegressor": [{"loss": "huber"}, {"penalty": "l1", "alpha": 0.01}],
}

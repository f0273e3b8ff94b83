CONFIGURATIONS = {
    "LinearClassifier": [{"penalty": "elasticnet", "C": 3.0}, {"loss": "perceptron"}],
    "LinearRegressor": [{"loss": "huber"}],
}

CONFIGURATIONS = {
    "HuberMean": [{"contamination": 0.2}],
    "RobustClassifier": [
        {
            "hidden_layer_sizes": (16,),
            "method": "interval",
            "norm": 2,
            "channels": (4,),
            "max_iter": 8,
        }
    ],
    "VariationalLossClassifier": [{"loss": "truncated", "max_loss": 2.0}],
    "WassersteinRobustClassifier": [
        {"radius": 0.05, "norm": float("inf"), "loss": "hinge", "tol": 1e-2}
    ],
}

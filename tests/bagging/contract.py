CONFIGURATIONS = {
    "Hedge": [{"beta": 0.9, "loss_range": (-10, 200)}],
    "HedgeClassifier": [{"loss": "brier", "cv": 2}],
    "BaggingClassifier": [{"n_estimators": 8, "max_features": 0.8, "flip_probability": 0.05}],
    "BaggingRegressor": [{"n_estimators": 5, "target_noise": 0.1, "oob_score": True}],
    "RandomForestClassifier": [{"n_estimators": 8, "min_samples_leaf": 2, "oob_score": True}],
    "RandomForestRegressor": [{"n_estimators": 5, "max_features": 0.5}],
}

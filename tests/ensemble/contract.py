from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

CONFIGURATIONS = {
    "AdaBoostRegressor": [{"n_estimators": 8, "loss": "square", "max_depth": 4}],
    "GradBoostClassifier": [
        {"n_estimators": 8, "loss": "exponential", "max_depth": 2},
        {
            "n_estimators": 8,
            "subsample": 0.8,
            "max_thresholds": 3,
            "l2_regularization": 1.0,
            "max_leaf_nodes": 6,
        },
    ],
    "GradBoostRegressor": [{"n_estimators": 10, "loss": "absolute_error", "learning_rate": 0.5}],
    "L2Boost": [
        {"n_estimators": 10, "learning_rate": 0.5},
        {"n_estimators": 3, "estimator": Ridge(), "learning_rate": 0.5},
    ],
    "LogitBoost": [{"n_estimators": 10, "early_stopping": True, "validation_fraction": 0.3}],
    "RankBoost": [{"n_estimators": 8, "max_depth": 2}],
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
    ],
    "Hedge": [{"beta": 0.9, "loss_range": (-10, 200)}],
    "HedgeClassifier": [{"loss": "brier", "cv": 2}],
    "BaggingClassifier": [
        {"n_estimators": 8, "max_features": 0.8, "flip_probability": 0.05},
        {"n_estimators": 3, "voting": "hard"},
    ],
    "BaggingRegressor": [{"n_estimators": 5, "target_noise": 0.1, "oob_score": True}],
    "RandomForestClassifier": [{"n_estimators": 8, "min_samples_leaf": 2, "oob_score": True}],
    "RandomForestRegressor": [{"n_estimators": 5, "max_features": 0.5}],
}

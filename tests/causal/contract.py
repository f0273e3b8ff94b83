from sklearn.neighbors import KNeighborsRegressor

CONFIGURATIONS = {
    "BayesianNetwork": [{"dag": [(0, 1)]}],
    "StructuralCausalModel": [{"dag": [(0, 1)], "estimator": KNeighborsRegressor(1)}],
    "PC": [{"alpha": 0.1, "test": "rank", "tiers": [[0], [1]]}],
    "BackdoorEffect": [{"treatment": 1, "n_folds": 2}],
}

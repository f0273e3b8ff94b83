CONFIGURATIONS = {
    "AbstainingClassifier": [
        {"cost": 0.1},
        {"calibration": "sigmoid", "coverage": 0.8, "cv": 2},
        {"calibration": "isotonic", "cv": 2},
    ],
    "SurrogateAbstainingClassifier": [
        {"loss": "double_hinge", "cost": 0.1, "C": 0.1},
        {"loss": "exponential", "cost": 0.3},
        {"loss": "squared_hinge"},
    ],
}

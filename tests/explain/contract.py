from sklearn.linear_model import Ridge

from sklearn_ml480 import KNN

CONFIGURATIONS = {
    "ShapleyExplainer": [
        {"max_evaluations": 300},
        {"estimator": Ridge(solver="svd")},
    ],
    "DataShapley": [{"estimator": KNN(3)}],
    "InfluenceExplainer": [{"damping": 0.01}],
}

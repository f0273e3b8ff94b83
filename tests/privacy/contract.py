CONFIGURATIONS = {
    "DPMean": [
        dict(epsilon=2.0, bounds=(-5, 5)),
        dict(epsilon=500.0, delta=1e-6, missing="skip"),
    ],
    "DPScaler": [
        dict(epsilon=20.0, bounds=(-5, 5)),
        dict(epsilon=500.0, delta=1e-6, missing="skip", with_mean=False),
    ],
    "DPNaiveBayes": [
        dict(epsilon=20.0, bounds=(-5, 5)),
        dict(epsilon=5.0, delta=1e-6, missing="skip"),
    ],
    "RandomizedResponse": [dict(epsilon=3.0)],
}

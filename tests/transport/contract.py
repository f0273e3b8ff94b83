CONFIGURATIONS = {
    "TransportMap": [
        {"target": "uniform", "max_samples": 60},
        {"solver": "sinkhorn", "tol": 1e-2},
    ]
}

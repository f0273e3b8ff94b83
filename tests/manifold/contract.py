CONFIGURATIONS = {
    "LLE": [
        {"n_neighbors": 7},
        {"n_neighbors": 6, "method": "modified", "eigen_solver": "arpack"},
        {"n_neighbors": 7, "method": "hessian", "max_iter": 50},
        {"metric": "precomputed"},
        {"n_neighbors": 7, "metric": "gower"},
    ]
}

LEARNS_WITH = {"LLE": {"n_neighbors": 12}}

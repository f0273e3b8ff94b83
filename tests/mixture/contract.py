CONFIGURATIONS = {
    "GMMEM": [
        dict(n_components=3),
        dict(n_components="auto", covariance_type="diag", max_components=4),
        dict(n_components=2, covariance_type="tied", init_params="kmeans", reg_covar=1e-4),
    ]
}

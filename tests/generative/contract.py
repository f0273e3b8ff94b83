CONFIGURATIONS = {
    "WGANSampler": [
        {"hidden_layer_sizes": (16,), "max_iter": 4, "n_components": 2},
        {"hidden_layer_sizes": (8,), "max_iter": 2, "conditional": True, "lipschitz": "spectral"},
        {"hidden_layer_sizes": (8,), "max_iter": 2, "n_critic": 2, "lipschitz": "clip"},
    ]
}

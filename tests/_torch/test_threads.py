import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from sklearn_ml480._torch import Dense, Recipe, make_generator, train


@pytest.mark.parametrize(("n_rows", "expected"), [(100, 1), (4096, 2), (50_000, 3)])
def test_threads_follow_the_work_up_to_the_users_limit_and_are_restored(n_rows, expected):
    module, seen = Dense(64, 1, make_generator(np.random.default_rng(0))), []

    def loss(x):
        seen.append(torch.get_num_threads())
        return module(x).mean()

    torch.get_num_threads()  # torch sets its count on first use
    with threadpool_limits(3, user_api="openmp"):
        train(module, [(torch.zeros(n_rows, 64),)], Recipe(epochs=3), loss=loss)
        assert torch.get_num_threads() == 3
    assert seen == [1, expected, expected]

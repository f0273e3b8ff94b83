"""Every network on a pretended GPU, which objects as CUDA does to what is left on the CPU.

All arithmetic runs on the CPU. A mark on a tensor's memory says that it is on the device.
"""

import pickle

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import sklearn_ml480
from sklearn_ml480 import MLPClassifier
from tests.discovery import ESTIMATORS, build, make_data, slow_marks
from tests.neural.mlp.test_embedded import shops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CPU, GPU = torch.device("cpu"), torch.device("cuda")
Tensor = torch.Tensor
# These take their other tensors from any device.
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_pack_padded_sequence"}
MAY_MIX |= {"_pad_packed_sequence", "lstm", "gru", "rnn_tanh", "rnn_relu"}


def memory(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def is_on_device(tensor):
    return getattr(memory(tensor), "is_on_device", False)


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.pretended = torch.device(device)

    @property
    def device(self):
        return self.pretended


class SimulatedDevice(TorchFunctionMode):
    n_operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "_parse_to":
            return function(*args, **kwargs)
        tensors = [x for x in tree_leaves([args, kwargs]) if isinstance(x, Tensor)]
        is_there = any(map(is_on_device, tensors))
        if is_there and function == Tensor.device.__get__:
            return GPU
        if is_there and function == Tensor.is_cpu.__get__:
            return False
        if is_there and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("A tensor on the device cannot become an array.")
        if name == "numpy" and is_there:
            return function(*args, **kwargs).copy()
        if name in ("to", "cpu"):
            return self.move(name, args, kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            is_there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        elif is_there and name not in MAY_MIX:
            # Indices may come from the CPU, and so may single numbers.
            if name in ("__getitem__", "__setitem__"):
                tensors = tensors[:1]
            if any(x.ndim and not is_on_device(x) for x in tensors):
                raise RuntimeError(f"{name} got tensors on two devices.")
        elif name == "copy_":
            is_there = is_on_device(args[0])
        generator = kwargs.get("generator")
        if generator is not None and (generator.device.type == "cuda") != is_there:
            raise RuntimeError(f"{name} got a generator on another device.")
        result = function(*args, **kwargs)
        if is_there:
            self.n_operations += 1
            # The lengths of packed sequences stay on the CPU.
            for x in tree_leaves(result)[: 1 if "pack" in name else None]:
                if isinstance(x, Tensor):
                    memory(x).is_on_device = True
        return result

    def move(self, name, args, kwargs):
        tensor, *others = args
        target = CPU if name == "cpu" else kwargs.pop("device", None)
        if others and is_device(others[0]):
            target, others[0] = others[0], CPU
        elif others and isinstance(others[0], Tensor):
            target = GPU if is_on_device(others[0]) else CPU
        is_there = is_on_device(tensor) if target is None else torch.device(target).type == "cuda"
        moved = tensor.to(*others, **kwargs) if others or kwargs else tensor
        moved = moved if is_there == is_on_device(tensor) else moved.clone()
        memory(moved).is_on_device = is_there
        return moved


@pytest.fixture
def device(monkeypatch):
    torch.optim.SGD([torch.zeros(1)])  # The first optimiser imports code that probes for GPUs.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "Generator", Generator)
    with SimulatedDevice() as mode:
        yield mode


@pytest.mark.usefixtures("device")
def test_the_simulation_objects_to_what_cuda_does():
    there = torch.ones(3).to("cuda")
    assert (2 * there + torch.zeros(3, device=there.device)).cpu().numpy().tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="two devices"):
        there[1:].exp() + torch.zeros(2)
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(3, device="cuda", generator=torch.Generator())
    with pytest.raises(TypeError, match="array"):
        there.sum().numpy()


NETWORKS = [
    pytest.param(name, marks=slow_marks(name))
    for name in ESTIMATORS
    if {"device", "learning_rate_init"} <= getattr(sklearn_ml480, name)().get_params().keys()
]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_fit_leaves_nothing_on_the_wrong_device(name, device):
    model = build(name, device="cuda", max_iter=2)
    model.fit(*make_data(model))
    assert device.n_operations
    assert b"_rebuild_tensor" not in pickle.dumps(model)


@pytest.mark.parametrize(
    "options",
    [
        {"n_networks": 2, "early_stopping": True, "alpha": 0.1, "l1_alpha": 0.1, "n_snapshots": 2},
        {"batch_norm": True, "dropout": 0.1, "weight_dropout": 0.1, "shuffle": False},
        {"solver": "lbfgs", "alpha": 0.1},
    ],
)
def test_the_perceptrons_options(options, device):
    X, y = shops(300)
    model = MLPClassifier((8, 4), max_iter=5, device="cuda", random_state=0, **options)
    model.fit(X, np.digitize(y, [0, 1])).predict(X)
    model.fit(sparse.random_array((300, 1100), density=0.01, rng=0), y > 1)
    assert device.n_operations

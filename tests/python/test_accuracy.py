"""Each output of a product or a convolution has the error of a plain float32 sum of its own terms.

The weights are sparse, of one sign, or whole numbers, and the inputs span 20 orders of magnitude,
so an algorithm that mixes in any other term fails. The one exception is Winograd, for
weights that look trained: its error follows the largest output. TENSORD_SEED picks other cases.
"""

import itertools
import os
from dataclasses import dataclass

import numpy as np
import pytest
from graphs import model_of
from onnx import helper

SEED = int(os.environ.get("TENSORD_SEED", "0"))
ROUNDS = 3
UNIT_ROUNDOFF = 2.0**-24
# Products may take denormals for 0.
UNDERFLOW = 1e-35


def weights_of(rng, kind, shape):
    normal = rng.standard_normal(shape)
    values = {
        "sparse": normal * (rng.random(shape) < rng.choice([0.02, 0.2, 0.6])),
        "one_signed": np.abs(normal) * rng.choice([-1, 1]),
        "whole": np.round(normal * rng.choice([1, 50])),
        "trained": normal / np.sqrt(np.prod(shape[1:])),
    }
    return values[kind].astype(np.float32)


def inputs_of(rng, shape):
    """Magnitudes vary from element to element, or along some axes alone. Some are 0."""
    varying = [length if rng.random() < 0.7 else 1 for length in shape[:-1]] + [shape[-1]]
    values = rng.uniform(0.5, 1, shape) * 10 ** rng.uniform(-10, 10, varying)
    signs = rng.choice([-1, 1], shape) if rng.random() < 0.5 else 1
    return (values * signs * (rng.random(varying) < rng.choice([0.1, 1]))).astype(np.float32)


@dataclass
class Exact:
    """A tensor in float64, the same with every term's magnitude, and the roundings behind it."""

    value: np.ndarray
    magnitude: np.ndarray
    roundings: int = 0

    @classmethod
    def of(cls, x):
        return cls(x.astype(np.float64), np.abs(x).astype(np.float64))

    def times(self, product, weight, terms):
        other = Exact.of(weight)
        magnitude = product(self.magnitude, other.magnitude)
        return Exact(product(self.value, other.value), magnitude, self.roundings + terms)

    def plus(self, x):
        return Exact(self.value + x, self.magnitude + np.abs(x), self.roundings + 1)

    def check(self, got, may_use_winograd):
        assert got.shape == self.value.shape
        allowed = (self.roundings + 1) * UNIT_ROUNDOFF * self.magnitude + UNDERFLOW
        if may_use_winograd:
            allowed += 1e-4 * self.magnitude.max()
        wrong = ~(np.abs(got - self.value) <= allowed)
        assert not wrong.any(), (wrong.mean(), got[wrong][:3], self.value[wrong][:3])


def convolve(x, weight, stride, groups):
    """Pads by half of the kernel."""
    kernel = weight.shape[-1]
    x = np.pad(x, [(0, 0), (0, 0), *2 * [(kernel // 2, kernel // 2)]])
    windows = np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), (2, 3))
    windows = windows[:, :, ::stride, ::stride]
    grouped = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    y = np.einsum("ngchwij,gocij->ngohw", grouped, filters)
    return y.reshape(len(x), -1, *y.shape[3:])


def convolve_transposed(x, weight, stride):
    kernel, (height, width) = weight.shape[-1], ((n - 1) * stride + 1 for n in x.shape[2:])
    y = np.zeros((len(x), weight.shape[1], height + kernel - 1, width + kernel - 1))
    for i, j in itertools.product(range(kernel), repeat=2):
        taps = np.einsum("nchw,co->nohw", x, weight[:, :, i, j])
        y[:, :, i : i + height : stride, j : j + width : stride] += taps
    return y


class Model:
    """A chain of nodes from the input x, with its exact result so far."""

    def __init__(self, rng, kind, shape):
        self.rng, self.kind = rng, kind
        self.inputs, self.constants, self.nodes = {"x": inputs_of(rng, shape)}, {}, []
        self.last, self.exact = "x", Exact.of(self.inputs["x"])
        self.may_use_winograd = False

    def add(self, op, *operands, **attributes):
        """An operand is the name of an input, or a constant."""
        names = [self.last]
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"c{len(self.constants)}")
            if not isinstance(operand, str):
                self.constants[names[-1]] = operand
        self.last = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [self.last], **attributes))

    def dense(self, op, outputs):
        terms = self.exact.value.shape[-1]
        weight = weights_of(self.rng, self.kind, (terms, outputs))
        if op == "Gemm":
            self.add(op, np.ascontiguousarray(weight.T), transB=1)
        else:
            self.add(op, weight)
        self.exact = self.exact.times(lambda x, w: np.einsum("...i,ij", x, w), weight, terms)
        self.epilogue((outputs,))

    def conv(self, outputs, kernel, stride=1, groups=1):
        channels = self.exact.value.shape[1] // groups
        weight = weights_of(self.rng, self.kind, (outputs, channels, kernel, kernel))
        self.add("Conv", weight, strides=[stride] * 2, pads=[kernel // 2] * 4, group=groups)
        terms = weight[0].size
        self.exact = self.exact.times(lambda x, w: convolve(x, w, stride, groups), weight, terms)
        self.may_use_winograd |= self.kind == "trained" and kernel > 1 and channels > 1
        self.epilogue((outputs, 1, 1))

    def transposed(self, outputs, kernel, stride):
        shape = (self.exact.value.shape[1], outputs, kernel, kernel)
        weight = weights_of(self.rng, self.kind, shape)
        self.add("ConvTranspose", weight, strides=[stride] * 2)
        terms = weight[:, 0].size
        self.exact = self.exact.times(lambda x, w: convolve_transposed(x, w, stride), weight, terms)
        self.may_use_winograd |= self.kind == "trained" and kernel > 2
        self.epilogue((outputs, 1, 1))

    def epilogue(self, channels):
        """Some of a scale, a bias, a residual and an activation. Small addends hide no error."""
        if self.rng.random() < 0.4:
            scale = self.rng.uniform(-2, 2, channels).astype(np.float32)
            self.add("Mul", scale)
            self.exact = self.exact.times(np.multiply, scale, 1)
        if self.rng.random() < 0.4:
            bias = 1e-9 * self.rng.standard_normal(channels, np.float32)
            self.add("Add", bias)
            self.exact = self.exact.plus(bias)
        if self.rng.random() < 0.3:
            name = f"residual{len(self.inputs)}"
            self.inputs[name] = 1e-9 * inputs_of(self.rng, self.exact.value.shape)
            self.add("Add", name)
            self.exact = self.exact.plus(self.inputs[name])
        if self.rng.random() < 0.4:
            self.add("Relu")
            self.exact.value = np.maximum(self.exact.value, 0)

    def check(self, client):
        ports = {name: x.shape for name, x in self.inputs.items()}
        model = model_of(self.nodes, ports, {self.last: self.exact.value.shape}, self.constants)
        got = client.load(model.SerializeToString(), "accuracy")(self.inputs)
        self.exact.check(got[self.last], self.may_use_winograd)


def inverted_residual(model):
    model.conv(96, 1)
    model.conv(96, 3, groups=96)
    model.conv(24, 1)


# The input's shape and the layers. These are large enough for the fast algorithms to be chosen.
MODELS = {
    "matmul": ((2, 48, 384), lambda model: model.dense("MatMul", 200)),
    "matmul_of_one_row": ((1, 512), lambda model: model.dense("MatMul", 300)),
    "gemm": ((70, 257), lambda model: model.dense("Gemm", 130)),
    "1x1": ((1, 128, 20, 19), lambda model: model.conv(96, 1)),
    "3x3": ((1, 48, 28, 30), lambda model: model.conv(48, 3)),
    "3x3_on_small_planes": ((1, 96, 14, 14), lambda model: model.conv(64, 3)),
    "5x5": ((1, 32, 28, 28), lambda model: model.conv(32, 5)),
    "strided": ((1, 48, 56, 56), lambda model: model.conv(64, 3, stride=2)),
    "first_layer": ((1, 3, 64, 64), lambda model: model.conv(32, 7, stride=2)),
    "grouped": ((1, 64, 28, 28), lambda model: model.conv(64, 3, groups=2)),
    "depthwise": ((2, 72, 23, 28), lambda model: model.conv(72, 3, groups=72)),
    "depthwise_strided": ((1, 40, 28, 28), lambda model: model.conv(40, 5, 2, groups=40)),
    "inverted_residual": ((1, 16, 56, 56), inverted_residual),
    "transposed": ((1, 48, 26, 26), lambda model: model.transposed(48, 3, 1)),
    "transposed_strided": ((1, 48, 14, 14), lambda model: model.transposed(32, 4, 2)),
}

# The input's shape, and then outputs, kernel, stride and groups.
CONVOLUTIONS = {
    "1x1": ((2, 96, 20, 20), 64, 1, 1, 1),
    "3x3": ((2, 48, 28, 28), 48, 3, 1, 1),
    "5x5": ((2, 32, 24, 24), 32, 5, 1, 1),
    "strided": ((2, 32, 41, 41), 48, 3, 2, 1),
    "grouped": ((2, 64, 28, 28), 64, 3, 1, 2),
    "depthwise": ((2, 32, 28, 28), 32, 3, 1, 32),
}

each_kind_of_weights = pytest.mark.parametrize("kind", ["sparse", "one_signed", "whole", "trained"])


def generators(*names):
    return [np.random.default_rng([SEED, i, *"".join(names).encode()]) for i in range(ROUNDS)]


@each_kind_of_weights
@pytest.mark.parametrize("name", MODELS)
def test_a_model(local, name, kind):
    shape, add_layers = MODELS[name]
    for rng in generators(name, kind):
        model = Model(rng, kind, shape)
        add_layers(model)
        model.check(local)


@each_kind_of_weights
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_conv_operator(local, name, kind):
    shape, outputs, kernel, stride, groups = CONVOLUTIONS[name]
    may_use_winograd = kind == "trained" and kernel > 1 and groups < shape[1]
    for rng in generators(name, kind):
        x = inputs_of(rng, shape)
        weight = weights_of(rng, kind, (outputs, shape[1] // groups, kernel, kernel))
        exact = Exact.of(x).times(
            lambda x, w: convolve(x, w, stride, groups), weight, weight[0].size
        )
        window = {"stride": stride, "pads": kernel // 2, "groups": groups}
        exact.check(local.conv(x, weight, **window), may_use_winograd)
        exact.check(local.conv(x, weight, **window, algorithm="direct"), False)

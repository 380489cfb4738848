"""Random ONNX graphs with branches, views, broadcasting and constants, against ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import wgpu_ops as ops
from tests.fuzz.episode import LOWERED
from tests.fuzz.graph_nodes import KINDS
from tests.onnx_graphs import onnx_runtime

OPSETS = [11, 13, 17, 18, 20, 21]
MAX_ELEMENTS, LARGEST = 3000, 200
# A node is kept only if so much noise in its inputs changes its result by no more than the bound.
NOISE, BOUND = 2e-4, 2e-2
TOLERANCE = 2e-4


class UnsuitableError(Exception):
    """The node that was drawn does not suit its inputs, or would magnify their rounding."""


class RandomGraph:
    """Each value has a name, and the array that ONNX Runtime gives for it."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(OPSETS)
        self.nodes, self.arrays, self.inputs, self.constants = [], {}, {}, {}
        self.new(self.shape(self.pick([3, 4, 4])), may_be_constant=False)

    def grow(self, steps):
        while steps:
            count = len(self.nodes)
            try:
                self.pick(KINDS)(self)
            except UnsuitableError:
                continue
            steps -= len(self.nodes) > count
        return self

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        made = [name for node in self.nodes for name in node.output]
        outputs = [name for name in made if name not in read or self.chance(0.05)]
        return self._model(self.nodes, self.inputs, self.constants, outputs)

    def pick(self, choices):
        if not len(choices):
            raise UnsuitableError
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def shape(self, rank):
        return tuple(self.pick([1, 2, 3, 4, 4, 6, 8]) for _ in range(rank))

    def any(self, kinds="f", ranks=range(1, 7)):
        """Recent values are likelier, so that chains form as well as branches."""
        names = [n for n, x in self.arrays.items() if x.dtype.kind in kinds and x.ndim in ranks]
        name = self.pick([name for name in names if name[0] != "p"][-self.pick([1, 1, 3, 99]) :])
        return name, self.arrays[name]

    def new(self, shape, dtype=np.float32, may_be_constant=True, values=None):
        name = f"x{len(self.arrays)}"
        values = (
            self.random.normal(0, 1 if dtype == np.float32 else 4, shape)
            if values is None
            else values
        )
        self.arrays[name] = array = np.asarray(values, dtype)
        (self.constants if may_be_constant and self.chance(0.6) else self.inputs)[name] = array
        return name

    def parameter(self, values, dtype=np.int64):
        name = f"p{len(self.arrays)}"
        self.arrays[name] = self.constants[name] = np.asarray(values, dtype)
        return name

    def partner(self, array):
        """Return a value of that type that broadcasts with it: an earlier one, if it can."""

        def suits(other):
            pairs = zip(other.shape[::-1], array.shape[::-1], strict=False)
            return other.dtype == array.dtype and all(
                1 in pair or len({*pair}) == 1 for pair in pairs
            )

        if self.chance(0.5):
            return self.pick([n for n, x in self.arrays.items() if n[0] != "p" and suits(x)])
        shape = [n if self.chance(0.6) else 1 for n in array.shape][self.pick([0, 0, 1, 2, 9]) :]
        return self.new(shape, array.dtype.type)

    def node(self, kind, *inputs, since=0, outputs=1, **attributes):
        """Add one, and return the name of its first output."""
        if self.opset < since:
            raise UnsuitableError
        names = [f"v{len(self.arrays) + number}" for number in range(outputs)]
        node = helper.make_node(kind, inputs, names, **attributes)
        given = {name: self.arrays[name] for name in inputs if name}
        results = self._results(node, given)
        for sign in 1, -1:
            noise = np.random.default_rng(len(self.arrays))
            shaken = {
                name: x + np.float32(sign * NOISE * noise.choice([-1, 1], x.shape))
                if x.dtype.kind == "f" and name[0] != "p"
                else x
                for name, x in given.items()
            }
            for result, other in zip(results, self._results(node, shaken), strict=True):
                if np.abs(np.float64(result) - other).max() > BOUND:
                    raise UnsuitableError
        self.nodes.append(node)
        self.arrays |= dict(zip(names, results, strict=True))
        return names[0]

    def with_integers(self, kind, name, since, key, numbers, **attributes):
        """They were an attribute before some opset, and are an input from then on."""
        if self.opset < since:
            return self.node(kind, name, **{key: [*map(int, numbers)]}, **attributes)
        return self.node(kind, name, self.parameter(numbers), **attributes)

    def _results(self, node, given):
        given = {name: np.asarray(array) for name, array in given.items()}
        try:
            results = onnx_runtime(
                self._model([node], given, {}, node.output).SerializeToString(), given
            )
        except Exception as error:  # It has no common class for its errors.
            raise UnsuitableError from error
        for result in results:
            if not (0 < result.size <= MAX_ELEMENTS and np.abs(np.float64(result)).max() < LARGEST):
                raise UnsuitableError
        return results

    def _model(self, nodes, inputs, constants, outputs):
        def described(name, array):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, dtype, array.shape)

        graph = helper.make_graph(
            nodes,
            "random",
            [described(name, array) for name, array in inputs.items()],
            [
                described(n, self.arrays[n]) if n in self.arrays else onnx.ValueInfoProto(name=n)
                for n in outputs
            ],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)]
        )


def check_graph(seed, log, steps=12):
    graph = RandomGraph(seed).grow(steps)
    # A tensor of a model must fit one buffer.
    lowered = {name: to for name, to in LOWERED.items() if name != "max-buffer-size"}
    share = graph.pick([0, 0, 0.4])
    limits = {name: graph.pick(to) for name, to in lowered.items() if graph.chance(share)}
    model = graph.model()
    log(f"opset {graph.opset}, limits {limits}")
    for node in graph.nodes:
        shapes = [graph.arrays[name].shape for name in node.input if name]
        log(f"{onnx.printer.to_text(node).strip()}  {shapes}")
    actual = ops.Model.load(model, ops.Device(limits=limits) if limits else None).run(graph.inputs)
    for name, result in actual.items():
        expected = graph.arrays[name]
        scale = max(np.abs(np.float64(expected)).max(), 1) * (expected.dtype.kind == "f")
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), name
        assert np.abs(np.float64(result) - expected).max() <= TOLERANCE * scale, name

"""One device's life: random steps, mirrored in NumPy.

Results are read late and in any order, so that queued work meets later writes and reused memory.
"""

import dataclasses
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

import wgpu_ops as ops
from tests.fuzz.calls import ACL_KINDS, Call, is_small, labelling, pick, small_integers
from tests.fuzz.layer_calls import LAYERS
from tests.support import assert_keeps_limits, plan_of, poisoned
from wgpu_backend.adapter import OPTIONAL_FEATURES

LOWERED = {
    "max-buffer-size": [2**13, 2**15, 2**17],
    "max-storage-buffer-binding-size": [2**10, 2**12, 5000, 2**14],
    "max-uniform-buffer-binding-size": [256, 2**12],
    "min-storage-buffer-offset-alignment": [256],
    "max-storage-buffers-per-shader-stage": [8, 9],
    "max-compute-workgroups-per-dimension": [1, 3, 20],
    "max-compute-invocations-per-workgroup": [32, 100, 128],
    "max-compute-workgroup-storage-size": [2**10, 2**13, 2**14],
    "max-loop-iterations": [64, 1000],
    "max-work-per-submission": [2**16, 2**20],
}

KINDS = [*ACL_KINDS, *LAYERS, labelling]


@dataclass
class Known:
    """A tensor, and what it must hold. Views of one tensor have views of one array."""

    tensor: ops.Tensor
    array: np.ndarray


@dataclass
class Configured:
    operator: object
    call: Call
    inputs: dict
    dst: Known


class Episode:
    def __init__(self, seed, log):
        self.random = random = np.random.default_rng(seed)
        self.log = log
        share = pick(random, [0, 0.2, 0.5])
        limits = {name: pick(random, to) for name, to in LOWERED.items() if random.random() < share}
        adapter = ops.default_device().adapter
        # Drawn from all, so that a seed plays the same steps on every adapter.
        wanted = [name for name in sorted(OPTIONAL_FEATURES) if random.random() < 0.5]
        features = [name for name in wanted if name in adapter.features]
        as_gpu = random.random() < 0.5
        log(f"Device(limits={limits}, features={features}), planning as a GPU: {as_gpu}")
        self.device = ops.Device(adapter, limits, features)
        self.device._target = dataclasses.replace(self.device._target, is_software=not as_gpu)
        self.tensors, self.operators, self.calls = [], [], []

    def play(self, steps):
        actions = [
            *[self.call_function, self.configure, self.run_again] * 3,
            *[self.write, self.read, self.reshape, self.drop, self.misuse],
            self.device.synchronize,
        ]
        with self.device:
            for _ in range(steps):
                action = pick(self.random, actions)
                self.log(action.__name__)
                action()
            for known in self.tensors:
                assert_equal(known.tensor.numpy(), known.array)

    def call_function(self):
        call, earlier = self._draw_call()
        expected = call.model(**call.inputs)
        with self._refusable(*call.inputs.values(), expected):
            operands = {
                name: self._tensor(call, name, earlier).tensor
                if name in call.levels or self._chance(0.3) or (name == "src" and earlier)
                else self._as_users_have_it(array)
                for name, array in call.inputs.items()
            }
            out = self._draw_out(call, expected)
            kinds = {name: type(each).__name__ for name, each in {**operands, "out": out}.items()}
            self.log(f"  from {kinds}")
            result = call.function(**operands, out=out, device=self.device)
            assert out is None or result is out
            assert isinstance(result, ops.Tensor) == isinstance(
                operands["src"] if out is None else out, ops.Tensor
            )
            if isinstance(result, ops.Tensor):
                self._keep(result, expected)
            else:
                assert_equal(result, expected)

    def configure(self):
        call, earlier = self._draw_call()
        if call.operator is None:
            return
        expected = call.model(**call.inputs)
        with self._refusable(*call.inputs.values(), expected):
            inputs = {name: self._tensor(call, name, earlier) for name in call.inputs}
            tensors = {name: known.tensor for name, known in inputs.items()}
            is_in_place = call.operator is ops.Scatter and self._chance(0.5)
            dst = tensors["src"] if is_in_place else None
            status = call.operator.validate(**tensors, dst=dst, info=call.info)
            operator = call.operator()
            try:
                operator.configure(**tensors, dst=dst, info=call.info)
            except ops.ValidationError as error:
                message = str(error)
                assert status.message == message
                raise
            assert status, status.message
            assert_keeps_limits(plan_of(operator), self.device._target.limits)
            result = operator.run()
            known = inputs["src"] if is_in_place else self._keep(result, expected)
            known.array[...] = expected
            self.operators.append(Configured(operator, call, inputs, known))

    def run_again(self):
        if not self.operators:
            return
        configured = pick(self.random, self.operators)
        self.log(f"  {configured.call.title}")
        operands = {**configured.inputs, "dst": configured.dst}
        replaced = {
            name: self._upload(self._new_values(known), known.tensor.info.quantization)
            for name, known in operands.items()
            if self._chance(0.25)
        }
        dst = (operands | replaced)["dst"]
        arrays = {name: (operands | replaced)[name].array for name in configured.inputs}
        if all(is_small(array) for name, array in arrays.items() if name != "indices"):
            tensors = {name: known.tensor for name, known in replaced.items()}
            assert configured.operator.run(**tensors) is dst.tensor
            dst.array[...] = configured.call.model(**arrays)
            if self._chance(0.5):  # before another run overwrites it
                assert_equal(dst.tensor.numpy(), dst.array)

    def write(self):
        if known := self._any_tensor():
            known.array[...] = array = self._new_values(known)
            known.tensor.write(self._as_users_have_it(array))
            array[...] = 0  # The caller may reuse it.

    def read(self):
        if known := self._any_tensor():
            assert_equal(known.tensor.numpy(), known.array)
            if known.tensor.info.quantization and known.tensor.dtype.itemsize == 1:
                self._round_trip(known)

    def reshape(self):
        if (known := self._any_tensor()) and not known.tensor.info.quantization:
            shape = pick(self.random, [known.array.shape[::-1], (1, *known.array.shape)[-8:]])
            if np.prod(shape) == known.array.size:
                self.tensors.append(Known(known.tensor.reshape(shape), known.array.reshape(shape)))

    def drop(self):
        for held in (self.tensors, self.operators):
            held[:] = [each for each in held if self._chance(0.7)]

    def misuse(self):
        """The final reading shows that a refused call changed nothing."""
        if not self.operators:
            return
        configured = pick(self.random, self.operators)
        name = pick(self.random, [*configured.inputs, "dst"])
        wrong = ops.Tensor.empty(ops.TensorInfo((2,) * 7, "c8"), self.device)
        with pytest.raises(ops.ValidationError, match=name):
            configured.operator.run(**{name: pick(self.random, [wrong, configured.dst.array])})

    def _round_trip(self, known):
        levels = known.tensor.info.quantization
        with self._refusable(known.array.astype("f4")):
            real = ops.dequantize(known.tensor)
            self._keep(ops.quantize(real, levels, known.array.dtype), known.array)

    def _draw_call(self):
        """Return a call, and the earlier tensor that is its src, if any."""
        earlier = self._any_tensor() if self._chance(0.4) else None
        if earlier and (earlier.tensor.info.quantization or not is_small(earlier.array)):
            earlier = None
        if self.calls and self._chance(0.3):  # which meets the caches, and needs no compiling
            call = pick(self.random, self.calls)
        else:
            call = pick(self.random, KINDS)(self.random, earlier and earlier.array.copy())
            self.calls.append(call)
        shapes = {name: f"{array.dtype}{array.shape}" for name, array in call.inputs.items()}
        self.log(f"  {call.title} {shapes}")
        src = call.inputs["src"]
        is_src = earlier and earlier.array.dtype == src.dtype and np.array_equal(earlier.array, src)
        return call, earlier if is_src and not call.levels else None

    def _draw_out(self, call, expected):
        if self._chance(0.6):
            return None
        if self._chance(0.5):
            return np.full(expected.shape, 77, expected.dtype, pick(self.random, "CF"))
        levels = getattr(call.info, "dst_quantization", None)
        return poisoned(ops.TensorInfo(expected.shape, expected.dtype, levels), self.device)

    def _as_users_have_it(self, array):
        forms = [
            lambda: array,
            lambda: array.copy("F"),
            lambda: array.astype(array.dtype.newbyteorder()),
            lambda: np.stack([array, array], -1)[..., 0],
        ]
        return pick(self.random, forms)()

    @contextmanager
    def _refusable(self, *arrays):
        """A valid call may be refused only for an operand that no buffer holds."""
        try:
            yield
        except ops.ValidationError as error:
            all_fit = all(array.nbytes <= self.device.limits["max-buffer-size"] for array in arrays)
            if all_fit or "max-buffer-size" not in str(error):
                raise

    def _tensor(self, call, name, earlier):
        if name == "src" and earlier:
            return earlier
        return self._upload(call.inputs[name], call.levels.get(name))

    def _upload(self, array, levels):
        return self._keep(ops.Tensor.from_numpy(array, levels, self.device), array)

    def _keep(self, tensor, array):
        self.tensors.append(Known(tensor, np.array(array, order="C")))
        return self.tensors[-1]

    def _new_values(self, known):
        return small_integers(self.random, known.array.shape, known.array.dtype, 1)

    def _any_tensor(self):
        return pick(self.random, self.tensors) if self.tensors else None

    def _chance(self, probability):
        return self.random.random() < probability


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)

"""What scatter computes: the sequential loop's result, bit for bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgpu_ops as ops
from tests.scatter_cases import (
    DTYPES,
    FUNCTIONS,
    UFUNCS,
    check,
    one_after_another,
    random_indices,
    run,
    values,
)
from tests.support import (
    WEBGPU_DEFAULTS,
    assert_same_bits,
    dispatches,
    plan_of,
    planning_as_a_gpu,
    spying_on,
)

# One of each way: last wins, sorted, native atomics, and compare-exchange.
METHODS = [("i2", "update"), ("f4", "add"), ("i4", "add"), ("u1", "mul")]
each_method = pytest.mark.parametrize(("dtype", "function"), METHODS)
tensor = ops.Tensor.from_numpy


@pytest.mark.driver
@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "tuples"), [((37,), 900), ((401, 12), 1500)], ids=["points", "rows"]
)
def test_every_function_and_type(device, shape, tuples, dtype, function):
    check(shape, random_indices(shape, (tuples,), 1), dtype, function, device)


@pytest.mark.driver
@pytest.mark.parametrize(("dtype", "columns"), [("f4", 129), ("f4", 131), ("f2", 132), ("f2", 133)])
def test_wide_rows_that_are_no_whole_vectors(device, dtype, columns):
    check((9, columns), random_indices((9,), (70,), 1), dtype, "add", device)


@each_method
@pytest.mark.parametrize("length", [2, 5, 8])
def test_long_tuples_in_batches(device, length, dtype, function):
    shape = (3, 2, 4, 2, 3, 2, 2, 3)
    indices = np.random.default_rng(0).integers(shape[:length], size=(15, 21, length))
    indices[::2, ::3, -1] = shape[length - 1]
    check(shape, indices, dtype, function, device)


@pytest.mark.parametrize("negative", ["skip", "wrap"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_indices_of_every_type_are_never_narrowed(device, dtype, negative):
    limits = np.iinfo(dtype)
    near = [
        limits.min,
        limits.max,
        *(sign * 2**bits for bits in (0, 8, 16, 32) for sign in (1, -1)),
    ]
    numbers = {n + step for n in (*near, 200, -200) for step in range(-2, 3)}
    indices = np.array([n for n in sorted(numbers) if limits.min <= n <= limits.max], dtype)
    check((200,), indices, "i4", "add", device, negative=negative)


def skewed(name, count, blocks):
    random = np.random.default_rng(2)
    return {
        "equal": np.full(count, blocks // 2),
        "sorted": np.sort(random.integers(0, blocks, count)),
        "zipf": (random.zipf(1.3, count) - 1) % blocks,
        "uniform": random.integers(0, blocks, count),
    }[name]


SKEWS = ["equal", "sorted", "zipf", "uniform"]


@pytest.mark.driver
@each_method
@pytest.mark.parametrize("skew", SKEWS)
@pytest.mark.parametrize("blocks", [200, 70_001])
def test_skewed_indices(device, skew, blocks, dtype, function):
    check((blocks,), skewed(skew, 20_000, blocks), dtype, function, device)


@pytest.mark.driver
@pytest.mark.parametrize("features", [None, []], ids=["float atomics", "compare-exchange"])
@pytest.mark.parametrize("shape", [(50,), (9001,), (700, 7)])
@pytest.mark.parametrize("function", ["add", "sub"])
def test_any_order(features, shape, function):
    """With small integers, every order gives the same bits."""
    dtype, device, random = "f4", planning_as_a_gpu(features), np.random.default_rng(0)
    for skew in SKEWS:
        indices = skewed(skew, 20_000, shape[0])
        updates = random.choice([-1, 1], (len(indices), *shape[1:])).astype(dtype)
        src = random.integers(1, 9, shape).astype(dtype)
        info = ops.ScatterInfo(function, deterministic=False)
        actual, plan = run(src, updates, indices, info, device)
        UFUNCS[function].at(src, indices, updates)
        assert_same_bits(actual, src)
        has_atomics = "shader-float32-atomic" in device.features
        if len(shape) > 1 and not has_atomics:  # For rows, a sort is faster than compare-exchange.
            assert plan.steps[-1].shader.template == "scatter/fold.wgsl"
            continue
        (step,) = dispatches(plan)
        constants = dict(step.shader.constants)
        assert constants["is_native"] == has_atomics
        assert (constants["table"] == "direct") == (shape == (50,))


@pytest.mark.driver
@pytest.mark.parametrize("binding", [2**27, 2**15], ids=["whole", "banks and pieces"])
@pytest.mark.parametrize(("tuples", "function"), [(700, "add"), (3000, "sub")])
def test_wide_rows_in_any_order_go_through_buckets(binding, tuples, function):
    device = ops.Device(limits={"max-storage-buffer-binding-size": binding})
    random, info = np.random.default_rng(0), ops.ScatterInfo(function, deterministic=False)
    for skew in SKEWS:
        indices = skewed(skew, tuples, 303)
        updates = random.integers(-9, 9, (tuples, 20)).astype("f4")
        src = random.integers(1, 9, (300, 20)).astype("f4")
        actual, plan = run(src, updates, indices, info, device)
        assert_same_bits(actual, one_after_another(src, updates, indices, function))
    has_atomics = "shader-float32-atomic" in device.features
    assert ("bucket" in plan.steps[-1].shader.template) == has_atomics


@pytest.mark.parametrize(
    ("src", "updates", "function", "expected"),
    [
        (np.float32([0]), [2] * 200, "mul", 0),
        (np.float16([2**-10]), [8] * 6, "mul", 256),
        (np.float16([-60000]), [40000] * 2, "add", 20000),
    ],
)
def test_any_order_does_not_overflow_where_no_order_does(src, updates, function, expected):
    assert ops.scatter(src, updates, [0] * len(updates), function, deterministic=False) == expected


@pytest.mark.driver
@pytest.mark.parametrize(
    ("blocks", "dtype", "function"), [(37, "i4", "add"), (37, "f4", "min"), (9000, "u2", "mul")]
)
def test_the_tables_of_a_gpu_on_any_adapter(blocks, dtype, function):
    plan = check((blocks,), skewed("zipf", 9000, blocks), dtype, function, planning_as_a_gpu())
    assert dict(plan.steps[-1].shader.constants)["batch"] >= 4


@pytest.mark.driver
@pytest.mark.parametrize("memory", [1024, 2**14, 2**15])
@pytest.mark.parametrize("blocks", [3, 40_000])
def test_the_sort_is_stable_in_tiles_of_any_size(memory, blocks):
    device = ops.Device(limits={"max-compute-workgroup-storage-size": memory})
    indices = np.random.default_rng(0).integers(-1, blocks + 1, 9000)
    check((blocks,), indices, "f4", "add", device)


def test_a_run_is_never_longer_than_the_limit_on_loops():
    plan = check(
        (9,), np.zeros(9000, int), "f4", "add", ops.Device(limits={"max-loop-iterations": 64})
    )
    folds = [step for step in dispatches(plan) if "fold" in step.shader.template]
    assert sum(fold.params["tuples"] for fold in folds) == 9000
    assert all(f.params["tuples"] // dict(f.shader.constants)["batch"] < 64 for f in folds)


@pytest.mark.driver
def test_the_last_duplicate_wins_every_time():
    updates = np.arange(4096, dtype=np.float32)
    for _ in range(10):
        assert ops.scatter(None, updates, [1] * 4096, shape=4).tolist() == [0, 4095, 0, 0]


@pytest.mark.driver
@pytest.mark.parametrize("repeats", [1, 100])
def test_order_of_a_float_sum(repeats):
    assert ops.scatter([0.0], [1e8, 1, -1e8] * repeats, [0] * 3 * repeats, "add").tolist() == [0]


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    ("count", "shape"), [(70_000, (1,)), (2_500_000, (5000,)), (600_000, (2, 4))]
)
def test_one_cell_past_the_loop_limit_of_lavapipe(count, shape, deterministic):
    indices = np.zeros(count, np.uint8)
    dst = ops.scatter(None, 1.0, indices, "add", shape=shape, deterministic=deterministic)
    assert np.all(dst[0] == count)


@pytest.mark.driver
def test_float16_rounds_after_every_update():
    assert ops.scatter(np.float16([0]), 1, [0] * 3000, "add").tolist() == [2048]


@pytest.mark.driver
@pytest.mark.parametrize("function", ["add", "mul"])
def test_float16_rounding_over_the_whole_range(device, function):
    src = np.arange(2**16, dtype=np.uint16).view(np.float16)
    updates = np.random.default_rng(0).permutation(src)
    actual, _ = run(src, updates, np.arange(2**16), ops.ScatterInfo(function), device)
    with np.errstate(all="ignore"):
        expected = UFUNCS[function](src, updates)
    assert np.array_equal(np.isnan(actual), np.isnan(expected))
    assert_same_bits(actual[~np.isnan(expected)], expected[~np.isnan(expected)])


@pytest.mark.driver
@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("function", ["update", "add", "max", "min"])
def test_nan_and_infinity(device, dtype, function):
    special = np.array([np.nan, -np.nan, np.inf, -np.inf, 1, -1], dtype)
    src, updates = (each.ravel() for each in np.meshgrid(special, special))
    actual, _ = run(src, updates, np.arange(36), ops.ScatterInfo(function), device)
    np.testing.assert_array_equal(actual, one_after_another(src, updates, np.arange(36), function))


@each_method
def test_zero_initialization_and_one_update(device, dtype, function):
    indices = random_indices((9, 8), (50,), 1)
    check((9, 8), indices, dtype, function, device, zero_initialization=True)
    check((9, 8), indices, dtype, function, device, one_update=True)


@each_method
def test_in_place_with_indices_that_change_on_the_device(device, dtype, function):
    expected, updates = values((30, 3), dtype, function), values((20, 3), dtype, function, seed=1)
    first = random_indices((30,), (20,), 1)
    state, indices = tensor(expected), tensor(first)
    scatter = ops.Scatter()
    scatter.configure(state, tensor(updates), indices, state, ops.ScatterInfo(function))
    with spying_on("read_staging") as download:
        for step in range(3):
            indices.write(first + step)
            assert scatter.run() is state
            expected = one_after_another(expected, updates, first + step, function)
    assert not download.called
    assert_same_bits(state.numpy(), expected)


def test_each_run_starts_afresh():
    scatter, dst = ops.Scatter(), ops.TensorInfo(2, "int32")
    info = ops.ScatterInfo("add", zero_initialization=True)
    scatter.configure(None, tensor(np.int32([1, 2])), tensor([1, 1]), dst, info)
    assert [scatter.run().numpy().tolist() for _ in range(2)] == [[0, 3]] * 2


@each_method
@pytest.mark.parametrize(
    ("shape", "tuples"),
    [((6001,), 900), ((601, 12), 700), ((3, 7100), 5), ((4,), 5000)],
    ids=["many blocks", "many rows", "one block exceeds all banks", "many tuples"],
)
def test_tensors_larger_than_a_binding(shape, tuples, dtype, function):
    limits = {"max-storage-buffer-binding-size": 1024, "max-storage-buffers-per-shader-stage": 9}
    indices = random_indices(shape, (tuples,), 1, "i2")
    plan = check(shape, indices, dtype, function, ops.Device(limits=limits))
    pieces = {step.params["first_tuple"] + step.params["first_block"] for step in dispatches(plan)}
    assert len(pieces) > 1


@each_method
@pytest.mark.parametrize(("blocks", "tuples"), [(120, 120), (200, 20), (20, 200)])
def test_a_few_bindings_take_no_extra_pass(blocks, tuples, dtype, function):
    shape = (blocks, 96 // np.dtype(dtype).itemsize)
    indices = random_indices(shape, (tuples,), 1)
    limits = {**WEBGPU_DEFAULTS, "max-storage-buffer-binding-size": 4100}
    banked = check(shape, indices, dtype, function, ops.Device(limits=limits))
    whole = check(shape, indices, dtype, function, ops.Device(limits=WEBGPU_DEFAULTS))
    assert len(banked.steps) == len(whole.steps)


@each_method
@pytest.mark.parametrize(
    "limits",
    [
        {"max-compute-workgroups-per-dimension": 2},
        {"max-loop-iterations": 64},
        {"max-work-per-submission": 2**20},
        {"max-compute-invocations-per-workgroup": 32},
        {"max-compute-workgroup-storage-size": 1024, "max-storage-buffer-binding-size": 256},
    ],
    ids=lambda limits: next(iter(limits)),
)
def test_lowered_limits(limits, dtype, function):
    shape = (90,) if len(limits) > 1 else (5000,)
    check(shape, skewed("zipf", 5000, shape[0]), dtype, function, ops.Device(limits=limits))


@pytest.mark.parametrize("function", ["update", "add"])
def test_work_grows_with_updates_plus_destination(device, function):
    def workgroups(tuples, blocks):
        scatter = ops.Scatter()
        infos = [ops.TensorInfo(*each) for each in ((blocks, "f4"), (tuples, "f4"), (tuples, "i4"))]
        scatter.configure(*infos, None, ops.ScatterInfo(function))
        return sum(np.prod(step.grid) for step in dispatches(plan_of(scatter)))

    assert workgroups(2**22, 2**22) <= 20 * workgroups(2**18, 2**18)


@st.composite
def cases(draw):
    shape = tuple(draw(st.lists(st.integers(1, 9), min_size=1, max_size=3)))
    batch = draw(st.lists(st.integers(0, 20), min_size=1, max_size=2))
    length = draw(st.integers(1, len(shape)))
    indices = random_indices(shape, batch, length, draw(st.sampled_from(["i1", "u2", "i4", "i8"])))
    return shape, indices, draw(st.sampled_from(DTYPES)), draw(st.sampled_from(FUNCTIONS))


@settings(max_examples=80)
@given(cases(), st.sampled_from(["skip", "wrap"]), st.booleans(), st.sampled_from([None, 1024]))
def test_any_case_matches_the_loop(drawn, negative, from_zero, binding):
    limits = {"max-storage-buffer-binding-size": binding}
    device = ops.Device(limits=limits) if binding else ops.default_device()
    check(*drawn, device, negative=negative, zero_initialization=from_zero)


@pytest.mark.large
@pytest.mark.parametrize(("dtype", "function"), [("f4", "add"), ("i4", "max"), ("f4", "update")])
def test_past_128_mib(dtype, function):
    src, updates = values((2**25 + 9,), dtype, function), values((2**24 + 9,), dtype, function, 1)
    indices = skewed("uniform", len(updates), len(src))
    in_chunks = ops.scatter(src, updates, indices, function)
    whole = ops.scatter(*map(ops.Tensor.from_numpy, (src, updates, indices)), function).numpy()
    if function == "update":
        blocks, last = np.unique(indices[::-1], return_index=True)
        src[blocks] = updates[::-1][last]
    else:
        UFUNCS[function].at(src, indices, updates)
    assert_same_bits(in_chunks, src)
    assert_same_bits(whole, src)

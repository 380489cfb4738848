"""The verdict that planted times give, and the kernels that its factors choose."""

from dataclasses import replace

import pytest

import wgpu_ops as ops
from tests.conv_cases import case, problem_of
from wgpu_backend import discovery
from wgpu_backend.adapter import MatrixShape
from wgpu_backend.limits import Limits
from wgpu_ops.conv.families.matrices import SubgroupTile
from wgpu_ops.conv.planning.kernel import tile_of
from wgpu_ops.conv.schemes.winograd import Winograd
from wgpu_ops.conv.tuning.choose import choose_kernel, is_heavy
from wgpu_ops.conv.tuning.costs import microseconds
from wgpu_ops.core.plan import Slowness, Target
from wgpu_ops.trial.layers import STEM_CHANNELS, layer, matrix_kernels, plain_kernels
from wgpu_ops.trial.race import judged

pytestmark = pytest.mark.quick

PLAIN = Target(Limits(max_compute_workgroup_storage_size=2**15))
NVIDIA = replace(PLAIN, matrix_shape=MatrixShape(16, 16, 16, 32))
INTEL = replace(PLAIN, matrix_shape=MatrixShape(8, 16, 16, 16, is_pinned=True))
APPLE = replace(PLAIN, matrix_shape=MatrixShape(8, 8, 8, 32, "f32"))


def verdict_for(target, slower=(), spread=1):
    """Judge the cost model's own times, on a GPU that is `slower` by a factor for some kernels."""
    kernels = {f"float16 {role}": each for role, each in plain_kernels(target, "float16").items()}
    kernels["float32 chosen"] = plain_kernels(target, "float32")["chosen"]
    if target.matrix_shape:
        kernels |= {f"matrix {role}": x for role, x in matrix_kernels(target, "float16").items()}
    rounds = {}
    for name, kernel in kernels.items():
        seconds = 7e-6 * microseconds(kernel, layer("float32" if "32" in name else "float16"))
        for prefix, factor in dict(slower).items():
            weight = "heavy" if is_heavy(tile_of(kernel)) else "light"
            seconds *= factor if name.startswith(prefix) or prefix == f"{name[:6]}, {weight}" else 1
        rounds[name] = [9 * seconds, seconds * spread, seconds, seconds * spread, seconds]
    return judged(rounds, kernels, target is APPLE)


@pytest.mark.parametrize("target", [NVIDIA, INTEL, APPLE], ids=["NVIDIA", "Intel", "Apple"])
def test_every_shape_has_a_tile_for_each_role(target):
    for dtype in {"float16", "float32" if target is APPLE else "float16"}:
        assert matrix_kernels(target, dtype).keys() == {"light", "heavy", "patch"}
    assert bool(matrix_kernels(target, "float32")) == (target is APPLE)
    stems = matrix_kernels(target, "float16", STEM_CHANNELS)
    assert [*stems] == ["stem"] * (target is not APPLE)


@pytest.mark.parametrize("slower", [{}, {"float16 heavy": 1.4, "matrix": 0.7}])
def test_a_gpu_near_the_model_keeps_its_choices(slower):
    verdict = verdict_for(NVIDIA, slower)
    assert (verdict.slowness, verdict.is_provisional) == (Slowness(), False)
    assert str(verdict) == "matrix units, through Dawn; auto is float16"


@pytest.mark.parametrize(
    ("slower", "factors"),
    [
        ({"float16 heavy": 4}, (4, 1, 1)),
        ({"matrix": 2}, (1, 2, 1)),
        ({"matrix, heavy": 3}, (1, 1, 3)),
    ],
)
def test_each_factor_is_measured_alone(slower, factors):
    assert verdict_for(NVIDIA, slower).slowness == factors


def test_slow_units_lose():
    verdict = verdict_for(NVIDIA, {"matrix": 30})
    assert (verdict.has_units, verdict.units_win) == (True, False)


@pytest.mark.parametrize(("factor", "wins"), [(0.6, True), (1, False)])
@pytest.mark.parametrize("target", [PLAIN, APPLE], ids=["plain", "Apple"])
def test_float16_must_win_by_itself_unless_only_it_has_units(target, factor, wins):
    slower = {"float16 chosen": factor * 1.2}
    verdict = verdict_for(target, slower)
    assert verdict.float16_wins_plain == verdict.float16_wins_on_units == wins


def test_an_unsteady_race_is_provisional_and_a_fault_does_not_make_it_final():
    verdict = verdict_for(PLAIN, {"float16 heavy": 4}, spread=2)
    assert verdict.is_provisional
    assert verdict.with_fault("crashed").slowness == Slowness()


@pytest.mark.parametrize(
    ("target", "factor"),
    [(PLAIN, "heavy_plain"), (NVIDIA, "heavy_matrix")],
    ids=["plain", "matrix"],
)
def test_tiles_that_spill_are_avoided(target, factor):
    problem = replace(layer("float16"), fast_math=False)
    favoured, avoided = (replace(target, slowness=Slowness(**{factor: x})) for x in (0.5, 4))
    assert is_heavy(tile_of(choose_kernel(problem, favoured)))
    assert not is_heavy(tile_of(choose_kernel(problem, avoided)))


def test_the_factor_for_matrix_tiles_also_holds_within_winograds_method():
    wide = problem_of(case((1, 24, 64, 64, 256), 3, 256, fast_math=True))
    targets = {x: replace(APPLE, slowness=Slowness(matrix=x)) for x in (1, 10)}
    kernels = {factor: choose_kernel(wide, target) for factor, target in targets.items()}
    assert all(isinstance(kernel, Winograd) for kernel in kernels.values())
    assert [isinstance(kernel.tile, SubgroupTile) for kernel in kernels.values()] == [True, False]


def test_identical_cards_have_their_own_twins(monkeypatch):
    names = {"wgpu": ["Arc", "RTX", "RTX", "Mali"], "dawn": ["RTX", "RTX", "Arc"]}

    def listed(runtime):
        return [ops.Adapter(n, "discrete", "Vulkan", "", frozenset(), {}) for n in names[runtime]]

    monkeypatch.setattr(discovery, "adapters", listed)
    assert [discovery.twin_of(index, "wgpu", "dawn") for index in range(4)] == [2, 0, 1, None]

"""Planning for the kernels that use `common/strided.wgsl`: cutting a box and binding its pieces."""

from collections.abc import Callable, Iterable, Mapping

from wgpu_backend.errors import ValidationError

from ..core.plan import Param, Range
from ..core.splitting import Shape, halved_to_fit
from .strided_copy import View

MAX_THREADS = 256


def block_that_fits(shape: Shape, views: Iterable[View], fits: Callable[[Shape], bool]) -> Shape:
    """Return a size of pieces of `shape` that every view can bind and that `fits` accepts."""
    views = [*views]

    def axis_to_cut(size: Shape) -> int | None:
        is_least = max(size) == 1
        for view in views:
            if not view.fits(size):
                if is_least:
                    raise ValidationError(
                        f"one row of {view.memory.name} is more than this device can bind."
                    )
                return max(range(len(size)), key=lambda a: (size[a] - 1) * abs(view.strides[a]))
        return None if is_least or fits(size) else size.index(max(size))

    return halved_to_fit(shape, axis_to_cut)


def strided_piece(
    views: Mapping[str, View], corner: Shape, size: Shape
) -> tuple[dict[str, Range], dict[str, Param]]:
    """Return each view's binding for one piece, and the params that `strided_params` declares."""
    ranges: dict[str, Range] = {}
    params: dict[str, Param] = {f"size_{axis}": n for axis, n in enumerate(size)}
    for name, view in views.items():
        ranges[name], params[f"{name}_base"] = view.bind(corner, size)
        params |= {f"{name}_stride_{axis}": n for axis, n in enumerate(view.strides)}
    return ranges, params

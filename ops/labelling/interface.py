"""The function `label`, and the validation of its arguments."""

from typing import Any

from wgpu_backend.errors import ValidationError

from ..core.checks import require, unexpected
from ..core.device import Device
from ..core.op import Op, checker
from ..core.tensor_info import Infos, TensorInfo, is_integer
from ..host.call import call
from ..host.progress import Progress
from ..host.sources import Data
from .op import LABEL_TYPE, LabelOp
from .stream import run_labelling


def label(
    array: Data,
    connectivity: int = 1,
    *,
    out: Any = None,
    progress: Progress = False,
    device: Device | None = None,
) -> tuple[Any, int]:
    """Label the connected components of an image or volume, as `skimage.measure.label` does.

    Zero is background, and neighbours are connected if their values are equal. Components are
    numbered from 1 in the C order of their first voxels, whatever the array's layout in memory, so
    every device gives the same result. The call waits for the device, to read the count.

    For integers of shape (m, n, 1) the numbers differ from scikit-image's, which there follow
    Fortran order.

    Args:
        array: A mask or a label map with 1 to 3 axes, of bool or any integer type. A host array may
            be larger than a GPU buffer.
        connectivity: The most axes along which two neighbours may differ, from 1 to the number of
            axes. In 3D, 1 joins voxels by their faces, 2 also by their edges, and 3 also by their
            corners. The default is SciPy's; scikit-image's is the number of axes.
        out: An int32 array, memmap, Zarr array, HDF5 dataset or Tensor to fill.
        progress: True for a bar on stderr, or a function of (done, total), which may raise.
        device: By default that of the Tensors, or else `default_device()`.

    Returns:
        The labels and the number of components. The labels are `out`, or else a Tensor if `array`
        is one, or else a NumPy array. They are int32, in the shape of `array`.

    Raises:
        ValidationError: If `array` holds floats or has no axes or more than 3, `connectivity` is
            out of range, or there are more components than int32 can number.

    Example:
        >>> labels, count = ops.label(np.uint8([[1, 1, 0], [0, 2, 1]]))
        >>> labels.tolist(), count
        ([[1, 1, 0], [0, 2, 3]], 3)
        >>> ops.label(np.uint8([[1, 1, 0], [0, 2, 1]]), connectivity=2)[1]
        2
    """
    arguments = {"array": array}, connectivity, out, progress, device
    labels, count = call(
        check_label, *arguments, list_type=None, run=run_labelling, always_run=True
    )
    return labels, count


@checker("label")
def check_label(infos: Infos, connectivity: Any) -> Op:
    """Check the array and the connectivity, and return a LabelOp."""
    require(infos, "array")
    array = infos["array"]
    if not 1 <= (rank := len(array.shape)) <= 3:
        advice = " Label each batch or channel on its own." if rank else ""
        raise ValidationError(f"array has shape {array.shape}; expected 1 to 3 axes.{advice}")
    if array.dtype.kind not in "biu" or array.quantization:
        arrived = "quantised" if array.quantization else array.dtype.name
        raise ValidationError(
            f"array is {arrived}; expected bool or integers. Compare it with a threshold, as in "
            "array > 0, or cast a label map with .astype('int32')."
        )
    if not is_integer(connectivity) or not 1 <= connectivity <= rank:
        expected = f"an integer from 1 to {rank}, the number of axes of array"
        raise unexpected("connectivity", connectivity, expected)
    return LabelOp(infos, TensorInfo(array.shape, LABEL_TYPE), int(connectivity))

"""Reads nnU-Net's postprocessing.pkl, and removes all but the largest components as it says."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgpu_backend.errors import ValidationError

from ...core.arrays import Array
from ...core.checks import error_prefix, one_line
from ...core.device import Device
from ...core.splitting import Shape
from ...core.tensor_info import is_integer
from ...core.vocabulary import setting
from ...transforms.components import component_sizes
from ...transforms.finishing import Finishing, OutputInfo
from ...transforms.volumes import Volume
from ..checkpoint import StandIn, unpickled
from ..dataset import Dataset
from ..trained import Trained

FILE_NAME = "postprocessing.pkl"
# The one function that nnU-Net chooses from.
KEEP_LARGEST = (
    "nnunetv2.postprocessing.remove_connected_components."
    "remove_all_but_largest_component_from_segmentation"
)
NUMPY_SCALARS = "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"
MAX_BYTES = 2**24


@dataclass(frozen=True)
class KeepLargest(Finishing):
    """Gives `background` to the voxels of some `labels` that lie outside their largest component.

    As in nnU-Net, the labels count as one, corners connect, and equally large components all stay.
    """

    labels: Shape
    background: int = 0

    def describe(self, name: str, info: OutputInfo) -> OutputInfo:
        """Return the same description."""
        return info

    def apply(self, array: Array, device: Device) -> Array:
        """Clean labels of (1, 1, z, y, x) in place, and return them. Probabilities stay."""
        if array.dtype.kind == "f":
            return array
        volume = Volume(array[0, 0], device)
        components, sizes = component_sizes(volume.among(self.labels), 3, device)
        if len(sizes) > 2:
            is_dropped = sizes < sizes[1:].max()
            is_dropped[0] = False
            # A slice at a time, since NumPy widens the indices to 64 bits.
            for labels, numbers in zip(volume.array, components, strict=True):
                labels[is_dropped[numbers]] = self.background
        return array


def find_postprocessing(models: Sequence[Trained]) -> Path:
    """Return the file that nnUNetv2_find_best_configuration left for a model or an ensemble.

    Among several, it is the one that was chosen with the folds that are to run.
    """
    first, names = models[0], sorted(model.folder.resolve().name for model in models)
    if len(models) == 1:
        root, where = first.folder, f"{first.folder} or its crossval_results_folds_*"
        folders = [*root.glob("crossval_results_folds_*/"), root]
    else:
        root = first.folder.resolve().parent / "ensembles"
        where = f"the folder for these models in {root}"
        ensembles = root.glob("ensemble___*/")
        folders = [each for each in ensembles if sorted(each.name.split("___")[1:-1]) == names]
    found = sorted(each / FILE_NAME for each in folders if (each / FILE_NAME).is_file())
    folds = sorted(map(str, first.folds))
    own = [x for x in found if sorted(_folds_in(x.parent.name)) == folds] or found
    if len(own) == 1:
        return own[0]
    remedy = f"with {setting('postprocess_file')}"
    if own:
        listed = "".join(f"\n  {each}" for each in own)
        raise ValidationError(f"there are {len(own)} of {FILE_NAME}. Name one {remedy}:{listed}")
    raise ValidationError(
        f"there is no {FILE_NAME} in {where}. nnUNetv2_find_best_configuration writes it, for the "
        f"best model or ensemble only. If it lies elsewhere, name it {remedy}."
    )


def read_postprocessing(path: Path, dataset: Dataset) -> list[KeepLargest]:
    """Return the steps in a postprocessing.pkl, without importing or calling what it names."""
    try:
        with path.open("rb") as file:
            functions, options = unpickled(file.read(MAX_BYTES))
        pairs = [*zip(functions, options, strict=True)]
    except OSError as error:
        raise ValidationError(f"{path} cannot be read: {error.strerror}.") from None
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise ValidationError(
            f"{path} is damaged, or is no {FILE_NAME} of nnU-Net v2 ({one_line(error)})."
        ) from None
    with error_prefix(str(path)):
        return [_step(function, own, dataset) for function, own in pairs]


def _folds_in(name: str) -> list[str]:
    """Return the folds with which the name of a folder of cross-validation results ends."""
    return name.rpartition("___")[2].removeprefix("crossval_results_folds_").split("_")


def _step(function: Any, options: Any, dataset: Dataset) -> KeepLargest:
    if (name := getattr(function, "name", None)) != KEEP_LARGEST:
        raise ValidationError(
            f"it names the function {name!r}, but wgpu-ops knows only nnU-Net's own, which keeps "
            "the largest component. Apply this one with nnUNetv2_apply_postprocessing."
        )
    required, optional = "labels_or_regions", "background_label"
    if type(options) is not dict or options.keys() - {optional} != {required}:
        raise ValidationError(f"a step's options are not {required} and perhaps {optional}.")
    regions = options[required] if isinstance(options[required], list) else [options[required]]
    values = (x for each in regions for x in (each if isinstance(each, tuple | list) else [each]))
    labels, background = sorted({*map(_integer, values)}), _integer(options.get(optional, 0))
    written = {0, *(dataset.regions or range(dataset.classes))}
    unknown = {*labels} - written - {*dataset.foreground} | {background} - written
    if unknown:
        raise ValidationError(
            f"it has the label {min(unknown)}, which the model lacks. Is it of another dataset?"
        )
    return KeepLargest(tuple(labels), background)


def _integer(value: Any) -> int:
    """Return a pickled integer of Python or of NumPy."""
    if is_integer(value):
        return int(value)
    if isinstance(value, StandIn) and value.name in NUMPY_SCALARS:
        match value.arguments:
            case (StandIn(arguments=(str(code), *_)), bytes(data)) if code.startswith(("i", "u")):
                return int.from_bytes(data, "little", signed=code.startswith("i"))
    raise ValidationError("a step's labels are not all integers.")

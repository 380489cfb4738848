"""`Result`, the public interface to what a pipeline has computed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

from wgpu_backend.errors import ValidationError

from ..core.device import Device, default_device
from ..files import drafts
from ..files.formats.parts import parts_of
from ..files.image import Image, as_path
from .prediction import Prediction, check_suffix


class Result:
    """What a `Pipeline` has made of one scan: usually its labels.

    It stands for the pipeline's first output. `result[name]` is the Result for any other, such as
    `result["probabilities"]`, and `list(result)` gives their names. A Result can be pickled. It
    keeps the scan, without a copy, for its table and its preview.

    Example:
        >>> pipeline = ops.Pipeline.load("Dataset005_Prostate", folds=[0], mirror=False)
        >>> voxels = np.random.default_rng(0).random((24, 24, 4, 2), np.float32)
        >>> result = pipeline(ops.Image(voxels, np.diag([0.625, 0.625, 3.6, 1])))
        >>> [*result.table()[0]]
        ['label', 'name', 'voxels', 'volume_ml', 'mean', 'std']
        >>> result.save("labels.nii.gz")
        >>> result.preview().save("look.png")
    """

    def __init__(
        self, outputs: Mapping[str, Prediction], name: str, device: Device | None = None
    ) -> None:
        self._outputs, self._name, self._output = outputs, name, outputs[name]
        self._device = device

    @property
    def image(self) -> Image:
        """The output, on the scan's own grid and with the scan's order of axes.

        It has an axis for time or channels only if there are several. An output that is no image of
        the scan, such as a classifier's scores, has the model's axes and no geometry. Prefer `save`
        to the image's own, since it also refuses formats that would spoil labels. The result of an
        OME-Zarr stays in a temporary folder until this reads it whole.
        """
        image = self._loaded.image
        return Image._of(image.unstacked()) if image else Image(self._loaded.as_array())

    @cached_property
    def _loaded(self) -> Prediction:
        return self._output.in_memory()

    @property
    def names(self) -> dict[int, str]:
        """The name of each label that the model names, with the background if it names that.

        If the model's regions overlap, a label has the name of the smallest region that covers it.
        Numbered objects have none.
        """
        return {} if self._output.objects else self._output.label_names

    def table(self) -> list[dict[str, Any]]:
        """Measure each label but the background, or each object.

        Returns:
            A row for each label that the model names, found or not, and for any other that is
            found. Each is a dict, as `pandas.DataFrame` and `csv.DictWriter` take them, with:

            - `frame`: only if the scan has several, each of which has its own rows, from 0;
            - `label`: its number, or a tuple of them for a region of nnU-Net;
            - `name`: its name, or None;
            - `voxels`: how many voxels have it;
            - `volume_ml`: their volume, or None for a 2D image or an unknown spacing;
            - `mean`, `std`: the mean and standard deviation there of the scan's first channel,
              before any scaling, and without NaN. They are None if there are no voxels, or if the
              labels have another size than the scan.

            With `instances`, there is a row for each object instead, with `frame`, `label` and
            `voxels` as above, and:

            - `name`: that of its class, only if the model has several classes or names one;
            - `size`, `unit`: its area or volume in the image's own unit, such as "µm²", or None;
            - `centre_x` and so on: the mean index of its voxels along each axis;
            - `start_x`, `stop_x` and so on: its bounding box, as the ends of a slice;
            - `mean_DAPI` and so on: the mean there of each of the file's channels, without NaN.
              Channels that lack distinct names have numbers from 0, and a single one is `mean`.

        Raises:
            ValidationError: If the output is not an image of labels.
        """
        return self._output.rows(self._output.count_labels(), self._device or default_device())

    def preview(self) -> Image:
        """Draw the scan with the output, to show at a glance whether that is right.

        Returns:
            An RGB picture of three slices through the first frame, where it has the most labels,
            with those in colour. Any other output is drawn below the scan.

        Raises:
            ValidationError: If the output is no image of the scan.
        """
        return Image._of(self._output.preview().unstacked())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the output as the commands do, so that it lies over the scan in a viewer.

        The file appears whole or not at all, and replaces any of that name but the scan itself.
        A folder is replaced only if wgpu-ops wrote it, and nothing has been added.

        Args:
            path: The file, whose suffix chooses the format, such as `.nii.gz`, `.nrrd`, `.tif`,
                `.ome.zarr`, `.png` or `.npy`. The labels' names and colours go into a NIfTI, an
                OME-Zarr, 3D Slicer's `.seg.nrrd` and, for a DICOM scan, a `.seg.dcm` or
                `.rtstruct.dcm`. The output "probabilities" may also be nnU-Net's `.npz`.

        Raises:
            ValidationError: If the format cannot hold the output, or the path is the scan's or
                cannot be a file.
            Error: If the file cannot be written, or the format's package is not installed.
        """
        check_suffix(path := as_path(path), self._name)
        drafts.check_target(path)
        scans = (header.path for header in self._output.scan.headers if header.path)
        read = {key for scan in scans for part in parts_of(scan) for key in drafts.identities(part)}
        if not read.isdisjoint(drafts.identities(path)):
            raise ValidationError(f"{path} is the scan itself. Choose another name.")
        self._output.check(path)
        drafts.write_all({path: self._output.for_file(path)[0]})

    def __getitem__(self, name: str) -> Result:
        if name not in self._outputs:
            raise KeyError(f"there is no output {name!r}; the pipeline has {[*self._outputs]}.")
        return Result(self._outputs, name, self._device)

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._outputs, self._name)  # A device stays in its process.

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __repr__(self) -> str:
        image = self._output.image
        return f"<Result {self._name!r}: {Image._of(image.unstacked()) if image else self.image}>"

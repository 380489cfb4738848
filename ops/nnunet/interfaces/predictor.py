"""`nnUNetPredictor`, which takes the place of nnU-Net's class of that name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from numpy.typing import ArrayLike

from wgpu_backend.cache import Cache
from wgpu_backend.errors import ValidationError

from ...core.arrays import as_array
from ...core.checks import one_of, unexpected
from ...core.device import Device, default_device
from ...core.verdicts.choice import expect_model
from ...core.vocabulary import option
from ...files import drafts
from ...files.descriptions import logger
from ...files.image import as_path, is_path
from ...pipeline.prediction import check_suffix
from ..combining.ensemble import Ensemble
from ..combining.stages import describe, stages_up_to
from ..fields import Fields
from ..folder import Fold
from ..model import as_returned, checked_image, checked_spacing
from ..predictor import AUTO, LABELS, PRECISIONS, outputs_for
from ..trained import DEFAULT_CHECKPOINT, Trained
from .exports import Export, make_folder, write_json_files
from .from_files import FilePrediction
from .locations import cases_of, part_of
from .properties import image_of

AnyPath = str | PathLike[str]


@dataclass
class _Loaded:
    """A model that has been read, with what is needed to read a cascade's earlier stages."""

    trained: Trained
    folds: object
    checkpoint: str
    trusts_trainer: bool
    placed: Cache[tuple[Device, str, bool], Ensemble] = field(default_factory=lambda: Cache(1))

    def __reduce__(self) -> tuple[Any, ...]:  # A device stays in its process.
        return _Loaded, (self.trained, self.folds, self.checkpoint, self.trusts_trainer)


class nnUNetPredictor:  # noqa: N801 (nnU-Net's name)
    """A stand-in for `nnunetv2.inference.predict_from_raw_data.nnUNetPredictor`, without PyTorch.

    It has that class's constructor, and its methods that take files or arrays. Scans are oriented
    just as nnU-Net orients them. Nothing that needs PyTorch's tensors or modules is here, so
    reading or setting an attribute such as `network` raises AttributeError.

    Args:
        tile_step_size: The largest distance between windows, as a fraction of their size.
        use_gaussian: Whether a window counts most at its centre, or the same everywhere.
        use_mirroring: Average over the flips that the checkpoint allows.
        perform_everything_on_device: Has no effect.
        device: A `Device` to run on. With anything else, such as a `torch.device` and even the
            CPU's, the model runs on `default_device()`.
        verbose: Has no effect.
        verbose_preprocessing: Has no effect.
        allow_tqdm: Show a progress bar on stderr.
        precision: As in `NnUNet.load`. nnU-Net has no such argument.

    Attributes:
        dataset_json: The contents of dataset.json, once a model is loaded.
        plans_manager: Has plans.json as `plans`, and each of its keys, such as `dataset_name` and
            `transpose_forward`, as an attribute.

    Example:
        >>> predictor = ops.nnUNetPredictor(use_mirroring=False, allow_tqdm=False)
        >>> predictor.initialize_from_trained_model_folder("Dataset005_Prostate", use_folds=(0,))
        >>> image = np.random.default_rng(0).random((2, 4, 24, 24), np.float32)
        >>> predictor.predict_single_npy_array(image, {"spacing": (3.6, 0.625, 0.625)}).shape
        (4, 24, 24)
    """

    # Setting one of nnU-Net's other attributes must raise, since it would have no effect.
    __slots__ = (
        *("tile_step_size", "use_gaussian", "use_mirroring", "perform_everything_on_device"),
        *("device", "verbose", "verbose_preprocessing", "allow_tqdm", "precision"),
        *("dataset_json", "plans_manager", "_loaded"),
    )

    def __init__(
        self,
        tile_step_size: float = 0.5,
        use_gaussian: bool = True,
        use_mirroring: bool = True,
        perform_everything_on_device: bool = True,
        device: Any = None,
        verbose: bool = False,
        verbose_preprocessing: bool = False,
        allow_tqdm: bool = True,
        *,
        precision: str = AUTO,
    ) -> None:
        self.tile_step_size, self.use_gaussian = tile_step_size, use_gaussian
        self.use_mirroring, self.allow_tqdm = use_mirroring, allow_tqdm
        self.perform_everything_on_device, self.device = perform_everything_on_device, device
        self.verbose, self.verbose_preprocessing = verbose, verbose_preprocessing
        self.precision = one_of("precision", precision, PRECISIONS)
        self.dataset_json: Any = None
        self.plans_manager: Any = None
        self._loaded: _Loaded | None = None

    def initialize_from_trained_model_folder(
        self,
        model_training_output_dir: AnyPath,
        use_folds: Fold | Iterable[Fold] | None,
        checkpoint_name: str = DEFAULT_CHECKPOINT,
        *,
        trust_trainer: bool = False,
    ) -> None:
        """Load a model folder, without running code from its checkpoints.

        Args:
            model_training_output_dir: The folder with plans.json.
            use_folds: The folds to average: numbers, or "all". None takes those that are there.
            checkpoint_name: The name of the checkpoint file in each fold.
            trust_trainer: As in `NnUNet.load`.

        Raises:
            ValidationError: If the folder is damaged, or the model is unsupported.
        """
        folder = as_path(model_training_output_dir)
        trained = Trained.read(folder, use_folds, checkpoint_name, trust_trainer)
        plans = Fields.read(trained.folder / "plans.json").values
        self.dataset_json = Fields.read(trained.folder / "dataset.json").values
        self.plans_manager = SimpleNamespace(**plans | {"plans": plans})
        folds = None if use_folds is None else trained.folds
        self._loaded = _Loaded(trained, folds, checkpoint_name, trust_trainer)

    def predict_from_files(
        self,
        list_of_lists_or_source_folder: AnyPath | Sequence[Sequence[AnyPath]],
        output_folder_or_list_of_truncated_output_files: AnyPath | Sequence[AnyPath] | None,
        save_probabilities: bool = False,
        overwrite: bool = True,
        num_processes_preprocessing: int = 8,
        num_processes_segmentation_export: int = 8,
        folder_with_segs_from_prev_stage: AnyPath | None = None,
        num_parts: int = 1,
        part_id: int = 0,
    ) -> list[Any] | None:
        """Segment files, and write the labels with nnU-Net's three JSON files beside them.

        Args:
            list_of_lists_or_source_folder: A folder of files such as case_0000.nii.gz, or a list
                that has the files of each case's channels.
            output_folder_or_list_of_truncated_output_files: A folder; or a path for each case, to
                which dataset.json's `file_ending` is added; or None to return the results.
            save_probabilities: Also write each case's `.npz` and `.pkl`, or return probabilities.
            overwrite: False skips the cases that have their results. Otherwise those are
                replaced, but a scan or a result that has been edited is not.
            num_processes_preprocessing: Has no effect.
            num_processes_segmentation_export: Has no effect.
            folder_with_segs_from_prev_stage: For a cascade, the labels of its previous stage.
                Without them, that stage runs from the folder beside the model's.
            num_parts: The number of processes among which the cases are dealt out.
            part_id: The number of this process, from 0.

        Returns:
            For each case that ran, None if it was written, and else what `predict_single_npy_array`
            returns. None in place of the list if no case was left to run.

        Raises:
            ValidationError: If an argument is invalid, or a case's files do not suit the model.
            Error: If a file cannot be written. Also, once the rest are written, if any of several
                cases failed. The causes are then logged.
        """
        arguments = {name: x for name, x in sorted(locals().items()) if name != "self"}
        sources = list_of_lists_or_source_folder
        targets = output_folder_or_list_of_truncated_output_files
        export, earlier = self._export(save_probabilities), folder_with_segs_from_prev_stage
        found = cases_of(sources, targets, export.ending)
        cases = due = part_of(found, num_parts, part_id)
        if not overwrite:
            due = [case for case in cases if not (case.stem and export.is_done(case.stem))]
        export.check_spares_scans(due, found)
        logger.info("found %d cases: %d in this part, %d to run", *map(len, (found, cases, due)))
        model = self._model(save_probabilities, earlier is not None)
        if is_path(targets) or (found and found[0].stem):
            folder = as_path(targets) if is_path(targets) else Path(str(found[0].stem)).parent
            contents = {"dataset.json": self.dataset_json, "plans.json": self.plans_manager.plans}
            write_json_files(folder, contents | {"predict_from_raw_data_args.json": arguments})
        if not due:
            return None
        earlier = None if earlier is None else as_path(earlier)
        prediction = FilePrediction(model, export, earlier, bool(self.allow_tqdm))
        if targets is None:
            return [as_returned(prediction.outputs_of(case)) for case in due]
        prediction.write(due)
        return [None] * len(due)

    def predict_from_list_of_npy_arrays(
        self,
        image_or_list_of_images: ArrayLike | list[ArrayLike],
        segs_from_prev_stage_or_list_of_segs_from_prev_stage: ArrayLike | list[ArrayLike] | None,
        properties_or_list_of_properties: Mapping[str, Any] | list[Mapping[str, Any]],
        truncated_ofname: AnyPath | list[AnyPath] | None,
        num_processes: int = 3,
        save_probabilities: bool = False,
        num_processes_segmentation_export: int = 8,
    ) -> list[Any]:
        """Call `predict_single_npy_array` on one image, or on each of a list.

        Args:
            image_or_list_of_images: Arrays of (C, z, y, x).
            segs_from_prev_stage_or_list_of_segs_from_prev_stage: Each image's earlier labels for a
                cascade, or None.
            properties_or_list_of_properties: Each image's properties.
            truncated_ofname: Each image's path for its results, or None to return them.
            num_processes: Has no effect.
            save_probabilities: Also write or return the probabilities.
            num_processes_segmentation_export: Has no effect.

        Returns:
            What `predict_single_npy_array` returns for each image.

        Raises:
            ValidationError: If the lists differ in length, or as `predict_single_npy_array` does.
        """
        images = image_or_list_of_images
        images = [*images] if isinstance(images, list | tuple) else [images]

        def for_each(name: str, given: Any) -> list[Any]:
            if given is None:
                return [None] * len(images)
            if len(each := given if isinstance(given, list | tuple) else [given]) != len(images):
                raise ValidationError(f"there are {len(images)} images, but {len(each)} {name}.")
            return [*each]

        cases = zip(
            images,
            for_each("sets of properties", properties_or_list_of_properties),
            for_each("earlier labels", segs_from_prev_stage_or_list_of_segs_from_prev_stage),
            for_each("paths for results", truncated_ofname),
            strict=True,
        )
        return [self.predict_single_npy_array(*case, save_probabilities) for case in cases]

    def predict_single_npy_array(
        self,
        input_image: ArrayLike,
        image_properties: Mapping[str, Any],
        segmentation_previous_stage: ArrayLike | None = None,
        output_file_truncated: AnyPath | None = None,
        save_or_return_probabilities: bool = False,
    ) -> Any:
        """Segment an image that is in memory.

        Args:
            input_image: An array of (C, z, y, x), as nnU-Net's readers give it.
            image_properties: A dict with the "spacing" along z, y and x. To write a scan's labels,
                it also needs the "sitk_stuff" or "nibabel_stuff" of the model's reader.
            segmentation_previous_stage: For a cascade, the labels of its previous stage, as
                (1, z, y, x). Without them, that stage runs from the folder beside the model's.
            output_file_truncated: The path of the results without their endings, or None to return
                them.
            save_or_return_probabilities: Also write the `.npz` and `.pkl`, or return probabilities.

        Returns:
            None if the results were written. Otherwise the labels as (z, y, x), or a tuple of those
            and the probabilities as (classes or regions, z, y, x).

        Raises:
            ValidationError: If an argument is invalid, or the image holds NaN or infinity.
            Error: If a file cannot be written.
        """
        trained, earlier = self._read().trained, segmentation_previous_stage
        image = checked_image(input_image, trained)
        if not (isinstance(image_properties, Mapping) and "spacing" in image_properties):
            raise unexpected("image_properties", image_properties, "a dict with 'spacing'")
        spacing = checked_spacing(image_properties["spacing"])
        labels = None if earlier is None else as_array("the previous stage's labels", earlier)
        if output_file_truncated is not None:  # Faults are found before the run.
            export = self._export(save_or_return_probabilities)
            stem = str(as_path(output_file_truncated))
            check_suffix(target := export.targets(stem)[LABELS], LABELS)
            image_of(image[0], image_properties, trained.configuration.reader)
            make_folder(target.parent)
            drafts.check_target(target)
        model = self._model(save_or_return_probabilities, labels is not None)
        outputs = model.segment(image, spacing, bool(self.allow_tqdm), labels)
        if output_file_truncated is None:
            return as_returned(outputs)
        export.write(stem, outputs, image, image_properties, model.device)
        return None

    def _read(self) -> _Loaded:
        if self._loaded is None:
            raise ValidationError(
                "there is no model yet. Call initialize_from_trained_model_folder."
            )
        return self._loaded

    def _export(self, has_probabilities: bool) -> Export:
        trained = self._read().trained
        dataset = Fields(self.dataset_json, f"{trained.folder / 'dataset.json'}: ")
        ending = dataset.get("file_ending", lambda x: isinstance(x, str), 'text such as ".nii.gz"')
        return Export(trained.configuration, ending, bool(has_probabilities))

    def _model(self, has_probabilities: bool, has_earlier_labels: bool) -> Ensemble:
        """Return the networks on their device, with the settings that the attributes have now."""
        loaded = self._read()
        if has_earlier_labels and not loaded.trained.configuration.previous_stage:
            raise ValidationError(
                f"{loaded.trained.folder} is no later stage of a cascade, so it takes no labels. "
                f"Leave out {option('folder_with_segs_from_prev_stage')} or such labels."
            )
        expect_model(precision := one_of("precision", self.precision, PRECISIONS))
        device = self.device if isinstance(self.device, Device) else default_device()

        def place() -> Ensemble:
            stages: tuple[Trained, ...] = (loaded.trained,)
            if not has_earlier_labels:
                stages = stages_up_to(
                    loaded.trained, loaded.folds, loaded.checkpoint, loaded.trusts_trainer
                )
            logger.info("loaded %s", describe(stages, bool(self.use_mirroring)))
            if str(self.device).startswith("cpu"):
                logger.warning(
                    "%s is cpu, but wgpu-ops needs no CUDA to use a GPU. It runs on %s.",
                    *(option("device"), device.adapter.name),
                )
            # A step of 1 suits every patch. The caller's own is checked and set below.
            return Ensemble.on([stages], precision, device, step=1)

        return loaded.placed.get((device, precision, has_earlier_labels), place).with_settings(
            outputs_for(bool(has_probabilities)),
            self.tile_step_size,
            mirrors=bool(self.use_mirroring),
            blends_by_gaussian=bool(self.use_gaussian),
        )

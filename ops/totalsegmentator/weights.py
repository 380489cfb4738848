"""Finds a model in TotalSegmentator's folder of weights, and fetches it if it is missing."""

import logging
import os
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from wgpu_backend.errors import Error, ValidationError

from ..core.checks import one_line
from ..core.vocabulary import installing
from ..files.descriptions import logger
from ..files.drafts import PREFIX
from ..nnunet.trained import DEFAULT_CHECKPOINT, Trained
from .tasks import facts

RELEASES = "https://github.com/wasserth/TotalSegmentator/releases/download"
MIRROR_VARIABLE = "WGPU_OPS_TOTALSEG_RELEASES"
LICENCES = "https://backend.totalsegmentator.com/license-academic/"


class Model(NamedTuple):
    """One trained nnU-Net of TotalSegmentator's.

    Attributes:
        task: The task that needs it.
        dataset: The number of its dataset.
        name: The name of its folder within the dataset's: its trainer, plans and configuration.
        folds: The folds to average, or None for all that are there.
    """

    task: str
    dataset: int
    name: str
    folds: tuple[int, ...] | None

    @property
    def folder(self) -> Path:
        """The folder of its dataset, which may not be there yet."""
        return weights_folder() / str(facts()["datasets"][str(self.dataset)][0])

    @property
    def is_there(self) -> bool:
        """Whether its dataset has been fetched."""
        return self.folder.exists()

    def address(self, releases: str = RELEASES) -> str | None:
        """Return the URL of its dataset's zip, or None if that needs a licence."""
        _, release = facts()["datasets"][str(self.dataset)]
        return (
            None if release is None else f"{releases.rstrip('/')}/{release}/{self.folder.name}.zip"
        )

    def fetch(self) -> None:
        """Download its dataset unless that is there, or say where to get one that is licensed."""
        folder, url = self.folder, self.address(os.environ.get(MIRROR_VARIABLE) or RELEASES)
        if self.is_there:
            return
        if url is None:
            raise ValidationError(
                f"the task {self.task} needs a licence, and its weights are not in {folder}. Get "
                f"one at {LICENCES}, and let TotalSegmentator fetch them: run totalseg_set_license "
                f"-l KEY, and then totalseg_download_weights -t {self.task}."
            )
        _download(url, folder)

    def read(self) -> Trained:
        """Read and check the model, which must have been fetched."""
        if not (self.folder / self.name).is_dir():
            raise ValidationError(
                f"{self.folder} has no {self.name}. If a download was cut short, remove that "
                "folder, and it is fetched again."
            )
        return Trained.read(self.folder / self.name, self.folds, DEFAULT_CHECKPOINT)


def weights_folder() -> Path:
    """Return the folder in which TotalSegmentator keeps its models."""
    if path := os.environ.get("TOTALSEG_WEIGHTS_PATH"):
        return Path(path)
    home = Path("/tmp") if str(Path.home()) == "/" else Path.home()  # as in a container
    return Path(os.environ.get("TOTALSEG_HOME_DIR") or home / ".totalsegmentator", "nnunet/results")


def _download(url: str, folder: Path) -> None:
    """Unpack the zip at a URL as `folder`, which appears whole or not at all."""
    try:
        import pooch
    except ModuleNotFoundError:
        raise Error(f"Fetching {url} needs pooch. {installing('totalsegmentator')}") from None

    logger.warning("fetching %s into %s", url, folder.parent)
    level = pooch.get_logger().level
    pooch.get_logger().setLevel(logging.WARNING)  # It asks for a checksum, and none is published.
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PREFIX, dir=folder.parent) as draft:
            path = pooch.retrieve(url, None, "zip", draft, progressbar=sys.stderr is not None)
            with zipfile.ZipFile(path) as archive:
                archive.extractall(draft)  # which verifies each file's CRC
            if not any(Path(draft, folder.name).glob("*/plans.json")):
                raise ValueError(f"it holds no model in a folder {folder.name}")
            Path(draft, folder.name).rename(folder)
    except Exception as error:  # The network, the zip and the disk each fail in many ways.
        if not folder.exists():  # Another process may have fetched it meanwhile.
            raise Error(
                f"{url} cannot be fetched: {one_line(error).rstrip('.')}. Try again, or download "
                f"it elsewhere and unzip it in {folder.parent}."
            ) from error
    finally:
        pooch.get_logger().setLevel(level)

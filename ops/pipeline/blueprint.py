"""The parts of a pipeline, which a loader puts together for its kind of model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from wgpu_backend.errors import ValidationError

from ..core.arrays import Arrays
from ..core.checks import error_prefix
from ..core.device import Device
from ..core.splitting import Shape
from ..host.progress import Progress
from ..scans.outputs import Grid
from ..scans.windows import Scale
from ..transforms.finishing import Finishing, OutputInfo
from ..transforms.instances import Instances
from ..transforms.inverse import Inverse
from ..transforms.sample import Sample, Transform
from .reading import Reader


class Batch(NamedTuple):
    """The inputs of a network, on its grid.

    Attributes:
        arrays: Each input by name, as (batch, channels, ...).
        in_turns: Whether the batch is of slices or frames, which can run one at a time.
        spacing: The spacing along the spatial axes, if the reader gives one.
        inverse: What has been done to the scan, if it is an image.
    """

    arrays: Arrays
    in_turns: bool
    spacing: tuple[float, ...] = ()
    inverse: Inverse | None = None


class Predictor(Protocol):
    """A network with its windows, on one device."""

    def describe(self, batch: Batch) -> Mapping[str, OutputInfo]:
        """Check the inputs, and describe each output without computing it."""

    def scales(self, batch: Batch, output: str) -> Sequence[Scale] | None:
        """Return how an output's spatial size follows the input's, or None if that is unknown."""

    def run(
        self, batch: Batch, grids: Mapping[str, Grid], outs: Arrays, progress: Progress
    ) -> Arrays:
        """Return the outputs. Those in `grids` are resampled, and those in `outs` fill them."""


class Input(NamedTuple):
    """The reader of one of a network's inputs, and the transforms that prepare it."""

    reader: Reader
    transforms: Sequence[Transform]

    def read(self, sources: Sequence[Any]) -> Sample:
        """Read the input's channels, and apply the transforms that need no device yet."""
        sample = self.reader.read(sources)
        with error_prefix(sample.scan.name):
            return sample.after(self._on_host)

    def prepare(self, sample: Sample, device: Device) -> Sample:
        """Apply the transforms that `read` has left."""
        with error_prefix(sample.scan.name):
            return replace(sample, device=device).after(self.transforms[len(self._on_host) :])

    @property
    def _on_host(self) -> list[Transform]:
        return [*takewhile(lambda transform: not transform.needs_device, self.transforms)]


@dataclass(frozen=True)
class Blueprint:
    """Everything that a pipeline does, as data that can be pickled.

    Attributes:
        description: A few words on the model.
        inputs: How each input is read and prepared, by name.
        predictor: A function that puts the network on a device.
        outputs: The names of the outputs, with the main one first.
        finishing: The steps on each output, in order.
        names: The labels that each name covers. A region has several.
        files: The model's files.
        needs_an_image: Whether a case of only plain arrays is refused, since the user asked for
            a spatial transform that would pass over them.
        precision: The type of the network's floats, as the user chose it.
        instances: The step that numbers the objects of the first output, if that is wanted.
    """

    description: str
    inputs: Mapping[str, Input]
    predictor: Callable[[Device], Predictor]
    outputs: Sequence[str]
    finishing: Sequence[Finishing] = ()
    names: Mapping[str, Shape] = field(default_factory=dict)
    files: Sequence[Path] = ()
    needs_an_image: bool = False
    precision: str | None = None
    instances: Instances | None = None

    def read(self, sources: Mapping[str, Sequence[Any]]) -> dict[str, Sample]:
        """Read the channels of each input. This needs no GPU, so it can overlap another run."""
        if missing := [name for name in self.inputs if not sources.get(name)]:
            raise ValidationError(f"the input {missing[0]!r} is missing.")
        samples = {name: each.read(sources[name]) for name, each in self.inputs.items()}
        if self.needs_an_image and not any(sample.scan.image for sample in samples.values()):
            raise ValidationError(
                "no input is an image for this model, so none has a grid to change."
            )
        return samples

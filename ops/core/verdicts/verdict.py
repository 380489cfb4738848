"""What the trial found out about an adapter, and the file that keeps it."""

import functools
import json
import math
import time
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from wgpu_backend.adapter import Adapter

from ..cache_folder import cache_folder, file_name, read_json, write_json
from ..plan import Slowness

VERSION = 1
# How long a provisional verdict stands before the trial runs again.
PROVISIONAL_SECONDS = 3600


@dataclass(frozen=True)
class Verdict:
    """The outcome of an adapter's trial. The defaults are how an adapter runs without one.

    Attributes:
        has_units: Whether Dawn is installed and offers matrix units.
        units_win: Whether they gave the right answers, and beat the plain kernels.
        float16_wins_plain: Whether float16 is faster than float32 on the plain kernels.
        float16_wins_on_units: Whether it is faster on the matrix units.
        slowness: The factors for the cost model.
        fault: What went wrong, if anything did. Matrix units then stay off.
        is_provisional: Whether the GPU was too busy to time, or the trial could not run.
        microseconds: The time of each kernel in the race, for people to read.
    """

    has_units: bool = False
    units_win: bool = False
    float16_wins_plain: bool = False
    float16_wins_on_units: bool = False
    slowness: Slowness = field(default_factory=Slowness)
    fault: str = ""
    is_provisional: bool = False
    microseconds: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """Return the Verdict whose `asdict` went through JSON, or raise ValueError."""
        types = {name: type(x) for name, x in asdict(cls()).items()} | {"slowness": list}
        if not isinstance(fields, dict) or {n: type(x) for n, x in fields.items()} != types:
            raise ValueError("it lacks the fields of a verdict")
        factors = fields["slowness"]
        are_numbers = all(type(x) in (int, float) and 0 < x < math.inf for x in factors)
        if not are_numbers or len(factors) != len(Slowness._fields):
            raise ValueError("its factors are not positive numbers")
        return replace(cls(**fields), slowness=Slowness(*factors))

    def with_fault(self, fault: str) -> Self:
        """Return this verdict on the plain kernels, for a GPU whose matrix units have failed.

        It is final, since running a faulty driver again may freeze the screen. So it keeps nothing
        of a race that was too unsteady to trust.
        """
        trusted = type(self)(microseconds=self.microseconds) if self.is_provisional else self
        return replace(trusted, fault=fault)

    def __str__(self) -> str:
        if self.fault:
            units = f"plain kernels, since the trial {self.fault}"
        elif not self.has_units:
            units = "plain kernels, since Dawn is not installed or offers no matrix units"
        elif not self.units_win:
            units = "plain kernels, since matrix units are right but no faster"
        else:
            units = "matrix units, through Dawn"
        wins = self.float16_wins_on_units if self.units_win else self.float16_wins_plain
        factors = self.slowness._asdict().items()
        notes = [
            f"{name.replace('_', ' ')} tiles cost {x:g} times" for name, x in factors if x != 1
        ]
        notes += ["provisional"] * self.is_provisional
        return "; ".join([units, f"auto is {'float16' if wins else 'float32'}", *notes])


class VerdictFile(NamedTuple):
    """The JSON file for the verdict on one adapter, driver and set of versions.

    Attributes:
        path: Its name has a digest of the header, so that machines and environments that share a
            cache folder do not replace each other's verdicts.
        header: What the verdict holds for.
    """

    path: Path
    header: dict[str, Any]

    @classmethod
    def of(cls, adapter: Adapter) -> Self:
        """Return the file for an adapter as wgpu describes it. It may not exist."""
        header = {"version": VERSION, "adapter": str(adapter), "driver": adapter.driver}
        header |= _versions()
        digest = zlib.crc32(json.dumps(header).encode())
        name = file_name(f"verdict {adapter.name} {adapter.backend} {digest:08x}")
        return cls(cache_folder().absolute() / name, header)

    def read(self) -> Verdict | None:
        """Return the stored verdict, or None if the file is missing or damaged."""
        try:
            return Verdict.from_json(read_json(self.path, self.header).get("verdict"))
        except (OSError, ValueError):
            return None

    def is_due(self) -> bool:
        """Return whether the trial should run: there is no verdict, or an old provisional one."""
        if (verdict := self.read()) is None:
            return True
        try:
            age = abs(time.time() - self.path.stat().st_mtime)
        except OSError:
            return True
        return verdict.is_provisional and age > PROVISIONAL_SECONDS

    def write(self, verdict: Verdict | None) -> None:
        """Store a verdict, or raise OSError. A new fault is marked as not reported yet."""
        if verdict and verdict.fault and verdict.fault != (self.read() or Verdict()).fault:
            self._unreported.touch()
        write_json(self.path, {**self.header, "verdict": verdict and asdict(verdict)})

    def claim_report(self) -> bool:
        """Return True in only one process, which must then tell the user of the stored fault."""
        try:
            self._unreported.unlink()
        except OSError:
            return False
        return True

    @property
    def _unreported(self) -> Path:
        return self.path.with_suffix(".unreported")


@functools.cache
def _versions() -> dict[str, str | None]:
    """Return the versions of wgpu-ops and its runtimes, without importing Dawn."""
    from importlib import import_module, metadata  # which is slow to import

    def installed(name: str) -> str | None:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return None

    own = import_module("...", __package__).__version__
    return {"wgpu-ops": own, "wgpu": installed("wgpu"), "wgpudawn": installed("wgpudawn")}

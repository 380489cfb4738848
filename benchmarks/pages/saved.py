"""Reads the runs that `python -m benchmarks --save` wrote."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..contenders import DAWN, OURS
from ..workloads.files import FILES

# The networks that are published, by workload.
NETWORKS = {
    "net_nnunet": "3D U-Net, 128³",
    "net_resenc": "Residual 3D U-Net, 128³",
    "net_nnunet2d": "2D U-Net, 8 × 512²",
    "net_resnet50": "ResNet-50, 32 × 224²",
    "net_convnext": "ConvNeXt-T, 32 × 224²",
    "net_vit": "ViT-B/16, 8 × 224²",
}
# Each of our two ways to run a network, and the peers that it is compared with.
RIVALS = {OURS.title: ("TF32",), DAWN.title: ("autocast", "compiled_half")}


class SavedRuns:
    """The results in a folder of JSON files.

    Each workload may be in only one measured run, so that it is compared with peers from that run.

    Attributes:
        measured: The contents of each file that was measured on a GPU.
        hosts: The system and the number of cores that each workload ran on.
        cards: The maker and the model of the card that each workload ran on.
        entries: The seconds and other figures, by contender and workload.
    """

    def __init__(self, folder: Path) -> None:
        self.measured: list[dict[str, Any]] = []
        self.hosts: dict[str, str] = {}
        self.cards: dict[str, str] = {}
        self.entries: dict[tuple[str, str], dict[str, Any]] = {}
        for path in sorted(folder.glob("*.json")):
            run = json.loads(path.read_text(encoding="utf-8"))
            if is_on_gpu := run["results"][OURS.title].keys() != {each.name for each in FILES}:
                self.measured.append(run)
            for contender, column in run["results"].items():
                for workload, entry in column.items():
                    if (contender, workload) in self.entries:
                        raise ValueError(f"{path.name} repeats {workload}. Keep one run of it.")
                    self.entries[contender, workload] = entry
                    self.hosts[workload] = run["host"]
                    if is_on_gpu:
                        self.cards[workload] = " ".join(run["card"].split()[:2])

    def seconds(self, contender: str, workload: str) -> float:
        """Return a contender's time on a workload."""
        return float(self.entries[contender, workload]["seconds"])

    def milliseconds(self, contender: str, workload: str) -> str:
        """Format a contender's time on a workload in milliseconds, without the unit."""
        return three_digits(self.seconds(contender, workload) * 1e3)

    def speedup(self, ours: str, peer: str, workload: str) -> float:
        """Return how many times faster `ours` is than `peer`."""
        return self.seconds(peer, workload) / self.seconds(ours, workload)


def three_digits(value: float) -> str:
    """Format a number to three significant digits, without an exponent."""
    return np.format_float_positional(value, 3, fractional=False, trim="-")

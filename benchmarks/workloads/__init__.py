"""What is timed: its data, and the check that every answer must pass."""

from .base import Workload
from .conv import CONVOLUTIONS, NARROW, NEIGHBOURS, TRANSPOSED
from .networks import NETWORKS
from .pad import PADS
from .scatter import SCATTERS

WORKLOADS: list[Workload] = [*CONVOLUTIONS, *NEIGHBOURS, *NARROW, *TRANSPOSED, *PADS, *SCATTERS, *NETWORKS]

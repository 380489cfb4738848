"""The workloads that are timed, each with its data and a check that every answer must pass."""

from .attention import ATTENTIONS
from .base import Workload
from .call_table import CALLS
from .components import COMPONENTS
from .conv import CONVOLUTIONS, NARROW, NEIGHBOURS, SMALL_VOLUME, TRANSPOSED
from .files import FILES, FOLDERS
from .jobs import JOBS
from .linear import LINEARS
from .microscopy import NUCLEI, SMALL_NUCLEI
from .networks import COMPILED, NETWORKS, QUANTIZED, RESIDENT_NETWORKS
from .pad import PADS
from .scatter import SCATTERS
from .segmentation import CT, MIRRORED_CT
from .sizes import NEW_SIZES
from .totalsegmentator import TOTALS

WORKLOADS: list[Workload] = [
    *JOBS,
    CT,
    MIRRORED_CT,
    *TOTALS,
    NUCLEI,
    SMALL_NUCLEI,
    *FOLDERS,
    *FILES,
    *RESIDENT_NETWORKS,
    *NETWORKS,
    COMPILED,
    QUANTIZED,
    NEW_SIZES,
    *CONVOLUTIONS,
    *NEIGHBOURS,
    SMALL_VOLUME,
    *NARROW,
    *TRANSPOSED,
    *LINEARS,
    *ATTENTIONS,
    *PADS,
    *SCATTERS,
    *COMPONENTS,
    *CALLS,
]

"""The benchmark's workloads that need PyTorch, which gives their right answers."""

import numpy as np
import pytest

from benchmarks import ours
from benchmarks.contenders import OURS
from benchmarks.runner import measure
from benchmarks.workloads.base import WrongAnswerError
from benchmarks.workloads.call_table import ROWS_BY_NAME
from benchmarks.workloads.files import Folder
from benchmarks.workloads.networks import CompiledNetwork, Network, QuantizedNetwork
from benchmarks.workloads.sizes import NewSizes


@pytest.mark.parametrize("name", ROWS_BY_NAME)
def test_the_small_calls_agree_and_a_wrong_answer_is_caught(name):
    for call in (each for each in ROWS_BY_NAME[name].calls() if each.size == "small"):
        arrays = call.arrays()
        call.check(arrays, result := np.asarray(ours.bound_call(call, arrays)()))
    with pytest.raises(WrongAnswerError):
        call.check(arrays, np.asarray(~result if result.dtype == bool else result + 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "workload",
    [
        CompiledNetwork("", (1, 3, 32, 32), "resnet18"),
        QuantizedNetwork("", (8, 3, 32, 32), "resnet18"),
        Folder("", Network("", (1, 1, 32, 32), "_plain_unet", (2, (4, 8), 3)), 2, (32, 32, 3)),
        NewSizes("", Network("", (1, 1, 4, 4, 4), "_plain_unet", (3, (4, 8), 3)), ((4, 6, 8),)),
    ],
    ids=lambda each: each.operator,
)
def test_the_workloads_that_need_pytorch_are_measured(workload):
    assert measure(OURS, workload) > 0

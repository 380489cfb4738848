"""Each row of the benchmark's table of calls does what its call of PyTorch does."""

import numpy as np
import pytest

from benchmarks import ours
from benchmarks.workloads.base import WrongAnswerError
from benchmarks.workloads.call_table import ROWS_BY_NAME


@pytest.mark.parametrize("name", ROWS_BY_NAME)
def test_the_small_calls_agree_and_a_wrong_answer_is_caught(name):
    for call in (each for each in ROWS_BY_NAME[name].calls() if each.size == "small"):
        arrays = call.arrays()
        call.check(arrays, result := np.asarray(ours.bound_call(call, arrays)()))
    with pytest.raises(WrongAnswerError):
        call.check(arrays, np.asarray(~result if result.dtype == bool else result + 1))

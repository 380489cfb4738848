"""A few episodes of the fuzzer. `make fuzz` plays more."""

from unittest import mock

import pytest

from tests.fuzz.calls import convolution
from tests.fuzz.episode import Episode
from tests.fuzz.graphs import check_graph
from wgpu_ops.core.tensor import Storage
from wgpu_ops.kernels.access import Access

pytestmark = pytest.mark.driver


@pytest.mark.parametrize("seed", range(4))
def test_episode(seed):
    Episode(seed, print).play(25)


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(seed):
    check_graph(seed, print)


def test_the_fuzzer_notices_a_view_that_is_read_wrongly():
    composed_with = Access.composed_with

    def with_other_strides(access, shape, strides, start=0):
        return composed_with(access, shape, strides[::-1], start)

    with (
        mock.patch.object(Access, "composed_with", with_other_strides),
        pytest.raises(AssertionError),
    ):
        [check_graph(seed, print) for seed in range(24)]


def test_the_fuzzer_notices_stale_weights():
    def never_changed(storage):
        storage.version = 0

    def change_the_weights():
        episode = Episode(0, print)
        episode.configure()
        for _ in range(20):
            episode.run_again()
        episode.play(0)

    with mock.patch("tests.fuzz.episode.KINDS", [convolution]):
        change_the_weights()
        with (
            mock.patch.object(Storage, "mark_changed", never_changed),
            pytest.raises(AssertionError, match="Arrays are not equal"),
        ):
            change_the_weights()

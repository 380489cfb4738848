"""A few episodes of the fuzzer. `make fuzz` plays more."""

from unittest import mock

import pytest

from tests.fuzz.calls import convolution
from tests.fuzz.episode import Episode
from wgpu_ops.core.tensor import Storage

pytestmark = pytest.mark.driver


@pytest.mark.parametrize("seed", range(4))
def test_episode(seed):
    Episode(seed, print).play(25)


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

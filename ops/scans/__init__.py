"""Runs a network in sliding windows over a scan that is too large to process whole.

Each voxel is uploaded once. The windows sweep along the scan's longest axis, or an earlier one of
about that length. Their sums are kept in tiles, each from its first window to its last, at four
bytes for each channel, and four more, of each open voxel. If the network ends in a 1 × 1
convolution that adds channels, its input is blended and it is applied afterwards, so 105 classes
from 32 features cost what 32 do.

Small windows run up to 64 at a time, until the largest tensor has 128 MiB, if the graph shows that
no node mixes samples. A model that does mix them gets the windows of all N scans together. One with
a fixed batch of 1 takes the scans in turn.
"""

"""The steps that bring a scan to a network, and a network's scores to labels.

A transform is data. Each spatial one adds how to undo it to the sample's `Inverse`.
"""

"""Planners of the shaders that operators share: elementwise, reduce and strided copy."""

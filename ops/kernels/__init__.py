"""`Expression`, and the planners of the shaders that several operators share."""

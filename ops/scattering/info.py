"""The options of a scatter."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScatterInfo:
    """The options of a scatter. They are checked by `validate` and `configure`, not here.

    Attributes:
        function: How an update meets what is there: "update" (replaces it), "add", "sub", "mul",
            "max" or "min".
        zero_initialization: Start from zeros instead of `src`, which may then be None.
        negative: "skip" treats a negative index as out of range. "wrap" counts it from the end.
        deterministic: False lets float32 add and sub take any order and grouping, for speed.
    """

    function: str = "update"
    zero_initialization: bool = False
    negative: str = "skip"
    deterministic: bool = True

"""Activation functions, by ACL's names."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from wgpu_backend.errors import ValidationError

from ..core.checks import one_of
from ..core.tensor_info import LARGEST_FLOAT32, is_real

# The defaults of a and b.
DEFAULTS = {
    "identity": (0, 0),
    "relu": (0, 0),
    "bounded_relu": (6, 0),
    "lu_bounded_relu": (6, 0),
    "leaky_relu": (0.01, 0),
    "logistic": (0, 0),
    "tanh": (1, 1),
    "hard_swish": (0, 0),
    "soft_relu": (0, 0),
    "elu": (1, 0),
    "abs": (0, 0),
    "square": (0, 0),
    "sqrt": (0, 0),
    "linear": (1, 0),
    "gelu": (0, 0),
    "swish": (1, 0),
}
ALIASES = {"relu6": "bounded_relu", "sigmoid": "logistic", "silu": "swish"}


@dataclass(frozen=True)
class Activation:
    """An activation with its factors, which are the conventional ones where None.

    These have factors, and the others ignore them:

        bounded_relu      min(a, max(0, x))             a = 6
        lu_bounded_relu   min(a, max(b, x))             a = 6, b = 0
        leaky_relu        x if x >= 0 else a * x        a = 0.01
        tanh              a * tanh(b * x)               a = 1, b = 1
        elu               x if x >= 0 else a * expm1(x) a = 1
        linear            a * x + b                     a = 1, b = 0
        swish             x * logistic(a * x)           a = 1
    """

    name: str
    a: float | None = None
    b: float | None = None


class CheckedActivation(NamedTuple):
    name: str
    a: float
    b: float


def check_activation(given: Any) -> CheckedActivation:
    if given is None:
        activation = Activation("identity")
    else:
        activation = given if isinstance(given, Activation) else Activation(given)
    name = one_of("activation", activation.name, [*DEFAULTS, *ALIASES])
    name = ALIASES.get(name, name)
    a, b = (
        default if factor is None else _checked_factor(letter, factor)
        for letter, factor, default in zip(
            "ab", (activation.a, activation.b), DEFAULTS[name], strict=True
        )
    )
    if name == "lu_bounded_relu" and a < b:
        raise ValidationError(
            f"lu_bounded_relu has a = {a} below b = {b}, but a is the upper bound."
        )
    return CheckedActivation(name, a, b)


def _checked_factor(letter: str, factor: Any) -> float:
    if not is_real(factor, -LARGEST_FLOAT32, LARGEST_FLOAT32):
        raise ValidationError(f"the activation's {letter} is {factor!r}; expected a finite number.")
    return float(factor)


NO_ACTIVATION = CheckedActivation("identity", 0, 0)

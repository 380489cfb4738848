"""Activation functions, named as in Arm Compute Library (ACL)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from wgpu_backend.errors import ValidationError

from ..core.checks import one_of
from ..core.tensor_info import LARGEST_FLOAT32, is_real
from .expression import Expression

# The default factors a and b of each activation. Only those that its formula uses are listed.
DEFAULTS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("identity", "relu", "logistic", "hard_swish", "soft_relu"), ()),
    **dict.fromkeys(("abs", "square", "sqrt", "gelu"), ()),
    "bounded_relu": (6,),
    "lu_bounded_relu": (6, 0),
    "leaky_relu": (0.01,),
    "tanh": (1, 1),
    "elu": (1,),
    "linear": (1, 0),
    "swish": (1,),
}
ALIASES = {"relu6": "bounded_relu", "sigmoid": "logistic", "silu": "swish"}


@dataclass(frozen=True)
class Activation:
    """An activation function with its factors `a` and `b`.

    These activations have factors, shown with their defaults:

        bounded_relu      min(a, max(0, x))             a = 6
        lu_bounded_relu   min(a, max(b, x))             a = 6, b = 0
        leaky_relu        x if x >= 0 else a * x        a = 0.01
        tanh              a * tanh(b * x)               a = 1, b = 1
        elu               x if x >= 0 else a * expm1(x) a = 1
        linear            a * x + b                     a = 1, b = 0
        swish             x * logistic(a * x)           a = 1

    The others ignore the factors: identity, relu, logistic, hard_swish, soft_relu, gelu, abs,
    square and sqrt. The operator that takes an Activation checks it.

    Of those, `hard_swish` is `x * clip(x + 3, 0, 6) / 6`, `soft_relu` is `log(1 + exp(x))`, and
    `gelu` is the exact `x * (1 + erf(x / sqrt(2))) / 2`. Every activation passes NaN on, and is
    accurate over the whole range of float32, to a relative 1e-5 or an absolute 1e-12.

    Attributes:
        name: One of the names above, or an alias: "relu6" for bounded_relu, "sigmoid" for logistic
            or "silu" for swish.
        a: The first factor, a finite number, or None for its default.
        b: The second factor, a finite number, or None for its default.

    Example:
        >>> ops.activate(np.float32([-4, 2]), ops.Activation("leaky_relu", a=0.5)).tolist()
        [-2.0, 2.0]
    """

    name: str
    a: float | None = None
    b: float | None = None


class CheckedActivation(NamedTuple):
    """A validated activation, with its alias resolved and its default factors filled in."""

    name: str
    factors: tuple[float, ...]

    def of(self, x: Expression) -> Expression:
        """Return the Expression that applies this activation to `x`."""
        return x if self.name == "identity" else x.apply(self.name, *self.factors)


def check_activation(given: Any) -> CheckedActivation:
    """Validate an activation given as a name, an `Activation`, or None for the identity."""
    if not isinstance(given, Activation):
        given = Activation("identity" if given is None else given)
    name = one_of("activation", given.name, [*DEFAULTS, *ALIASES])
    name = ALIASES.get(name, name)
    a, b = _checked_factor("a", given.a), _checked_factor("b", given.b)
    pairs = zip((a, b), DEFAULTS[name], strict=False)
    factors = tuple(default if factor is None else factor for factor, default in pairs)
    if name == "lu_bounded_relu" and factors[0] < factors[1]:
        a, b = factors
        raise ValidationError(f"{name} has a = {a} below b = {b}, but a is the upper bound.")
    return CheckedActivation(name, factors)


def _checked_factor(letter: str, factor: Any) -> float | None:
    if factor is None:
        return None
    if not is_real(factor, -LARGEST_FLOAT32, LARGEST_FLOAT32):
        raise ValidationError(f"the activation's {letter} is {factor!r}; expected a finite number.")
    return float(factor)

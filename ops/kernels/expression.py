"""Elementwise arithmetic as data, for the elementwise kernel and for the epilogues of others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..core.plan import float_bits
from ..core.splitting import ceil_div

# The functions that shaders/common/expression.wgsl has a formula for, with their signatures in
# NumPy's type codes: f is float32, i is int32 and ? is bool.
SIGNATURES = {
    **dict.fromkeys(("add", "sub", "mul", "div", "fmod", "pow"), ("ff->f", "ii->i")),
    **dict.fromkeys(("maximum", "minimum"), ("ff->f", "ii->i")),
    **dict.fromkeys(("less", "equal"), ("ff->?", "ii->?")),
    **dict.fromkeys(("and", "or", "xor"), ("??->?",)),
    **dict.fromkeys(("bit_and", "bit_or", "bit_xor", "shift_left", "shift_right"), ("ii->i",)),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "sin", "cos", "erf"), ("f->f",)),
    **dict.fromkeys(("floor", "round", "nearest_float16"), ("f->f",)),
    **dict.fromkeys(("rsqrt", "exp_of_negative", "rounded"), ("f->f",)),
    "atan2": ("ff->f",),
    "gate": ("ff->f",),  # A product that is 0 if its first factor is, even beside an infinity.
    "rank": ("f->i",),  # An integer that sorts as the float does, with NaN above all.
    "checked": ("i?->i",),  # Passes the integer on. A false condition reports an overflow.
    "checked_index": ("i?->i",),  # Likewise, but reports an index that is out of range.
    "checked_score": ("f->f",),  # Passes the float on, and reports a NaN.
    "not": ("?->?",),
    **dict.fromkeys(("is_finite", "is_nan"), ("f->?",)),
    "where": ("?ff->f", "?ii->i", "???->?"),
    "to_float": ("i->f", "?->f"),
    "to_integer": ("f->i", "?->i"),
    # A value over a scale, rounded. Halves go away from zero as in ACL, or to even as in ONNX.
    **dict.fromkeys(("quantize", "quantize_to_even"), ("ff->i",)),
    # The activations, with their factors.
    **dict.fromkeys(("relu", "logistic", "hard_swish", "soft_relu"), ("f->f",)),
    **dict.fromkeys(("abs", "square", "sqrt", "gelu"), ("f->f",)),
    **dict.fromkeys(("bounded_relu", "leaky_relu", "elu", "swish"), ("ff->f",)),
    **dict.fromkeys(("lu_bounded_relu", "tanh", "linear"), ("fff->f",)),
}


def kind_of(dtype: DTypeLike) -> str:
    """Return the kind in which an Expression computes elements of `dtype`: "f", "i" or "?"."""
    return {"f": "f", "b": "?"}.get(np.dtype(dtype).kind, "i")


Operand: TypeAlias = "Expression | float"


def _method(function: str) -> Callable[..., "Expression"]:
    """Return a method of Expression that applies one of the `SIGNATURES`."""
    return lambda self, *others: self.apply(function, *others)


def _bitwise(function: str) -> Callable[["Expression", Operand], "Expression"]:
    """Return the method for &, | or ^, which takes booleans or integers."""
    return lambda x, other: x.apply(function if x.kind == "?" else f"bit_{function}", other)


class Term(NamedTuple):
    """One step of an Expression: an input, a constant, or a function of earlier terms."""

    function: str  # "input", "constant", or one of SIGNATURES
    kind: str
    arguments: tuple[int, ...] = ()  # the indices of earlier terms
    value: str | int = 0  # an input's name, or a constant's bits

    def renumbered(self, places: Sequence[int] | Mapping[int, int]) -> "Term":
        """Return this term for an Expression in which its arguments have moved to `places`."""
        return Term(
            self.function, self.kind, (*map(places.__getitem__, self.arguments),), self.value
        )


@dataclass(frozen=True)
class Expression:
    """A formula that computes one element of a result from one element of each named input.

    Write it as in NumPy, from `input`, plain numbers, operators and methods. The exception is
    `==`, which compares two formulas: use `equal` to compare their values. `/` truncates integers.
    The last term is the result. Equal terms are kept once, so what is used twice is computed once.
    """

    terms: tuple[Term, ...]

    @classmethod
    def input(cls, name: str, dtype: DTypeLike = np.float32) -> Self:
        """Return an element of the input with this name and type."""
        return cls((Term("input", kind_of(dtype), value=name),))

    @classmethod
    def constant(cls, number: float, kind: str = "f") -> Self:
        """Return a number, as a float ("f"), an integer ("i") or a boolean ("?")."""
        bits = float_bits(number)[0] if kind == "f" else int(number) % 2**32
        return cls((Term("constant", kind, value=bits),))

    @property
    def kind(self) -> str:
        """The result's type: "f" for float32, "i" for int32 or "?" for bool."""
        return self.terms[-1].kind

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs that the formula reads."""
        return [str(term.value) for term in self.terms if term.function == "input"]

    @property
    def number(self) -> float | None:
        """The value of the formula if it is a float constant, and else None."""
        function, kind, _, bits = self.terms[-1]
        is_number = (function, kind) == ("constant", "f")
        return float(np.uint32(bits).view(np.float32)) if is_number else None

    @property
    def is_checked(self) -> bool:
        """Whether the formula can record a fault, which only the elementwise kernel can do."""
        return any(term.function.startswith("checked") for term in self.terms)

    def at(self, place: int) -> "Expression":
        """Return the subexpression whose result is the term at index `place`."""
        needed = {place}
        for own in range(place, -1, -1):
            needed.update(self.terms[own].arguments if own in needed else ())
        places = {old: new for new, old in enumerate(sorted(needed))}
        return Expression(tuple(self.terms[old].renumbered(places) for old in places))

    def replacing(self, place: int, other: "Expression") -> "Expression":
        """Return a copy in which `other` replaces the term at index `place`."""
        hole = Term("input", other.kind, value="the term")
        terms = (*self.terms[:place], hole, *self.terms[place + 1 :])
        return Expression(terms).at(len(terms) - 1).substitute({"the term": other})

    def apply(self, function: str, *others: Operand) -> "Expression":
        """Return `function(self, *others)`. A number takes the type of the argument before it."""
        arguments = [self]
        for each in others:
            arguments.append(arguments[-1]._operand(each))
        kinds = "".join(argument.kind for argument in arguments)
        results = dict(signature.split("->") for signature in SIGNATURES[function])
        if kinds not in results:
            raise TypeError(f"{function} takes {' or '.join(results)}, not {kinds}.")
        terms: dict[Term, int] = {}
        places = tuple(argument._add_to(terms, {}) for argument in arguments)
        return Expression((*terms, Term(function, results[kinds], places)))

    __add__ = __radd__ = _method("add")
    __sub__ = _method("sub")
    __mul__ = __rmul__ = _method("mul")
    __truediv__ = _method("div")
    __lt__ = _method("less")
    __lshift__ = _method("shift_left")
    __rshift__ = _method("shift_right")
    __and__ = _bitwise("and")
    __or__ = _bitwise("or")
    __xor__ = _bitwise("xor")
    equal = _method("equal")
    maximum = _method("maximum")
    minimum = _method("minimum")
    fmod = _method("fmod")
    floor = _method("floor")
    round = _method("round")
    square = _method("square")
    sqrt = _method("sqrt")
    rsqrt = _method("rsqrt")
    exp = _method("exp")
    expm1 = _method("expm1")
    log = _method("log")
    log1p = _method("log1p")
    sin = _method("sin")
    cos = _method("cos")
    arctan2 = _method("atan2")
    sigmoid = _method("logistic")
    softplus = _method("soft_relu")
    isnan = _method("is_nan")
    isfinite = _method("is_finite")
    __array_ufunc__ = None  # A NumPy number on the left leaves the operator to this class.

    def __bool__(self) -> NoReturn:
        raise TypeError("An Expression has no truth value. Use &, | and ~, or `where`.")

    def __rsub__(self, other: float) -> "Expression":
        return self._operand(other) - self

    def __rtruediv__(self, other: float) -> "Expression":
        return self._operand(other) / self

    def __neg__(self) -> "Expression":
        return self * -1

    def __abs__(self) -> "Expression":
        return self.apply("abs") if self.kind == "f" else self.maximum(-self)

    def __invert__(self) -> "Expression":
        return self.apply("not") if self.kind == "?" else self ^ -1

    def __gt__(self, other: Operand) -> "Expression":
        return self._operand(other) < self

    def __le__(self, other: Operand) -> "Expression":
        return (self < other) | self.equal(other)

    def __ge__(self, other: Operand) -> "Expression":
        return self._operand(other) <= self

    def __pow__(self, exponent: Operand) -> "Expression":
        number = self._operand(exponent).number
        if number in (2, 3):  # The commonest powers need no logarithm.
            return self * self if number == 2 else self * self * self
        return self.apply("pow", exponent)

    def root(self, degree: float) -> "Expression":
        """Return the root of this degree, of a value that is not negative."""
        return self if degree == 1 else self.sqrt() if degree == 2 else self ** (1 / degree)

    def __mod__(self, divisor: "Expression") -> "Expression":
        rest = self.fmod(divisor)
        return where(rest._opposes(divisor), rest + divisor, rest)

    def __floordiv__(self, divisor: "Expression") -> "Expression":
        rest, is_float = self.fmod(divisor), self.kind == "f"
        truncated = (self - rest) / divisor
        truncated = truncated.round() if is_float else truncated
        floored = where(rest._opposes(divisor), truncated - 1, truncated)
        return where(divisor.as_kind("?"), floored, self / divisor if is_float else 0)

    def clip(self, lowest: Operand, highest: Operand) -> "Expression":
        """Limit the value to a range. NaN stays NaN."""
        return self.maximum(lowest).minimum(highest)

    def sign(self) -> "Expression":
        """Return −1 for a negative value and 1 for a positive one. Zero and NaN stay."""
        return where(self < 0, -1, where(self > 0, 1, self))

    def tanh(self) -> "Expression":
        """Return the hyperbolic tangent."""
        return self.apply("tanh", 1, 1)

    def as_kind(self, kind: str) -> "Expression":
        """Convert the value to a float ("f"), an integer ("i") or a boolean ("?")."""
        if self.kind == kind:
            return self
        if kind == "?":
            return ~self.equal(0)
        return self.apply("to_float" if kind == "f" else "to_integer")

    def substitute(self, inputs: Mapping[str, "Expression"]) -> "Expression":
        """Return a copy in which the named inputs are replaced by the given Expressions."""
        terms: dict[Term, int] = {}
        place = self._add_to(terms, inputs)
        return Expression(tuple(terms)[: place + 1])

    def for_shader(self, inputs: Sequence[str]) -> tuple["Expression", tuple[int, ...]]:
        """Return the Expression to compile into a shader, and the constants for its params.

        Inputs and constants are replaced by their indices, so that formulas that differ only in
        names and values share a shader. `inputs` gives the order of the inputs.
        """
        terms = list(self.terms)
        words = [0]  # A zero that the compiler cannot see, with which shaders stop it regrouping.
        for place, term in enumerate(terms):
            if term.function == "input":
                terms[place] = term._replace(value=inputs.index(str(term.value)))
            elif term.function == "constant":
                terms[place] = term._replace(value=len(words))
                words.append(int(term.value))
        return Expression(tuple(terms)), (*words, *[0] * (4 * self.constant_vectors - len(words)))

    @property
    def constant_vectors(self) -> int:
        """The number of four-word vectors that the constants take in a shader's params."""
        return ceil_div(1 + sum(term.function == "constant" for term in self.terms), 4)

    def _opposes(self, other: "Expression") -> "Expression":
        """Return whether this value is nonzero and differs in sign from `other`."""
        return ((self < 0) ^ (other < 0)) & self.as_kind("?")

    def _operand(self, other: Operand) -> "Expression":
        return other if isinstance(other, Expression) else self.constant(other, self.kind)

    def _add_to(self, terms: dict[Term, int], inputs: Mapping[str, "Expression"]) -> int:
        """Add this Expression's new terms to `terms`, and return the index of its result there.

        Inputs that are named in `inputs` are replaced by those Expressions.
        """
        places: list[int] = []
        for term in self.terms:
            if isinstance(term.value, str) and term.value in inputs:
                places.append(inputs[term.value]._add_to(terms, {}))
            else:
                places.append(terms.setdefault(term.renumbered(places), len(terms)))
        return places[-1]


def where(condition: Expression, chosen: Operand, other: Operand) -> Expression:
    """Return `chosen` where the condition holds, and `other` elsewhere.

    A plain number takes the type of the opposite branch, or is a float if both are numbers.
    """
    kind = next((each.kind for each in (chosen, other) if isinstance(each, Expression)), "f")
    first = chosen if isinstance(chosen, Expression) else Expression.constant(chosen, kind)
    return condition.apply("where", first, other)


SRC = Expression.input("src")

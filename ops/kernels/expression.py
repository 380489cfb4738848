"""Elementwise arithmetic as data, for the elementwise kernel and for the epilogues of others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from ..core.plan import float_bits
from ..core.splitting import ceil_div

# The functions that shaders/common/expression.wgsl has a formula for, with their types as NumPy
# spells them: f is float32, i is int32 and ? is bool.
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
    "gate": ("ff->f",),  # A product in which a first factor of 0 stops even an infinity.
    "rank": ("f->i",),  # It sorts as the float does, with NaN above all.
    "checked": ("i?->i",),  # The integer. If the condition is false, an overflow is reported.
    "checked_index": ("i?->i",),  # The same, for an index that is out of range.
    "checked_score": ("f->f",),  # The float. If it is NaN, that is reported.
    "not": ("?->?",),
    **dict.fromkeys(("is_finite", "is_nan"), ("f->?",)),
    "where": ("?ff->f", "?ii->i", "???->?"),
    "to_float": ("i->f", "?->f"),
    "to_integer": ("f->i", "?->i"),
    # The steps of a scale. Halves go away from zero as in ACL, or to even as in ONNX.
    **dict.fromkeys(("quantize", "quantize_to_even"), ("ff->i",)),
    # The activations, with their factors.
    **dict.fromkeys(("relu", "logistic", "hard_swish", "soft_relu"), ("f->f",)),
    **dict.fromkeys(("abs", "square", "sqrt", "gelu"), ("f->f",)),
    **dict.fromkeys(("bounded_relu", "leaky_relu", "elu", "swish"), ("ff->f",)),
    **dict.fromkeys(("lu_bounded_relu", "tanh", "linear"), ("fff->f",)),
}


def kind_of(dtype: DTypeLike) -> str:
    """Return the type that an Expression computes such elements in."""
    return {"f": "f", "b": "?"}.get(np.dtype(dtype).kind, "i")


class Term(NamedTuple):
    function: str  # "input", "constant", or one of SIGNATURES
    kind: str
    arguments: tuple[int, ...] = ()  # the places of earlier terms
    value: str | int = 0  # an input's name, or a constant's bits


@dataclass(frozen=True)
class Expression:
    """One element of a result, from one element of each of some named inputs.

    Build it from `input`, plain numbers, `+ - * /` and `apply`. The last of its terms is its value,
    and equal terms are kept once, so what is used twice is computed once.
    """

    terms: tuple[Term, ...]

    @classmethod
    def input(cls, name: str, dtype: DTypeLike = np.float32) -> Self:
        return cls((Term("input", kind_of(dtype), value=name),))

    @classmethod
    def constant(cls, number: float, kind: str = "f") -> Self:
        bits = float_bits(number)[0] if kind == "f" else int(number) % 2**32
        return cls((Term("constant", kind, value=bits),))

    @property
    def kind(self) -> str:
        return self.terms[-1].kind

    @property
    def inputs(self) -> list[str]:
        return [str(term.value) for term in self.terms if term.function == "input"]

    @property
    def number(self) -> float | None:
        """Its value, if it is a lone float."""
        function, kind, _, bits = self.terms[-1]
        is_number = (function, kind) == ("constant", "f")
        return float(np.uint32(bits).view(np.float32)) if is_number else None

    @property
    def is_checked(self) -> bool:
        """Only the elementwise kernel can record a fault."""
        return any(term.function.startswith("checked") for term in self.terms)

    def at(self, place: int) -> "Expression":
        """Return the Expression of one of its terms."""
        needed = {place}
        for own in range(place, -1, -1):
            needed.update(self.terms[own].arguments if own in needed else ())
        places = {old: new for new, old in enumerate(sorted(needed))}
        return Expression(
            tuple(
                self.terms[old]._replace(
                    arguments=tuple(map(places.__getitem__, self.terms[old].arguments))
                )
                for old in places
            )
        )

    def replacing(self, place: int, other: "Expression") -> "Expression":
        """Return the Expression with another in place of one term."""
        hole = Term("input", other.kind, value="the term")
        terms = (*self.terms[:place], hole, *self.terms[place + 1 :])
        return Expression(terms).at(len(terms) - 1).substitute({"the term": other})

    def apply(self, function: str, *others: "Expression | float") -> "Expression":
        """Return `function(self, *others)`. A number takes the type of the argument before it."""
        arguments = [self]
        for each in others:
            kind = arguments[-1].kind
            arguments.append(each if isinstance(each, Expression) else self.constant(each, kind))
        kinds = "".join(argument.kind for argument in arguments)
        results = dict(signature.split("->") for signature in SIGNATURES[function])
        if kinds not in results:
            raise TypeError(f"{function} takes {' or '.join(results)}, not {kinds}.")
        terms: dict[Term, int] = {}
        places = tuple(argument._add_to(terms, {}) for argument in arguments)
        return Expression((*terms, Term(function, results[kinds], places)))

    def __add__(self, other: "Expression | float") -> "Expression":
        return self.apply("add", other)

    def __sub__(self, other: "Expression | float") -> "Expression":
        return self.apply("sub", other)

    def __mul__(self, other: "Expression | float") -> "Expression":
        return self.apply("mul", other)

    def __truediv__(self, other: "Expression | float") -> "Expression":
        return self.apply("div", other)

    def substitute(self, inputs: Mapping[str, "Expression"]) -> "Expression":
        """Return the Expression with others in place of some inputs."""
        terms: dict[Term, int] = {}
        place = self._add_to(terms, inputs)
        return Expression(tuple(terms)[: place + 1])

    def for_shader(self, inputs: Sequence[str]) -> tuple["Expression", tuple[int, ...]]:
        """Return the `expression` to compile in, and the `constants` for the params.

        Its inputs and constants are numbered, so that other names and values share the shader.
        """
        terms = list(self.terms)
        words = [0]  # a zero that no compiler knows of
        for place, term in enumerate(terms):
            if term.function == "input":
                terms[place] = term._replace(value=inputs.index(str(term.value)))
            elif term.function == "constant":
                terms[place] = term._replace(value=len(words))
                words.append(int(term.value))
        return Expression(tuple(terms)), (*words, *[0] * (4 * self.constant_vectors - len(words)))

    @property
    def constant_vectors(self) -> int:
        return ceil_div(1 + sum(term.function == "constant" for term in self.terms), 4)

    def _add_to(self, terms: dict[Term, int], inputs: Mapping[str, "Expression"]) -> int:
        """Add the terms that are new, and return the place of this Expression's value."""
        places: list[int] = []
        for term in self.terms:
            if isinstance(term.value, str) and term.value in inputs:
                places.append(inputs[term.value]._add_to(terms, {}))
            else:
                moved = term._replace(arguments=tuple(places[each] for each in term.arguments))
                places.append(terms.setdefault(moved, len(terms)))
        return places[-1]


SRC = Expression.input("src")

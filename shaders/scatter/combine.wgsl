// The scatter functions, on the bits of values.

$$ if kind == "f" and bits == 16
$$   from "common/float16.wgsl" import declare_float16_bits
{{ declare_float16_bits("float16_bits") }}
$$ endif

const SIGN = 1u << (BITS - 1u);
const MASK = SIGN | (SIGN - 1u);

$$ if function in ("max", "min")
// Maps values to unsigned numbers in the same order.
fn rank(value: u32) -> u32 {
$$   if kind == "f"
    // NaN {{ "wins over" if keeps_nan else "loses to" }} everything. Comparing floats would leave that to the driver.
    if (value & ~SIGN) > {{ "0x7f800000u" if bits == 32 else "0x7c00u" }} {
        return {{ "0u" if (function == "max") != keeps_nan else "MASK" }};
    }
    return value ^ select(SIGN, MASK, value >= SIGN);
$$   else
    return value{{ " ^ SIGN" if kind == "i" }};
$$   endif
}
$$ endif

$$ macro define(name, function)
fn {{ name }}(old: Value, update: Value) -> Value {
$$   set operator = {"add": "+", "sub": "-", "mul": "*", "max": ">", "min": "<"}[function]
$$   if function in ("max", "min")
    return select(old, update, rank(update) {{ operator }} rank(old));
$$   elif kind != "f"
    return (old {{ operator }} update) & MASK;
$$   elif bits == 16
    return float16_bits(unpack2x16float(old).x {{ operator }} unpack2x16float(update).x);
$$   else
$$     set floats = "vec4f" if width == 4 else "f32"
    // Compilers reorder chains of float operations, but not across an integer one.
    return bitcast<Value>(bitcast<{{ floats }}>(old) {{ operator }} bitcast<{{ floats }}>(update)) ^ Value(params.zero);
$$   endif
}
$$ endmacro

// Applies an update to a value.
{{ define("combine", function) }}
// Makes one update of two. Only for integers, float32 sums, and max and min.
{{ define("merge", "add" if function == "sub" else function) }}

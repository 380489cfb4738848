{#- An operand that is larger than a binding takes several consecutive ones, its banks. Otherwise
    each part would need a pass of its own, since any tuple may address any of them. #}

$$ macro declare_banks(name, count, access, type)
$$   for bank in range(count)
@group(0) @binding({{ slot() }}) var<storage, {{ access }}> {{ name }}_{{ bank }}: array<{{ type }}>;
$$   endfor
$$ endmacro

{#- Runs the caller's statements on the item at `index`, where items have `size` bytes. #}
$$ macro in_bank(name, count, size, index)
$$   if count == 1
{{ caller("%s_0[%s]" % (name, index)) -}}
$$   else
$$     set items = bank_bytes // size
    switch {{ index }} / {{ items }}u {
$$     for bank in range(count)
    {{ "default" if loop.last else "case %du" % bank }}: {
{{ caller("%s_%d[%s - %du]" % (name, bank, index, bank * items)) -}}
    }
$$     endfor
    }
$$   endif
$$ endmacro

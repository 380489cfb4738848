// Applies updates in any order.
//
// Layout:  a cell is an element of dst, counted from the first of the piece.
// Threads: each takes a few updates, and merges those in a row that address one cell. With a
//          table, the workgroup then merges its threads' updates before any goes to dst.
// Needs:   turns is a multiple of the batch, and a hashed table has more slots than its
//          workgroup has updates.

$$ set extra_params = ["turns: u32"]
$$ include "scatter/piece.wgsl"
$$ include "scatter/keys.wgsl"
$$ include "scatter/updates.wgsl"
$$ include "scatter/combine.wgsl"

const IDENTITY = {{ identity }}u;

$$ set atomic_type = kind ~ "32" if is_native else "u32"
$$ from "scatter/banks.wgsl" import declare_banks, in_bank with context
{{ declare_banks("dst", dst_banks, "read_write", "atomic<%s>" % atomic_type) }}

fn apply_to_dst(cell: u32, update: u32) {
    let element = params.dst_base + cell;
$$ call(item) in_bank("dst", dst_banks, 4, "element / PER_WORD")
$$ if is_native and kind == "f"
    atomicAdd(&{{ item }}, {{ "-" if function == "sub" }}bitcast<f32>(update));
$$ elif is_native
    atomic{{ function | capitalize }}(&{{ item }}, bitcast<{{ atomic_type }}>(update));
$$ else
    let first_bit = element % PER_WORD * BITS;
    var word = atomicLoad(&{{ item }});
    loop {
        let value = combine(extractBits(word, first_bit, BITS), update);
        let changed = insertBits(word, value, first_bit, BITS);
        if changed == word {
            break;
        }
        let attempt = atomicCompareExchangeWeak(&{{ item }}, word, changed);
        word = attempt.old_value;
        if attempt.exchanged {
            break;
        }
    }
$$ endif
$$ endcall
}

$$ if table != "none"
const SLOTS = {{ slots }}u;
var<workgroup> values: array<atomic<u32>, SLOTS>;
$$   if table == "hashed"
var<workgroup> cells: array<atomic<u32>, SLOTS>;

fn slot_of(cell: u32) -> u32 {
    var slot = (cell * 0x9e3779b1u) >> (countLeadingZeros(SLOTS) + 1u);
    loop {
        let attempt = atomicCompareExchangeWeak(&cells[slot], NO_KEY, cell);
        if attempt.exchanged || attempt.old_value == cell {
            break;
        }
        // A weak exchange may also fail on a free slot.
        slot = (slot + u32(attempt.old_value != NO_KEY)) % SLOTS;
    }
    return slot;
}
$$   endif
$$ endif

fn hand_on(cell: u32, update: u32) {
    if cell == NO_KEY {
        return;
    }
$$ if table == "none"
    apply_to_dst(cell, update);
$$ else
    let slot = {{ "slot_of(cell)" if table == "hashed" else "cell" }};
$$   if kind != "f" and function in ("add", "sub")
    atomicAdd(&values[slot], update);
$$   else
    var stored = atomicLoad(&values[slot]);
    loop {
        let merged = merge(stored, update);
        if merged == stored {
            break;
        }
        let attempt = atomicCompareExchangeWeak(&values[slot], stored, merged);
        stored = attempt.old_value;
        if attempt.exchanged {
            break;
        }
    }
$$   endif
$$ endif
}

struct Item {
    cell: u32,
    update: u32,
}

var<private> held = Item(NO_KEY, IDENTITY);

fn load_item(number: u32) -> Item {
    let at = row_and_column(number);
    let tuple = min(at.x, params.tuples - 1u);
    let key = key_of(tuple);
    let exists = (tuple == at.x) & (key != NO_KEY);
    return Item(select(NO_KEY, key * params.row_stride + at.y, exists), load_update(tuple, at.y));
}

fn take(item: Item) {
    if item.cell == held.cell {
        held.update = merge(held.update, item.update);
    } else {
        hand_on(held.cell, held.update);
        held = item;
    }
}

{{ entry_point("THREADS") }} {
$$ if table != "none"
    for (var slot = thread; slot < SLOTS; slot += THREADS) {
        atomicStore(&values[slot], IDENTITY);
$$   if table == "hashed"
        atomicStore(&cells[slot], NO_KEY);
$$   endif
    }
    workgroupBarrier();

$$ endif
    let first = workgroup_index(id, grid) * THREADS * params.turns + thread;
    for (var turn = 0u; turn < params.turns; turn += {{ batch }}u) {
        // A batch of loads waits for memory together.
$$ for step in range(batch)
        let item_{{ step }} = load_item(first + (turn + {{ step }}u) * THREADS);
$$ endfor
$$ for step in range(batch)
        take(item_{{ step }});
$$ endfor
    }
    hand_on(held.cell, held.update);

$$ if table != "none"
    workgroupBarrier();
    for (var slot = thread; slot < SLOTS; slot += THREADS) {
        let stored = atomicLoad(&values[slot]);
        if stored != IDENTITY {
            apply_to_dst({{ "atomicLoad(&cells[slot])" if table == "hashed" else "slot" }}, stored);
        }
    }
$$ endif
}

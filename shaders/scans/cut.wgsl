// Copies each element of a tile into every window that holds it. Both are channels first.

$$ from "common/elements.wgsl" import declare_input, declare_output with context
$$ set extra_params = []
$$ include "scans/windows.wgsl"

{{ declare_input("tile", dtype, 1) }}
{{ declare_output("batch", dtype, 1) }}

{{ entry_point(threads) }} {
{{ own_index(threads) }}
    let voxels = params.count / params.channels;
    let at = position_of(index % voxels);
    let channel = index / voxels;
    let value = load_tile(tile_index(at, channel));
    for (var window = 0u; window < params.window_count; window++) {
        let within = within_window(window, at);
        if all(within < params.window) {
            store_batch(batch_index(window, within, channel), value);
        }
    }
}

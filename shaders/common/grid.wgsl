{# The head of a kernel's `main`. Its body finds its workgroup with `workgroup_index(id, grid)`,
   and its place in that as `thread`. Further `builtins` come by their own names. #}
$$ macro entry_point(threads, thread="thread", builtins=(), attributes="")
// A dispatch is a line of workgroups, folded over three axes because one holds only 65,535.
// Folding may add a few past the end of the line, which must do nothing.
fn workgroup_index(id: vec3u, grid: vec3u) -> u32 {
    return (id.z * grid.y + id.y) * grid.x + id.x;
}

@compute @workgroup_size({{ threads }}){{ attributes }}
fn main(
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) {{ thread }}: u32,
$$ for name in builtins
    @builtin({{ name }}) {{ name }}: u32,
$$ endfor
){% endmacro %}

{#- Opens the body of a kernel with a thread for each of `params.count` items: declares `index`. #}
$$ macro own_index(threads)
    let index = workgroup_index(id, grid) * {{ threads }}u + thread;
    if index >= params.count {
        return;
    }
{%- endmacro %}

{#- Opens the body of a kernel that needs `params.workgroups` workgroups: declares `workgroup`. #}
$$ macro own_workgroup()
    let workgroup = workgroup_index(id, grid);
    if workgroup >= params.workgroups {
        return;
    }
{%- endmacro %}

// Merges the states of a team's members.
//
// Needs: `States` of so many `lanes`, and `merge`, as reduce.wgsl has them.

$$ include "common/members.wgsl"

// A kernel that is short of workgroup memory `lends_memory`, by these two functions of its own.
$$ if team.size > 1 and lends_memory is undefined
var<workgroup> team_states: array<States, {{ team.threads }}>;

fn share_states(thread: u32, states: States) {
    team_states[thread] = states;
}

fn shared_states(thread: u32) -> States {
    return team_states[thread];
}
$$ endif

fn merged(a: States, b: States) -> States {
    return States({% for lane in range(lanes) %}merge(a[{{ lane }}], b[{{ lane }}]), {% endfor %});
}

// Every thread must call it, and each team's first member gets the result. The order is fixed.
fn merged_in_team(thread: u32, own: States) -> States {
    var states = own;
$$ if team.size > 1
    let member = member_of(thread);
    for (var half = TEAM / 2u; half > 0u; half /= 2u) {
        if member / half == 1u {
            share_states(thread, states);
        }
        workgroupBarrier();
        if member < half {
            states = merged(states, shared_states(thread + half * RUN));
        }
    }
$$ endif
    return states;
}

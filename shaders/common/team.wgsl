// A team is the threads of a workgroup that reduce one output together. A run of neighbouring
// threads has neighbouring outputs, so that their loads are consecutive, and the next run has the
// next members of the same teams.
//
// Needs: `States` and `merge`, as reduce.wgsl has them.

const TEAM = {{ team.size }}u;
const RUN = {{ team.run }}u;

// Among the workgroup's.
fn team_of(thread: u32) -> u32 {
    return thread / (TEAM * RUN) * RUN + thread % RUN;
}

fn member_of(thread: u32) -> u32 {
    return thread / RUN % TEAM;
}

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
    return States({% for lane in range(width) %}merge(a[{{ lane }}], b[{{ lane }}]), {% endfor %});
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

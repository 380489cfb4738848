// A team is the threads of a workgroup that work on one output together. A run of neighbouring
// threads has neighbouring outputs, so that their loads are consecutive, and the next run has the
// next members of the same teams.

const TEAM = {{ team.size }}u;
const RUN = {{ team.run }}u;

// Among the workgroup's.
fn team_of(thread: u32) -> u32 {
    return thread / (TEAM * RUN) * RUN + thread % RUN;
}

fn member_of(thread: u32) -> u32 {
    return thread / RUN % TEAM;
}

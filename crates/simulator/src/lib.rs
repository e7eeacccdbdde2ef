//! Runs the planner and the resolver on a fake clock, under faults.

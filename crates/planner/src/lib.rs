//! Places slots, pins revisions, and steps and judges rollouts.

//! What the fixtures of the stores do not show: every variant of the stored enums, and rare fields.
#![cfg(test)]

#[path = "../../../tests/formats/frozen.rs"]
mod frozen;

use rollwright_model::*;

#[test]
fn every_stored_variant_keeps_its_name_and_fields() {
    let mut variants: serde_json::Map<_, _> = frozen::read(&frozen::json("variants.json"));
    macro_rules! check {
        ($($module:ident::{$($name:ident),+}),+) => {$($(
            frozen::assert_reads_as::<Vec<$module::$name>>(&variants.remove(stringify!($name)).unwrap());
        )+)+};
    }
    check! {
        activity::{Hindrance}, adoption::{AdoptionPhase}, api::{LogFormat}, canary::{Amount, OnNoEvidence},
        clients::{ProxyProtocol}, cluster::{Availability, Role}, container::{Namespace, Networking},
        course::{CourseFailure, Lack, Standing}, event::{EventKind}, external::{Kind}, hook::{HookName, Lock},
        hook_run::{ActionState, HookFault, HookResult},
        instance::{EndCause, Exit, InstanceState, Reload, StopReason}, judge::{Measure}, node::{Need},
        policy::{FailureAction, Order, RestartCondition}, port::{AppProtocol, Transport},
        rollout::{Direction, Phase, RolloutKind, RolloutState}, slot::{MoveKind, MoveState, PreStartDuty},
        spec::{Completion, Condition}, trial::{CheckResult, Split}, webhook::{WebhookEvent}
    }
    assert!(variants.is_empty(), "{variants:?}");
}

#[test]
fn a_blocked_canary_keeps_its_wait() {
    frozen::assert_reads_as::<rollout::ServiceRollout>(&frozen::json("block.json"));
}

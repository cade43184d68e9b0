//! Rules that every status must keep. They are checked each time a test reads one.

use ballast_core::spec::{TargetState, WorkloadStatus};

pub fn check(status: &WorkloadStatus) {
    let counts = status.clusters;
    let holds = |kind| status.holds(kind, status.observed_generation);
    let parts = counts.ready + counts.rolling + counts.waiting + counts.failed + counts.unreachable;
    assert_eq!(parts, counts.selected, "the counts do not add up: {status:?}");
    assert!(["Ready", "Reconciling", "Stalled"].into_iter().filter(|kind| holds(kind)).count() <= 1, "{status:?}");
    assert!(!holds("Ready") || counts.rolling == 0, "Ready while rolling: {status:?}");
    assert!(status.attention.iter().all(|it| it.state != TargetState::Ready && !it.message.is_empty()), "{status:?}");
    assert!(status.attention.is_sorted_by_key(|it| it.state != TargetState::Failed), "failures come first: {status:?}");
}

//! Mistakes that can be switched on in the stand-ins for the daemons, to show that the checks would notice them.

use crate::promises::Promise;

macro_rules! bugs {
    ($($(#[$doc:meta])* $bug:ident breaks $promise:ident, $test:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Bug { $($(#[$doc])* $bug,)* }

        $(#[test]
        fn $test() {
            crate::assert_caught(Bug::$bug, Promise::$promise);
        })*
    };
}

bugs! {
    NoPodDryRun breaks CheckFirst, skipping_the_dry_run_of_a_pod_is_caught;
    NoUidPrecondition breaks DataStays, dropping_a_uid_precondition_is_caught;
    CascadingRecreate breaks DataStays, recreating_without_orphan_propagation_is_caught;
    RollbackKeepsRetentionPolicy breaks DataStays, rolling_back_under_a_delete_policy_is_caught;
    GrantBeforeLedgerWrite breaks LimitsHold, granting_before_the_ledger_write_is_caught;
    FreePermitOnTimeout breaks LimitsHold, freeing_a_permit_on_timeout_is_caught;
    NoCompareAndSwap breaks LimitsHold, writing_the_ledger_without_compare_and_swap_is_caught;
    NoEpochCheck breaks LimitsHold, following_an_older_epoch_is_caught;
    NoFreshRead breaks LimitsHold, acting_on_the_cache_without_a_fresh_read_is_caught;
    SwallowDeleteError breaks ReadyMeansObserved, swallowing_a_delete_error_is_caught;
    NoSettling breaks ReadyMeansObserved, finishing_before_the_pods_are_ready_is_caught;
    FailureReportedAsWait breaks FailureStops, reporting_a_failure_as_a_wait_is_caught;
    WaitTakenForFailure breaks WaitingIsNotFailing, taking_a_wait_for_a_failure_is_caught;
    RecreateUnjournalled breaks AnyProcessMayDie, recreating_without_the_journal_is_caught;
    RewriteAtRest breaks QuietAtRest, rewriting_an_unchanged_journal_is_caught;
}

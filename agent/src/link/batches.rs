//! Packs reports into messages that the hub takes. One that it refused would end the stream for every workload.

use ballast_core::{
    link::Report,
    outcome::{Aftermath, FailureReason, Outcome},
};
use ballast_proto::{MAX_REPORT_BYTES, Peer, wire};
use prost::Message;

/// The hub keeps no more.
const MOST_NOTES: usize = 20;

pub fn batches(reports: Vec<Report>, hub: &Peer) -> Vec<wire::Reports> {
    let (mut batches, mut room) = (Vec::<wire::Reports>::new(), 0);
    for report in reports.into_iter().map(|report| encode(report, hub)) {
        let size = report.encoded_len();
        match batches.last_mut().filter(|_| size <= room) {
            Some(batch) => batch.reports.push(report),
            None => {
                batches.push(wire::Reports { reports: vec![report] });
                room = MAX_REPORT_BYTES;
            }
        }
        room = room.saturating_sub(size);
    }
    batches
}

fn encode(mut report: Report, hub: &Peer) -> wire::Report {
    report.notes.truncate(MOST_NOTES);
    let whole = hub.fit_report((&report).into());
    if whole.encoded_len() <= MAX_REPORT_BYTES {
        return whole;
    }
    let refusal =
        FailureReason::InvalidSpec.because("the change concerns too many objects and claims; make it in steps");
    hub.fit_report(
        (&Report { outcome: Outcome::Failed(refusal, Aftermath::Untouched), findings: None, ..report }).into(),
    )
}

#[cfg(test)]
mod tests {
    use ballast_core::{
        findings::{Findings, SetFinding},
        id::WorkloadKey,
        link::{Availability, Hold},
        outcome::WaitReason,
    };

    use super::*;

    fn asking(claims: usize) -> Report {
        let doomed_claims = (0..claims).map(|ordinal| format!("a-long-name-for-a-template-db-{ordinal}")).collect();
        let sets = vec![SetFinding { doomed_claims, ..SetFinding::default() }];
        Report {
            workload: WorkloadKey::new("data", "db"),
            attempt: Default::default(),
            outcome: Outcome::Waiting(WaitReason::Permit.because("preflight has passed")),
            findings: Some(Findings { sets, ..Findings::default() }.into()),
            answered: None,
            hold: Some(Hold::Degraded),
            last_good: None,
            deployed: None,
            availability: Availability::Available,
            notes: Vec::new(),
        }
    }

    #[test]
    fn large_reports_go_apart_and_one_that_is_too_large_becomes_a_refusal_that_keeps_its_hold() {
        let sent = batches([1, 20_000, 20_000, 40_000].map(asking).into(), &Peer::default());
        assert_eq!(sent.iter().map(|batch| batch.reports.len()).collect::<Vec<_>>(), [2, 2]);
        let last = Report::try_from(sent[1].reports[1].clone()).unwrap();
        assert!(matches!(last.outcome, Outcome::Failed(_, Aftermath::Untouched)) && last.hold == Some(Hold::Degraded));
    }
}

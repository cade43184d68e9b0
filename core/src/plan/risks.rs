//! What a change would do to data or to service that only a person can say is meant.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    findings::{Findings, Purpose, SetChange},
    link::{DeletionPolicy, Policy},
    words::listing_up_to,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Risk {
    /// In words, which the names of the claims follow.
    pub effect: String,
    pub claims: Vec<String>,
}

pub fn risks(findings: &Findings, policy: &Policy) -> Vec<Risk> {
    let mut risks = Vec::new();
    if findings.purpose == Purpose::Rollback {
        return risks;
    }
    for set in findings.sets.iter().filter(|set| set.replicas == 0 && set.live_replicas > 0) {
        let effect = format!("StatefulSet/{} would be scaled to zero, and serve nothing", set.name);
        risks.push(Risk { effect, claims: Vec::new() });
    }
    let mut note = |subject: &str, effect: &str, claims: &[String]| {
        if !claims.is_empty() {
            risks.push(Risk { effect: format!("{subject} {effect}"), claims: claims.into() });
        }
    };
    for set in &findings.sets {
        let name = format!("StatefulSet/{}", set.name);
        note(&name, "would leave behind the claims", &set.abandoned_claims);
        note(&name, "would scale down, and its retention policy destroy the claims", &set.doomed_claims);
    }
    note("the workload", "would leave behind the claims", &findings.abandoned_claims);
    note("the workload", "would start on empty claims, in place of the lost", &findings.lost_claims);

    let deleting = policy.deletion_policy == DeletionPolicy::Delete || findings.purpose == Purpose::Removal;
    let renamed = findings.sets.iter().any(|set| set.change == SetChange::Create);
    for dropped in &findings.dropped {
        let name = dropped.object.to_string();
        if deleting && dropped.deletes_claims && !dropped.keep {
            note(&name, "would be deleted, and its retention policy destroy the claims", &dropped.claims);
        } else if renamed {
            note(&name, "would be replaced by a new set, leaving behind the claims", &dropped.claims);
        }
    }
    risks
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.effect, listing_up_to(10, &self.claims, self.claims.len())).trim_end())
    }
}

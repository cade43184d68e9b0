//! What an approval covers once a change has begun: the risks that were shown, to the very claims that were there.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{id::Uid, plan::Risk};

/// Claims that exist, by name.
pub type ClaimUids = BTreeMap<String, Uid>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub risks: Vec<Risk>,
    pub claims: ClaimUids,
}

impl Approval {
    /// What is left of a change may risk less than was approved, and nothing else. A claim that has been made again
    /// under an approved name holds other data.
    pub fn covers(&self, rest: &Self) -> bool {
        let is_approved = |risk: &Risk| {
            let alike: Vec<_> = self.risks.iter().filter(|it| it.effect == risk.effect).collect();
            let shown: BTreeSet<_> = alike.iter().flat_map(|it| &it.claims).collect();
            !alike.is_empty() && risk.claims.iter().all(|claim| shown.contains(claim))
        };
        rest.risks.iter().all(is_approved) && rest.claims.iter().all(|(name, uid)| self.claims.get(name) == Some(uid))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*};

    use super::*;
    use crate::samples;

    fn of(effect: &str, ordinals: &BTreeSet<u8>, made: &str) -> Approval {
        let names: Vec<_> = ordinals.iter().map(|it| format!("data-db-{it}")).collect();
        let claims = names.iter().map(|name| (name.clone(), format!("{name} {made}").into())).collect();
        Approval { risks: vec![Risk { effect: effect.into(), claims: names }], claims }
    }

    proptest! {
        #![proptest_config(samples::seeded())]

        #[test]
        fn an_approval_covers_the_same_harm_to_the_same_claims_or_fewer(
            shown in btree_set(0..16u8, 10..16),
            left in btree_set(0..16u8, 1..4),
        ) {
            let approval = of("destroy", &shown, "then");
            prop_assert_eq!(approval.covers(&of("destroy", &left, "then")), left.is_subset(&shown));
            prop_assert!(!approval.covers(&of("destroy", &left, "since")));
            prop_assert!(!approval.covers(&of("abandon", &left, "then")));
            prop_assert!(approval.covers(&Approval::default()));
        }
    }
}

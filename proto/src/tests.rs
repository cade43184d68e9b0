mod dial;
mod samples;
mod skew;

use std::sync::Arc;

use ballast_core::{
    bundle::{Bundle, Manifest, Secret, SecretValue},
    id::{Attempt, WorkloadKey},
    link::{Assignment, Goal, Preview, Report},
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use prost::Message;
use serde_json::json;

use crate::*;

fn over_the_wire<M: Message + Default>(message: M) -> M {
    M::decode(&*message.encode_to_vec()).unwrap()
}

fn garbled<M: Message + Default>(message: M, damage: &[(Index, u8)]) -> Option<M> {
    let mut bytes = message.encode_to_vec();
    for (at, byte) in damage {
        *at.get_mut(&mut bytes) = *byte;
    }
    M::decode(&*bytes).ok()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_report_arrives_as_it_was_sent(report in samples::report()) {
        prop_assert_eq!(Report::try_from(over_the_wire(wire::Report::from(&report))), Ok(report));
    }

    #[test]
    fn a_preview_arrives_as_it_was_sent(preview in samples::preview()) {
        prop_assert_eq!(Preview::try_from(over_the_wire(wire::Preview::from(&preview))), Ok(preview));
    }

    #[test]
    fn an_assignment_arrives_as_it_was_sent_whatever_the_agent_holds(
        assignment in samples::assignment(),
        held in proptest::option::of(samples::bundle()),
    ) {
        let message = over_the_wire(encode_assignment(&assignment, held.as_deref()));
        prop_assert_eq!(decode_assignment(message, held.as_ref()), Ok(assignment));
    }

    #[test]
    fn a_garbled_message_is_refused_or_makes_sense(
        report in samples::report(),
        assignment in samples::assignment(),
        damage in prop::collection::vec(any::<(Index, u8)>(), 1..4),
    ) {
        if let Some(Ok(read)) = garbled(wire::Report::from(&report), &damage).map(Report::try_from) {
            prop_assert_eq!(Report::try_from(wire::Report::from(&read)), Ok(read));
        }
        if let Some(Ok(read)) = garbled(encode_assignment(&assignment, None), &damage).map(|it| decode_assignment(it, None)) {
            prop_assert_eq!(decode_assignment(encode_assignment(&read, None), None), Ok(read));
        }
    }

    #[test]
    fn a_token_reads_back_whole_and_never_in_part(
        address in ".*", cluster in ".*", fingerprint: [u8; 32], secret in ".*", cut: Index,
    ) {
        let token = JoinToken { address, cluster: cluster.into(), fingerprint: Fingerprint(fingerprint), secret };
        let text = token.to_string();
        prop_assert!(text.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it)));
        prop_assert_eq!(format!("{text}\r\n").parse(), Ok(token));
        prop_assert!(text[..cut.index(text.len())].parse::<JoinToken>().is_err());
    }

    #[test]
    fn other_text_is_not_a_token(text in "(ballast1\\.)?.*") {
        prop_assert!(text.parse::<JoinToken>().is_err());
    }
}

fn bundle(config: &str, password: &str) -> Arc<Bundle> {
    let manifest = |name, text: &str| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": text}});
        Arc::new(Manifest::new(&object).unwrap())
    };
    let data = [("password".into(), SecretValue(password.into()))].into();
    let secret = Secret {
        name: "db".into(),
        r#type: "Opaque".into(),
        overwrite: false,
        version: None,
        restart: None,
        data,
        metadata: Default::default(),
    };
    let manifests = vec![manifest("large", &"x".repeat(100_000)), manifest("small", config)];
    Arc::new(Bundle { manifests, secrets: vec![secret.into()], ..Bundle::default() })
}

fn run(bundle: &Arc<Bundle>) -> Assignment {
    Assignment::new(WorkloadKey::new("data", "db"), Attempt::default(), Goal::Run(bundle.clone()))
}

#[test]
fn what_the_agent_holds_is_not_sent_again() {
    let (old, new) = (bundle("1", "cHc="), bundle("2", "cHc="));
    for (sent, most_bytes) in [(&old, 100), (&new, 300)] {
        let message = encode_assignment(&run(sent), Some(&old));
        assert!(message.encoded_len() < most_bytes, "{} bytes", message.encoded_len());
        assert_eq!(decode_assignment(message, Some(&old)), Ok(run(sent)));
    }
}

#[test]
fn an_agent_that_lacks_what_was_left_out_refuses_the_assignment() {
    let (old, new) = (bundle("1", "cHc="), bundle("2", "cHc="));
    let same = encode_assignment(&run(&old), Some(&old));
    assert_eq!(decode_assignment(same, Some(&new)), Err(DecodeError::NotHeld(old.digest())));
    let partial = encode_assignment(&run(&new), Some(&old));
    assert_eq!(decode_assignment(partial, None), Err(DecodeError::NotHeld(old.manifests[0].digest())));
}

#[test]
fn a_changed_secret_value_arrives_though_the_digest_is_the_same() {
    let (old, new) = (bundle("1", "b2xk"), bundle("1", "bmV3"));
    let after_hello = held_after_hello(&new, old.digest()).unwrap();
    for assumed in [&old, &after_hello] {
        let message = encode_assignment(&run(&new), Some(assumed));
        assert!(message.encoded_len() < 300);
        assert_eq!(decode_assignment(message, Some(&old)), Ok(run(&new)));
    }
}

#[test]
fn no_secret_can_be_printed_by_accident() {
    let secret = String::from("planted");
    let assignment = encode_assignment(&run(&bundle("1", &secret)), None);
    let join = wire::JoinRequest { secret: secret.clone(), ..Default::default() };
    let token = JoinToken { address: "hub:1".into(), cluster: "a".into(), fingerprint: Fingerprint([0; 32]), secret };
    assert!(!format!("{assignment:?} {join:?} {token:?}").contains("planted"));
}

#[test]
fn a_token_of_another_version_says_so() {
    assert_eq!("ballast2.abc".parse::<JoinToken>(), Err(TokenError::Version));
}

#[test]
fn a_token_of_version_1_still_reads() {
    let token: JoinToken =
        "ballast1.aHViLmV4YW1wbGUuY29tOjg0NDM.ZXUtMQ.BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc.c2VjcmV0.mp-H"
            .parse()
            .unwrap();
    let parts = (token.address.as_str(), token.cluster.as_str(), token.fingerprint, token.secret.as_str());
    assert_eq!(parts, ("hub.example.com:8443", "eu-1", Fingerprint([7; 32]), "secret"));
}

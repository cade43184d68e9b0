//! Joining with a token, and renewing a certificate.

use std::time::Duration;

use ballast_core::{
    id::{ClusterName, Digest},
    spec::{ClusterStatus, check_label},
};
use ballast_proto::wire;
use ballast_resources::{FleetCluster, join::invitation};
use jiff::Timestamp;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use rcgen::{CertificateSigningRequestParams, PublicKey};
use serde_json::json;
use tonic::Status;

use super::LinkService;
use crate::{
    api,
    authority::{Member, key_digest},
};

/// Whatever else the request asks for is ignored.
fn public_key(csr: &str) -> Result<PublicKey, Status> {
    let request = CertificateSigningRequestParams::from_pem(csr);
    request.map(|request| request.public_key).map_err(|_| Status::invalid_argument("the signing request is not valid"))
}

fn unavailable(error: anyhow::Error) -> Status {
    tracing::warn!("cannot admit a cluster: {}", api::describe(&error));
    Status::unavailable("the hub could not record the join")
}

impl LinkService {
    pub(super) async fn admit(&self, request: wire::JoinRequest) -> Result<wire::Identity, Status> {
        // Whether a cluster exists is not for a stranger to learn.
        let wrong = || Status::permission_denied("the join token is wrong, or a newer one has replaced it");
        check_label("cluster", &request.cluster, "").ok().filter(|()| !request.cluster.is_empty()).ok_or_else(wrong)?;
        let (term, name, presented) =
            (self.hub.term()?, ClusterName::from(request.cluster), Digest::of(&request.secret));
        let asked = name.clone();
        let expected = term.ask(move |leader| leader.has_invited(&asked, presented)).await?;
        if !expected && !self.strangers.lock().is_ok_and(|mut pace| pace.admit()) {
            return Err(Status::resource_exhausted("too many attempts to join; try again shortly"));
        }

        let clusters = Api::<FleetCluster>::all(self.hub.replica.client());
        let cluster = api::call(clusters.get_opt(name.as_str())).await.map_err(unavailable)?.ok_or_else(wrong)?;
        let (_, expires) = invitation(&cluster).filter(|(digest, _)| *digest == presented).ok_or_else(wrong)?;
        let (key, now) = (public_key(&request.csr)?, Timestamp::now());
        let member = Member { cluster: name, joined_with: key_digest(&key) };
        let joined = ClusterStatus {
            joined_at: Timestamp::from_second(now.as_second()).ok(),
            spent_invitation: presented.to_string(),
            agent_key: member.joined_with.clone(),
        };
        match cluster.status.filter(|status| status.spent_invitation == joined.spent_invitation) {
            // The same agent again, whose reply was lost.
            Some(earlier) if earlier.agent_key == joined.agent_key => {}
            Some(_) => {
                return Err(Status::permission_denied("the join token is spent: another agent has already used it"));
            }
            None if expires <= now => {
                return Err(Status::permission_denied(format!("the join token expired at {expires:.0}")));
            }
            None => {
                // The version makes this a compare-and-swap, so two agents cannot both spend one token.
                let patch =
                    json!({"metadata": {"resourceVersion": cluster.metadata.resource_version}, "status": joined});
                let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
                api::call(clusters.patch_status(member.cluster.as_str(), &params, &patch))
                    .await
                    .map_err(unavailable)?;
                tracing::info!(cluster = %member.cluster, "an agent has joined");
            }
        }

        // The agent connects at once, and must not find that the leader has yet to hear of it.
        let mut changes = self.hub.replica.changes();
        let known = async {
            loop {
                let member = member.clone();
                if term.ask(move |leader| leader.authorize(&member).is_ok()).await? || changes.changed().await.is_err()
                {
                    return Ok::<_, Status>(());
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(5), known).await.map_err(|late| unavailable(late.into()))??;
        self.issue(&member, &key)
    }

    pub(super) async fn reissue(&self, member: Member, csr: &str) -> Result<wire::Identity, Status> {
        let asked = member.clone();
        self.hub.term()?.ask(move |leader| leader.admit(&asked)).await??;
        self.issue(&member, &public_key(csr)?)
    }

    fn issue(&self, member: &Member, key: &PublicKey) -> Result<wire::Identity, Status> {
        let authority = self.hub.replica.authority();
        let certificate = authority.sign(member, key, self.hub.replica.options.certificate_lifetime.0);
        let certificate = certificate.map_err(|error| Status::internal(format!("cannot sign the key: {error}")))?;
        Ok(wire::Identity { certificate, ca_bundle: authority.bundle.clone() })
    }
}

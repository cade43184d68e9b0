//! Who is calling, and what they may do. The hub decides both, so Ballast has no users or roles of its own.

use std::collections::HashMap;

use anyhow::Result;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::ConfigMap,
};
use kube::{Api, Client, Resource, api::PostParams};
use rustls::pki_types::CertificateDer;
use tokio::sync::Semaphore;
use tonic::{
    Status,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};

use crate::{api, clients::Clients};

/// Where an API server publishes the CA that its clients' certificates must be signed by.
const CLIENT_CA: (&str, &str, &str) = ("kube-system", "extension-apiserver-authentication", "client-ca-file");

/// Anyone may call. Each check costs the hub a request, and each caller that waits for one costs memory.
const MOST_CHECKS: usize = 8;
const MOST_WAITING: usize = 256;

pub(super) struct Checks {
    running: Semaphore,
    waiting: Semaphore,
}

impl Checks {
    pub fn new() -> Self {
        Self { running: Semaphore::new(MOST_CHECKS), waiting: Semaphore::new(MOST_WAITING) }
    }

    pub async fn identify(&self, client: Client, request: &http::request::Parts) -> Result<Caller, Status> {
        let tls = request.extensions.get::<TlsConnectInfo<TcpConnectInfo>>();
        let chain = tls.and_then(TlsConnectInfo::peer_certs).unwrap_or_default();
        let header = request.headers.get("authorization").and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
        let crowded = |_| Status::resource_exhausted("too many callers are waiting to be checked");
        let _place = self.waiting.try_acquire().map_err(crowded)?;
        let _turn = self.running.acquire().await;
        Caller::identify(client, &chain, token).await
    }
}

#[derive(Clone)]
pub(super) struct Caller {
    client: Client,
    user: UserInfo,
    /// A caller lasts for one call, and so do these.
    verdicts: HashMap<Right, bool>,
}

/// An empty namespace or name stands for all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Right {
    verb: &'static str,
    resource: String,
    namespace: String,
    name: String,
}

impl Right {
    pub fn to<K: Resource<DynamicType = ()>>(verb: &'static str, namespace: &str, name: &str) -> Self {
        Self { verb, resource: K::plural(&()).into(), namespace: namespace.into(), name: name.into() }
    }
}

impl Caller {
    /// Tries the certificate and then the token, as an API server does. The handshake must have shown that the caller
    /// has the certificate's key.
    async fn identify(client: Client, chain: &[CertificateDer<'_>], token: Option<&str>) -> Result<Self, Status> {
        let mut user = by_certificate(&client, chain).await;
        if let (Ok(None) | Err(_), Some(token)) = (&user, token) {
            user = by_token(&client, token).await;
        }
        let user = user.map_err(cannot_ask)?.filter(|user| user.username.as_ref().is_some_and(|it| !it.is_empty()));
        let user = user.ok_or_else(|| Status::unauthenticated("the hub does not accept these credentials"))?;
        Ok(Self { client, user, verdicts: HashMap::new() })
    }

    pub async fn may(&mut self, right: Right) -> Result<bool, Status> {
        if let Some(&allowed) = self.verdicts.get(&right) {
            return Ok(allowed);
        }
        let UserInfo { username: user, groups, uid, extra } = self.user.clone();
        let attributes = ResourceAttributes {
            group: Some(ballast_resources::GROUP.into()),
            version: Some(ballast_resources::VERSION.into()),
            resource: Some(right.resource.clone()),
            verb: Some(right.verb.into()),
            namespace: Some(right.namespace.clone()),
            name: Some(right.name.clone()),
            ..ResourceAttributes::default()
        };
        let spec = SubjectAccessReviewSpec {
            user,
            groups,
            uid,
            extra,
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer = api::call(Api::all(self.client.clone()).create(&PostParams::default(), &review))
            .await
            .map_err(cannot_ask)?;
        let allowed = answer.status.is_some_and(|status| status.allowed);
        self.verdicts.insert(right, allowed);
        Ok(allowed)
    }

    pub async fn must(&mut self, right: Right) -> Result<(), Status> {
        if self.may(right.clone()).await? {
            return Ok(());
        }
        let (user, Right { verb, resource, namespace, .. }) =
            (self.user.username.as_deref().unwrap_or_default(), right);
        let place = if namespace.is_empty() { namespace } else { format!(" in the namespace {namespace}") };
        Err(Status::permission_denied(format!("the user {user} may not {verb} {resource}{place}")))
    }
}

/// The caller may be nobody, so the cause goes to the log alone.
fn cannot_ask(error: anyhow::Error) -> Status {
    tracing::warn!("cannot check an operator with the hub: {}", api::describe(&error));
    Status::unavailable("the controller cannot check your rights with the hub; its log says why")
}

async fn by_token(client: &Client, token: &str) -> Result<Option<UserInfo>> {
    let review = TokenReview { spec: TokenReviewSpec { token: token.into(), audiences: None }, ..Default::default() };
    let answer = api::call(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(answer.status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user))
}

async fn by_certificate(client: &Client, chain: &[CertificateDer<'_>]) -> Result<Option<UserInfo>> {
    if chain.is_empty() {
        return Ok(None);
    }
    let (namespace, name, key) = CLIENT_CA;
    let published = api::call(Api::<ConfigMap>::namespaced(client.clone(), namespace).get(name)).await?;
    Ok(published.data.and_then(|data| subject(chain, data.get(key)?)))
}

/// The user that a chain names, if a CA of `bundle` vouches for it.
fn subject(chain: &[CertificateDer<'_>], bundle: &str) -> Option<UserInfo> {
    let own = Clients::signed_by(bundle).ok()?.vouch_for(chain)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(own).ok()?;
    let subject = certificate.subject();
    // Of several common names, Kubernetes takes the last.
    let username = subject.iter_common_name().last()?.as_str().ok()?.to_owned();
    let groups = subject.iter_organization().filter_map(|it| it.as_str().ok()).chain(["system:authenticated"]);
    Some(UserInfo { username: Some(username), groups: Some(groups.map(String::from).collect()), ..UserInfo::default() })
}

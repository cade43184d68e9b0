//! The one certificate that every server of a lab presents, and a small HTTPS server that uses it.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

pub(crate) type Body = UnsyncBoxBody<Bytes, kube::Error>;

/// Self-signed, so clients take the certificate itself as their authority.
pub(crate) struct Identity {
    pub certificate_pem: String,
    pub certificate_der: Vec<u8>,
    pub key_pem: String,
    acceptor: TlsAcceptor,
}

impl Identity {
    pub(crate) fn generate() -> Result<Self> {
        // A real node comes by way of its gateway, and its pods by way of the `kubernetes` Service.
        let names = ["127.0.0.1".into(), crate::node::GATEWAY.to_string(), "10.96.0.1".into()];
        let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed(names)?;
        let key = PrivatePkcs8KeyDer::from(signing_key.serialize_der());
        let provider = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![cert.der().clone()], key.into())?;
        Ok(Self {
            certificate_pem: cert.pem(),
            certificate_der: cert.der().to_vec(),
            key_pem: signing_key.serialize_pem(),
            acceptor: TlsAcceptor::from(Arc::new(config)),
        })
    }

    /// Serves one connection to its end. An error from `answer` closes it without a reply.
    pub(crate) async fn serve<F>(&self, stream: TcpStream, answer: impl Fn(Request<Incoming>) -> F) -> Result<()>
    where
        F: Future<Output = Result<Response<Body>>>,
    {
        let stream = TokioIo::new(self.acceptor.accept(stream).await?);
        Ok(http1::Builder::new().serve_connection(stream, service_fn(answer)).await?)
    }
}

pub(crate) fn json_response(code: u16, body: &serde_json::Value) -> Result<Response<Body>> {
    let body = Full::from(body.to_string()).map_err(|never| match never {}).boxed_unsync();
    Ok(Response::builder().status(code).header(header::CONTENT_TYPE, "application/json").body(body)?)
}

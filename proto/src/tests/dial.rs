use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::net::TcpListener;

use crate::{Fingerprint, SERVER_NAME, Trust, dial};

type Ca = CertifiedIssuer<'static, KeyPair>;

fn ca() -> Ca {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Whether a client connects to a server called `name`, signed by `signer`, that shows `shown` as its CA.
async fn connects(name: &str, signer: &Ca, shown: &Ca, trust: Trust<'_>) -> bool {
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([name.into()]).unwrap().signed_by(&key, signer).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(crate::dial::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into(), shown.der().clone()], key.into())
        .unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("localhost:{}", listener.local_addr().unwrap().port());
    let server = async { tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(listener.accept().await?.0).await };
    let (client, open) = tokio::join!(dial(&address, trust, None), server);
    if let Ok(open) = open {
        assert_eq!(open.get_ref().1.server_name(), Some("localhost"), "an ingress could not route it");
    }
    client.is_ok()
}

#[tokio::test]
async fn only_a_controller_signed_by_the_trusted_ca_is_accepted() {
    let (ours, other) = (ca(), ca());
    let bundle = ours.pem();
    for trust in [Trust::Bundle(&bundle), Trust::Fingerprint(Fingerprint::of_pem(&bundle).unwrap())] {
        assert!(connects(SERVER_NAME, &ours, &ours, trust).await);
        assert!(!connects(SERVER_NAME, &other, &other, trust).await, "another CA");
        assert!(!connects(SERVER_NAME, &other, &ours, trust).await, "our CA shown, but not the signer");
        assert!(!connects("eu-1", &ours, &ours, trust).await, "another name");
        assert!(!connects("localhost", &ours, &ours, trust).await, "the host's name");
    }
}

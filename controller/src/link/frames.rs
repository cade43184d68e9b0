//! The body of a cluster's stream. tonic's own copies each message into a buffer of that stream, and keeps the buffer:
//! after a manifest of 500 KiB has gone down 500 streams, they hold 245 MiB, where these hold 7.

use std::{convert::Infallible, sync::Arc};

use ballast_core::bundle::Manifest;
use ballast_proto::wire::FromHub;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use tonic::{Status, body::Body};

/// A smaller manifest costs less to copy than to send by itself.
const WORTH_SHARING: usize = 2048;

struct Text(Arc<Manifest>);

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.0.json().as_bytes()
    }
}

/// The message as gRPC frames it. Where it has the text of one of `manifests`, that piece is the manifest's own memory.
pub fn pieces(message: &FromHub, manifests: &[Arc<Manifest>]) -> Vec<Bytes> {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(5 + length);
    framed.push(0);
    framed.extend(u32::try_from(length).expect("a bundle is far smaller").to_be_bytes());
    message.encode(&mut framed).expect("a vector grows");

    let (mut pieces, mut rest) = (Vec::new(), &framed[..]);
    for manifest in manifests.iter().filter(|it| (WORTH_SHARING..length).contains(&it.json().len())) {
        if let Some(at) = memchr::memmem::find(rest, manifest.json().as_bytes()) {
            pieces.extend([Bytes::copy_from_slice(&rest[..at]), Bytes::from_owner(Text(manifest.clone()))]);
            rest = &rest[at + manifest.json().len()..];
        }
    }
    if !rest.is_empty() {
        pieces.push(Bytes::copy_from_slice(rest));
    }
    pieces
}

/// The first error ends the call.
pub fn body(messages: impl Stream<Item = Result<Vec<Bytes>, Status>> + Send + 'static) -> Body {
    let frames = messages.flat_map(|message| {
        let frames = match message {
            Ok(pieces) => pieces.into_iter().map(Frame::data).collect(),
            Err(status) => vec![Frame::trailers(status.into_http::<()>().into_parts().0.headers)],
        };
        stream::iter(frames).map(Ok::<_, Infallible>)
    });
    Body::new(StreamBody::new(frames))
}

#[cfg(test)]
mod tests {
    use ballast_core::{
        bundle::Bundle,
        id::WorkloadKey,
        link::{Assignment, Goal},
    };
    use ballast_proto::{encode_assignment, wire::from_hub::Message as Down};
    use serde_json::json;

    use super::*;

    #[test]
    fn large_manifests_are_sent_from_their_own_memory_and_the_bytes_are_the_messages() {
        let manifests = [("held", 3000), ("small", 10), ("large", 9000), ("last", 3000)].map(|(name, size)| {
            let object =
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": "x".repeat(size)});
            Arc::new(Manifest::new(&object).unwrap())
        });
        let bundle = |manifests: &[Arc<Manifest>]| Bundle { manifests: manifests.into(), ..Bundle::default() };
        let assignment =
            Assignment::new(WorkloadKey::new("data", "db"), Default::default(), Goal::Run(bundle(&manifests).into()));
        let message = Down::Assignment(encode_assignment(&assignment, Some(&bundle(&manifests[..1])))).into();

        let pieces = pieces(&message, &manifests);
        assert_eq!(FromHub::decode(&pieces.concat()[5..]).unwrap(), message);
        let shared = manifests.map(|it| pieces.iter().any(|piece| piece.as_ptr() == it.json().as_ptr()));
        assert_eq!(shared, [false, false, true, true]);
    }
}

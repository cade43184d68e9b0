//! A hook's command, over a real WebSocket. It takes a while, and in a storm may fail.

use std::io;

use futures::SinkExt;
use http::{HeaderValue, Response, header, request::Parts};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::{io::DuplexStream, time::sleep};
use tokio_tungstenite::tungstenite::{self, Message, handshake::server};

use super::{Body, request::Request};
use crate::{
    chance,
    world::{strikes, world},
};

/// The stream on which a command's result comes.
const STATUS: u8 = 3;

/// Only hyper can make the reply that kube upgrades, so the request is sent once more, through a pipe.
pub async fn serve(place: usize, request: &Request, head: Parts) -> io::Result<Response<Body>> {
    let passes = !strikes(8);
    if passes {
        let world = &mut *world();
        let command = request.parameter("command").expect("a command");
        world.referee.see_hook(place, &world.servers[place].cluster, &request.key, command);
        world.count("hooks");
    }
    let (near, far) = tokio::io::duplex(4096);
    tokio::spawn(run(far, passes));
    let (mut sender, connection) = http1::handshake(TokioIo::new(near)).await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(http::Request::from_parts(head, Empty::<Bytes>::new())).await;
    Ok(response.map_err(io::Error::other)?.map(|body| body.map_err(io::Error::other).boxed_unsync()))
}

async fn run(pipe: DuplexStream, passes: bool) -> tungstenite::Result<()> {
    let agree = |_: &server::Request, mut response: server::Response| {
        response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("v5.channel.k8s.io"));
        Ok(response)
    };
    let mut socket = tokio_tungstenite::accept_hdr_async(pipe, agree).await?;
    sleep(chance::seconds(2)).await;
    let status = if passes { r#"{"status":"Success"}"# } else { r#"{"status":"Failure","message":"exit code 1"}"# };
    socket.send(Message::binary([&[STATUS], status.as_bytes()].concat())).await?;
    socket.close(None).await
}

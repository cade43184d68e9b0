//! A listening socket that suits a cluster of either IP family.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// `[::]` means every address of both families; or of IPv4 alone, on a kernel that has no IPv6.
pub fn listen(address: SocketAddr, backlog: u32) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(any) if *any.ip() == Ipv6Addr::UNSPECIFIED => {
            let Ok(socket) = TcpSocket::new_v6() else {
                return listen((Ipv4Addr::UNSPECIFIED, any.port()).into(), backlog);
            };
            SockRef::from(&socket).set_only_v6(false)?;
            socket
        }
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(backlog)
}

#[cfg(test)]
mod tests {
    use std::net::{self, TcpStream};

    use super::*;

    #[tokio::test]
    async fn the_any_address_answers_in_each_family_that_the_machine_has() {
        let listener = listen((Ipv6Addr::UNSPECIFIED, 0).into(), 8).unwrap();
        let port = listener.local_addr().unwrap().port();
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        let has_ipv6 = net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        assert_eq!(TcpStream::connect((Ipv6Addr::LOCALHOST, port)).is_ok(), has_ipv6);
    }
}

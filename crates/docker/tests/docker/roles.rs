//! This test binary plays our helpers, and the programs in other containers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::path::Path;

use ipc::DataDir;

pub const TCP_PORT: u16 = 7000;
pub const UDP_PORT: u16 = 7001;

// SAFETY: the loader calls it before `main`, and it uses only the standard library, which is ready then.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_THE_TEST_RUNNER: extern "C" fn() = play_role;

extern "C" fn play_role() {
    let line = std::fs::read_to_string("/proc/self/cmdline").unwrap();
    let data_dir = |root| DataDir::new(Path::new(root)).unwrap();
    match line.split_terminator('\0').skip(1).collect::<Vec<_>>()[..] {
        ["helper", "supervisor", "--data-dir", root] => supervisor::run(data_dir(root)).unwrap(),
        ["helper", "proxy", "--data-dir", root] => proxy::run(data_dir(root)).unwrap(),
        ["helper", "anchor", socket] => rollwright_docker::run_anchor(vec![socket.into()]).unwrap(),
        ["daemon", "run", ..] => {}
        ["play", "server", word] => serve(word.to_owned()),
        ["play", "listen", port] => answer(TcpListener::bind(format!("0.0.0.0:{port}")).unwrap(), "direct"),
        ["play", "resolve", name] => {
            for address in (name, 0).to_socket_addrs().into_iter().flatten() {
                println!("{}", address.ip());
            }
        }
        ["play", "call", address] => {
            let mut answer = String::new();
            let _ = TcpStream::connect(address).and_then(|mut stream| stream.read_to_string(&mut answer));
            println!("{answer}");
        }
        _ => return,
    }
    std::process::exit(0);
}

/// Answers every connection and every datagram with its word.
fn serve(word: String) {
    let (tcp, udp) =
        (TcpListener::bind(("0.0.0.0", TCP_PORT)).unwrap(), UdpSocket::bind(("0.0.0.0", UDP_PORT)).unwrap());
    let datagram = word.clone();
    std::thread::spawn(move || {
        while let Ok((_, peer)) = udp.recv_from(&mut [0; 64]) {
            let _ = udp.send_to(datagram.as_bytes(), peer);
        }
    });
    answer(tcp, &word);
}

fn answer(tcp: TcpListener, word: &str) {
    for mut stream in tcp.incoming().flatten() {
        let _ = stream.write_all(word.as_bytes());
    }
}

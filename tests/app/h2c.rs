//! Just enough HTTP/2 to answer every request that has no body with the version.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;

use crate::control::App;

const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200` is entry 8 of HPACK's static table.
const STATUS_200: u8 = 0x88;

pub fn serve(app: &App, stream: TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    let mut preface = [0; PREFACE.len()];
    reader.read_exact(&mut preface)?;
    if preface != *PREFACE {
        return Ok(());
    }
    let send = |kind: u8, flags: u8, id: &[u8], payload: &[u8]| {
        let length = (payload.len() as u32).to_be_bytes();
        (&stream).write_all(&[&length[1..], &[kind, flags], id, payload].concat())
    };
    send(SETTINGS, 0, &[0; 4], &[])?;
    loop {
        let mut head = [0; 9];
        reader.read_exact(&mut head)?;
        let [high, middle, low, kind, flags, id @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        reader.read_exact(&mut payload)?;
        match kind {
            SETTINGS if flags & ACK == 0 => send(SETTINGS, ACK, &id, &[])?,
            PING if flags & ACK == 0 => send(PING, ACK, &id, &payload)?,
            HEADERS => {
                send(HEADERS, END_HEADERS, &id, &[STATUS_200])?;
                send(DATA, END_STREAM, &id, app.version().as_bytes())?;
            }
            _ => {}
        }
    }
}

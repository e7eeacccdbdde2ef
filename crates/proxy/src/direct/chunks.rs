//! Takes the chunked coding off a response's body.

use bytes::{Buf, Bytes};
use hyper::body::Frame;

use super::Malformed;
use super::head::{HEADERS, header_map};

/// For one chunk's size with its extensions, and for all trailers together.
const FRAMING_BYTES: usize = 16 << 10;

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chunks {
    Size,
    Data(u64),
    LineEnd,
    Trailers,
    Ended,
}

impl Chunks {
    /// Takes a frame from the front of `bytes`. `None` if the body has ended, or more bytes are needed.
    pub fn next(&mut self, bytes: &mut Bytes) -> Result<Option<Frame<Bytes>>, Malformed> {
        while !bytes.is_empty() {
            match *self {
                Self::Size => {
                    let Some(line) = take_through(bytes, b"\n")? else { break };
                    *self = match size(&line).ok_or(Malformed)? {
                        0 => Self::Trailers,
                        size => Self::Data(size),
                    };
                }
                Self::Data(left) => {
                    let data = bytes.split_to(left.min(bytes.len() as u64) as usize);
                    let left = left - data.len() as u64;
                    *self = if left == 0 { Self::LineEnd } else { Self::Data(left) };
                    return Ok(Some(Frame::data(data)));
                }
                Self::LineEnd | Self::Trailers if bytes.starts_with(b"\r\n") => {
                    bytes.advance(2);
                    *self = if *self == Self::LineEnd { Self::Size } else { Self::Ended };
                }
                Self::LineEnd if bytes[..] == *b"\r" => break,
                Self::LineEnd => return Err(Malformed),
                Self::Trailers => {
                    let Some(block) = take_through(bytes, b"\r\n\r\n")? else { break };
                    let trailers = trailers(&block)?;
                    *self = Self::Ended;
                    return Ok(Some(trailers));
                }
                Self::Ended => break,
            }
        }
        Ok(None)
    }
}

fn take_through(bytes: &mut Bytes, end: &[u8]) -> Result<Option<Bytes>, Malformed> {
    match bytes.windows(end.len()).take(FRAMING_BYTES).position(|window| window == end) {
        Some(start) => Ok(Some(bytes.split_to(start + end.len()))),
        None if bytes.len() < FRAMING_BYTES => Ok(None),
        None => Err(Malformed),
    }
}

fn size(line: &[u8]) -> Option<u64> {
    let line = line.strip_suffix(b"\r\n").filter(|line| !line.contains(&b'\r'))?;
    let (digits, rest) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let after = rest.iter().find(|byte| !matches!(byte, b' ' | b'\t'));
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|_| matches!(after, None | Some(b';')))
}

fn trailers(block: &Bytes) -> Result<Frame<Bytes>, Malformed> {
    match httparse::parse_headers(block, &mut [httparse::EMPTY_HEADER; HEADERS]) {
        Ok(httparse::Status::Complete((length, parsed))) if length == block.len() => {
            header_map(block, parsed, 0).map(Frame::trailers)
        }
        _ => Err(Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::direct::append;

    /// The data with the names of the trailers, and what is left over.
    fn decode(coded: &str, step: usize) -> Result<(String, Bytes, Chunks), Malformed> {
        let (mut chunks, mut bytes, mut text) = (Chunks::Size, Bytes::new(), String::new());
        for piece in coded.as_bytes().chunks(step) {
            append(&mut bytes, Bytes::copy_from_slice(piece));
            while let Some(frame) = chunks.next(&mut bytes)? {
                text.extend(frame.data_ref().map(|data| str::from_utf8(data).unwrap()));
                text.extend(frame.trailers_ref().iter().flat_map(|all| all.keys()).map(|name| name.as_str()));
            }
        }
        Ok((text, bytes, chunks))
    }

    #[test]
    fn a_body_ends_at_the_same_byte_however_it_arrives() {
        for (end, names) in [("\r\n", ""), ("X: 1\r\nY: 2\r\n\r\n", "xy")] {
            let coded = format!("2\r\nhi\r\n0A \t;a=b\r\n\r\n0\r\n\r\nabc\r\n00\r\n{end}next");
            for step in 1..=coded.len() {
                let expected = (format!("hi\r\n0\r\n\r\nabc{names}"), "next".into(), Chunks::Ended);
                assert_eq!(decode(&coded, step), Ok(expected), "{step}");
            }
        }
    }

    #[test]
    fn loose_or_endless_framing_is_refused() {
        let long = "a".repeat(2 * FRAMING_BYTES);
        let endless = [format!("1;{long}"), format!("0\r\nX: {long}")];
        let sizes =
            ["\r\n", "+1\r\n", " 1\r\n", "0x1\r\n", "1 1\r\n", "1\n", "1;a\rb\r\n", "10000000000000000\r\n"];
        let ends = ["1\r\nab", "1\r\na\n", "1\r\na\rb", "0\r\nX\r\n\r\n", "0\r\nX: 1\n\nY: 2\r\n\r\n"];
        for coded in sizes.into_iter().chain(ends).chain(endless.iter().map(String::as_str)) {
            assert_eq!(decode(coded, 4_096), Err(Malformed), "{coded:.30?}");
        }
    }
}

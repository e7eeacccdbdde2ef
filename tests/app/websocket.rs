//! A WebSocket that echoes frames of up to 125 bytes.

use std::io::{self, Read, Write};

pub fn serve(key: &str, reader: &mut impl Read, mut writer: impl Write) -> io::Result<()> {
    let head = "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket";
    writer.write_all(format!("{head}\r\nsec-websocket-accept: {}\r\n\r\n", accept(key)).as_bytes())?;
    loop {
        let mut head = [0; 6];
        reader.read_exact(&mut head)?;
        let [kind, length, mask @ ..] = head;
        let mut payload = vec![0; usize::from(length & 0x7f)];
        reader.read_exact(&mut payload)?;
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        writer.write_all(&[&[kind, length & 0x7f], &payload[..]].concat())?;
    }
}

fn accept(key: &str) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let hash = sha1(format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11").as_bytes());
    let bit = |index: usize| hash.get(index / 32).map_or(0, |word| (word >> (31 - index % 32)) & 1);
    let digit = |first: usize| (first..first + 6).fold(0, |value, index| value << 1 | bit(index));
    (0..160).step_by(6).map(|first| char::from(DIGITS[digit(first) as usize])).chain(['=']).collect()
}

fn sha1(message: &[u8]) -> [u32; 5] {
    let mut padded = [message, &[0x80]].concat();
    padded.resize((padded.len() + 8).next_multiple_of(64) - 8, 0);
    padded.extend((message.len() as u64 * 8).to_be_bytes());
    let mut hash: [u32; 5] = [0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0];
    for block in padded.chunks(64) {
        let mut words: Vec<u32> =
            block.as_chunks().0.iter().map(|&bytes| u32::from_be_bytes(bytes)).collect();
        for i in 16..80 {
            words.push((words[i - 3] ^ words[i - 8] ^ words[i - 14] ^ words[i - 16]).rotate_left(1));
        }
        let mixed = words.iter().enumerate().fold(hash, |[a, b, c, d, e], (round, &word)| {
            let (mix, constant) = match round / 20 {
                0 => (b & c | !b & d, 0x5A827999),
                1 => (b ^ c ^ d, 0x6ED9EBA1),
                2 => (b & c | b & d | c & d, 0x8F1BBCDC),
                _ => (b ^ c ^ d, 0xCA62C1D6),
            };
            let sum = [mix, e, constant, word].into_iter().fold(a.rotate_left(5), u32::wrapping_add);
            [sum, a, b.rotate_left(30), c, d]
        });
        hash.iter_mut().zip(mixed).for_each(|(word, add)| *word = word.wrapping_add(add));
    }
    hash
}

#[test]
fn the_sample_key_of_rfc_6455_is_accepted() {
    assert_eq!(accept("dGhlIHNhbXBsZSBub25jZQ=="), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
}

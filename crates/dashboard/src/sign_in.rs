//! One-time tokens, and the key that they are exchanged for.
//!
//! The key is no cookie, since a browser sends those to every port of a host, and so to other users' servers.
//! The script keeps it in `localStorage`, which does tell ports apart. It is worth nothing once this process ends.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use subtle::ConstantTimeEq;

/// So that an address which was never opened is of no use to whoever reads the terminal later.
pub const TOKEN_LIFE: Duration = Duration::from_secs(15 * 60);
const UNUSED_TOKENS: usize = 16;

pub(crate) struct SignIn {
    key: String,
    /// Each with when it was made, oldest first.
    tokens: Mutex<VecDeque<(String, Instant)>>,
}

impl SignIn {
    pub fn new() -> io::Result<Self> {
        Ok(Self { key: secret()?, tokens: Mutex::default() })
    }

    pub fn issue(&self, now: Instant) -> io::Result<String> {
        let token = secret()?;
        let mut tokens = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        if tokens.len() == UNUSED_TOKENS {
            tokens.pop_front();
        }
        tokens.push_back((token.clone(), now));
        Ok(token)
    }

    /// Uses the token up, and gives the key.
    pub fn redeem(&self, token: &str, now: Instant) -> Option<&str> {
        let mut tokens = self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        let index = tokens.iter().position(|(known, _)| are_equal(known, token))?;
        let (_, made_at) = tokens.remove(index)?;
        (now.duration_since(made_at) < TOKEN_LIFE).then_some(&self.key)
    }

    pub fn admits(&self, key: &str) -> bool {
        are_equal(&self.key, key)
    }
}

fn are_equal(secret: &str, given: &str) -> bool {
    secret.as_bytes().ct_eq(given.as_bytes()).into()
}

fn secret() -> io::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_works_once_and_not_for_long() {
        let (sign_in, now) = (SignIn::new().unwrap(), Instant::now());
        let [used, late] = [(); 2].map(|()| sign_in.issue(now).unwrap());
        assert!(!sign_in.admits(&used) && !sign_in.admits(""));
        assert!(sign_in.admits(sign_in.redeem(&used, now).unwrap()));
        assert_eq!([sign_in.redeem(&used, now), sign_in.redeem(&late, now + TOKEN_LIFE)], [None, None]);
    }

    #[test]
    fn only_the_latest_tokens_are_kept() {
        let (sign_in, now) = (SignIn::new().unwrap(), Instant::now());
        let tokens: Vec<_> = (0..=UNUSED_TOKENS).map(|_| sign_in.issue(now).unwrap()).collect();
        assert!(sign_in.redeem(&tokens[0], now).is_none() && sign_in.redeem(&tokens[1], now).is_some());
    }
}

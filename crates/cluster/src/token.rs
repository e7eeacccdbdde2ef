//! A token as a person holds it, and as the API shows it.

use std::fmt;
use std::str::FromStr;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderValue};
use model::api::ApiError;
use model::{Digest, Millis, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use store::Blobs;

const PREFIX: &str = "rw1";
const ID_BYTES: usize = 6;
const SECRET_BYTES: usize = 20;

/// `rw1-ID-SECRET-PIN`, where the pin is the SHA-256 of the CA's certificate.
#[derive(Clone)]
pub struct Token {
    id: String,
    secret: String,
    pin: Digest,
}

/// It does not repeat the text, which may be most of a token.
#[derive(Debug, thiserror::Error)]
#[error("this is not a whole token; `rollwright cluster token create` prints one, which starts with rw1-")]
pub struct InvalidToken;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TokenRole {
    Agent,
    Manager,
    Read,
    Deploy,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenRequest {
    pub role: TokenRole,
    /// Without it, a token for joining lasts an hour, and a client's until it is removed.
    pub ttl: Option<Millis>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TokenSummary {
    pub id: String,
    pub role: TokenRole,
    pub name: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

/// The only time that the token itself is shown.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewToken {
    pub token: String,
    #[serde(flatten)]
    pub summary: TokenSummary,
}

impl Token {
    pub(crate) fn generate(pin: Digest) -> Result<Self, ApiError> {
        Ok(Self { id: random_hex(ID_BYTES)?, secret: random_hex(SECRET_BYTES)?, pin })
    }

    /// `None` if the request has no `Authorization` at all.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Result<Self, InvalidToken>> {
        let text = headers.get(AUTHORIZATION)?.to_str().unwrap_or_default();
        let bearer = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        Some(bearer.ok_or(InvalidToken).and_then(|(_, token)| token.parse()))
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn pin(&self) -> &Digest {
        &self.pin
    }

    /// The secret is random and long, so a fast hash with no salt keeps it.
    pub(crate) fn hash(&self) -> Digest {
        Blobs::digest(self.secret.as_bytes())
    }

    pub fn expose(&self) -> String {
        format!("{PREFIX}-{}-{}-{}", self.id, self.secret, self.pin)
    }

    pub(crate) fn authorization(&self) -> HeaderValue {
        let value = HeaderValue::try_from(format!("Bearer {}", self.expose()));
        let mut value = value.expect("a token has only letters, digits and dashes");
        value.set_sensitive(true);
        value
    }
}

fn random_hex(length: usize) -> Result<String, ApiError> {
    let mut bytes = vec![0; length];
    tls::provider()
        .secure_random
        .fill(&mut bytes)
        .map_err(|_| ApiError::internal("cannot get random bytes"))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

impl FromStr for Token {
    type Err = InvalidToken;

    fn from_str(text: &str) -> Result<Self, InvalidToken> {
        let is_hex =
            |part: &str, bytes| part.len() == 2 * bytes && part.bytes().all(|b| b.is_ascii_hexdigit());
        match text.trim().splitn(4, '-').collect::<Vec<_>>()[..] {
            [PREFIX, id, secret, pin] if is_hex(id, ID_BYTES) && is_hex(secret, SECRET_BYTES) => {
                let pin = pin.parse().map_err(|_| InvalidToken)?;
                Ok(Self { id: id.to_owned(), secret: secret.to_owned(), pin })
            }
            _ => Err(InvalidToken),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("id", &self.id).finish_non_exhaustive()
    }
}

impl TokenRole {
    pub const ALL: [Self; 4] = [Self::Agent, Self::Manager, Self::Read, Self::Deploy];

    /// What a machine that joins with it becomes.
    pub fn joins_as(self) -> Option<model::cluster::Role> {
        match self {
            Self::Agent => Some(model::cluster::Role::Agent),
            Self::Manager => Some(model::cluster::Role::Manager),
            Self::Read | Self::Deploy => None,
        }
    }
}

impl fmt::Display for TokenRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Agent => "agent",
            Self::Manager => "manager",
            Self::Read => "read",
            Self::Deploy => "deploy",
        })
    }
}

impl FromStr for TokenRole {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let role = Self::ALL.into_iter().find(|role| role.to_string() == text);
        role.ok_or_else(|| "use agent, manager, read or deploy".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_token_is_read_and_nothing_prints_its_secret() {
        let token = Token::generate(Blobs::digest(b"ca")).unwrap();
        let text = token.expose();
        assert_eq!(format!("{text}\n").parse::<Token>().unwrap().expose(), text);
        assert!((0..text.len()).all(|end| text[..end].parse::<Token>().is_err()));
        assert!(!format!("{token:?}").contains(&token.secret));
    }
}

//! Trust between machines, and the link from a manager to a node.
//!
//! `found` or `join` gives a machine its identity. From then on its daemon holds a `Member`.

mod authority;
mod certificate;
mod dial;
mod forward;
mod http;
mod join;
mod link;
mod member;
mod office;
mod renewal;
mod rights;
mod server;
mod stored;
mod token;
mod tokens;
mod trust;
mod wire;

pub use authority::{check_lifetime, found};
pub use dial::{DialError, Pinned, Secured, address};
pub use join::{JoinRequest, Joined, Listing, join};
pub use member::{LinkState, Member};
pub use office::{Lead, Term};
pub use rights::roles_allowing;
pub use token::{InvalidToken, NewToken, Token, TokenRequest, TokenRole, TokenSummary};

/// Short, since a manager that is back should be found at once, and one that is away costs little to try.
/// Spread, so that a thousand nodes do not all come at once.
const REDIAL: model::Backoff = model::Backoff::millis(20, 600).spread();
pub use tokens::token_operations;

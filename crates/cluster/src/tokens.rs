//! The leader's list of tokens, and the routes under `/v1/cluster/tokens`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::State;
use axum::{Json, Router};
use manager::api::{Operation, Routes, Segments, op};
use manager::{Body, Failure, Manager};
use model::api::{ApiError, ErrorKind};
use model::{Digest, Millis, Timestamp};
use serde::{Deserialize, Serialize};
use store::Op;
use subtle::ConstantTimeEq;
use tokio::sync::watch;

use crate::{NewToken, Token, TokenRequest, TokenRole, TokenSummary, stored};

const KEYS: &str = "cluster/tokens/";
const MOST: usize = 1_000;
const NAME_BYTES: usize = 100;
const JOINING_TTL: Millis = Millis::seconds(3600);
const LONGEST_TTL: Millis = Millis::seconds(100 * 365 * 86_400);

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    summary: TokenSummary,
    hash: Digest,
}

pub(crate) struct Tokens {
    manager: Manager,
    pin: Digest,
    /// Kept here so that a wrong token costs the store nothing. Dropping a sender ends that token's streams.
    known: Mutex<BTreeMap<String, (Record, watch::Sender<()>)>>,
}

/// A token that was good when it was looked at.
pub(crate) struct Pass {
    pub role: TokenRole,
    expires_at: Option<Timestamp>,
    revoked: watch::Receiver<()>,
}

impl Pass {
    pub async fn lapsed(mut self) {
        let left = self.expires_at.map(|at| at.since(Timestamp::now()));
        tokio::select! {
            _ = self.revoked.changed() => {}
            () = tokio::time::sleep(left.unwrap_or_default().into()), if left.is_some() => {}
        }
    }
}

impl Tokens {
    pub async fn load(manager: Manager, pin: Digest) -> Result<Arc<Self>, ApiError> {
        let records = stored::read::<Record>(&manager, KEYS.to_owned()).await?.into_iter();
        let known = records.map(|record| (record.summary.id.clone(), (record, watch::Sender::new(()))));
        Ok(Arc::new(Self { manager, pin, known: Mutex::new(known.collect()) }))
    }

    /// The error is `Refused` if the token is at fault.
    pub async fn check(&self, token: &Token) -> Result<Pass, ApiError> {
        let pass = self.look_up(token)?;
        // A leader that has been deposed unawares has not heard of the latest revocations.
        let stored = stored::read::<Record>(&self.manager, key(token.id())).await?;
        if stored.is_empty() { Err(unknown()) } else { Ok(pass) }
    }

    fn look_up(&self, token: &Token) -> Result<Pass, ApiError> {
        let (hash, known) = (token.hash(), self.known());
        let is_it = |record: &Record| record.hash.as_str().as_bytes().ct_eq(hash.as_str().as_bytes()).into();
        let (record, revoked) =
            known.get(token.id()).filter(|(record, _)| is_it(record)).ok_or_else(unknown)?;
        match record.summary.expires_at {
            Some(at) if at <= Timestamp::now() => Err(refused(format!("the token expired at {at}"))),
            expires_at => Ok(Pass { role: record.summary.role, expires_at, revoked: revoked.subscribe() }),
        }
    }

    async fn create(&self, TokenRequest { role, ttl, name }: TokenRequest) -> Result<NewToken, ApiError> {
        if name.as_ref().is_some_and(|name| name.len() > NAME_BYTES || name.contains(char::is_control)) {
            return Err(ApiError::refused(format!("a token's name is one line of up to {NAME_BYTES} bytes")));
        }
        if ttl.is_some_and(|ttl| ttl == Millis::ZERO || ttl > LONGEST_TTL) {
            return Err(ApiError::refused("a token must last longer than 0 s, and at most 100 years"));
        }
        let now = Timestamp::now();
        let is_expired = |token: &TokenSummary| token.expires_at.is_some_and(|at| at <= now);
        let (mut expired, live): (Vec<_>, Vec<_>) = self.list().into_iter().partition(is_expired);
        if live.len() >= MOST {
            let error = ApiError::refused(format!("the cluster has {MOST} tokens, which is the limit"));
            return Err(error.hint("remove some with `rollwright cluster token rm`"));
        }
        expired.truncate(store::MAX_OPS - 1);

        let token = Token::generate(self.pin.clone())?;
        let expires_at = ttl.or(role.joins_as().map(|_| JOINING_TTL)).map(|ttl| now + ttl);
        let summary = TokenSummary { id: token.id().to_owned(), role, name, created_at: now, expires_at };
        let record = Record { summary: summary.clone(), hash: token.hash() };
        let mut ops: Vec<_> = expired.iter().map(|old| Op::Delete { key: key(&old.id) }).collect();
        ops.push(stored::put(key(token.id()), &record)?);
        stored::write(&self.manager, ops).await?;

        let mut known = self.known();
        known.retain(|id, _| expired.iter().all(|old| old.id != *id));
        known.insert(summary.id.clone(), (record, watch::Sender::new(())));
        Ok(NewToken { token: token.expose(), summary })
    }

    /// Oldest first.
    fn list(&self) -> Vec<TokenSummary> {
        let mut all: Vec<_> = self.known().values().map(|(record, _)| record.summary.clone()).collect();
        all.sort_by_key(|token| token.created_at);
        all
    }

    async fn remove(&self, id: &str) -> Result<TokenSummary, ApiError> {
        // The text is not repeated, in case it is a whole token.
        let missing = || {
            ApiError::new(ErrorKind::NotFound, "no token has this id")
                .hint("`rollwright cluster token ls` lists them")
        };
        let summary = self.known().get(id).map(|(record, _)| record.summary.clone()).ok_or_else(missing)?;
        stored::write(&self.manager, vec![Op::Delete { key: key(id) }]).await?;
        self.known().remove(id);
        Ok(summary)
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<String, (Record, watch::Sender<()>)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(id: &str) -> String {
    format!("{KEYS}{id}")
}

fn unknown() -> ApiError {
    refused("the token is not valid: it is wrong, has expired or was revoked")
}

fn refused(message: impl ToString) -> ApiError {
    ApiError::refused(message).hint("make another on a manager, with `rollwright cluster token create`")
}

pub(crate) fn router(tokens: Arc<Tokens>) -> Router {
    routes().into_router().with_state(tokens)
}

pub fn token_operations() -> Vec<Operation> {
    routes().into_operations()
}

fn routes() -> Routes<Arc<Tokens>> {
    type Shared = State<Arc<Tokens>>;
    let list = async |State(tokens): Shared| Json(tokens.list());
    let create = async |State(tokens): Shared, Body(request): Body<TokenRequest>| {
        to_the_end(async move { tokens.create(request).await }).await
    };
    let remove = async |State(tokens): Shared, Segments(id): Segments<String>| {
        to_the_end(async move { tokens.remove(&id).await }).await
    };
    Routes::new("Cluster")
        .get("/v1/cluster/tokens", list, op("listTokens", "List the tokens, oldest first"))
        .post("/v1/cluster/tokens", create, op("createToken", "Make a token for a client or a new node"))
        .delete("/v1/cluster/tokens/{id}", remove, op("removeToken", "Revoke a token"))
}

/// A client that leaves must not part the list from the store.
async fn to_the_end<T: Send + 'static>(
    change: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Result<Json<T>, Failure> {
    Ok(Json(tokio::spawn(change).await.map_err(ApiError::internal)??))
}

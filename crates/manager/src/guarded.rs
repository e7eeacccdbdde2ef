//! Keeps track of whether the store can be used at all.

use std::time::Duration;

use model::api::{ApiError, ErrorKind};
use store::{Entry, Store, StoreError, Txn, Version};
use tokio::time::Instant;

/// Each try of a store that is away holds the control loop up, so it gets this long for other work.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Guarded {
    store: Box<dyn Store>,
    /// Why the store is away, and when it is next tried.
    away: Option<(StoreError, Instant)>,
    fenced: Option<StoreError>,
}

impl Guarded {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self { store, away: None, fenced: None }
    }

    /// Another manager leads now.
    pub fn is_fenced(&self) -> bool {
        self.fenced.is_some()
    }

    pub fn problem(&self) -> Option<String> {
        self.away.as_ref().map(|(error, _)| error.to_string())
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.away.as_ref().map(|(_, at)| *at)
    }

    /// Finds out whether a store that was away is back.
    pub fn probe(&mut self) {
        if self.away.is_some() {
            let _ = self.range(crate::roster::SETTINGS);
        }
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Store) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let resting = self.away.as_ref().filter(|(_, at)| Instant::now() < *at);
        if let Some(error) = self.fenced.as_ref().or(resting.map(|(error, _)| error)) {
            return Err(error.clone());
        }
        let result = call(&mut *self.store);
        let was_away = self.away.take().is_some();
        match &result {
            Err(error @ StoreError::Fenced) => self.fenced = Some(error.clone()),
            Err(error @ StoreError::Unavailable { .. }) => {
                if !was_away {
                    tracing::warn!("{error}");
                }
                self.away = Some((error.clone(), Instant::now() + TRY_AGAIN_AFTER));
            }
            _ if was_away => tracing::info!("the store is back"),
            _ => {}
        }
        result
    }
}

impl Store for Guarded {
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.call(|store| store.range(prefix))
    }

    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        self.call(|store| store.commit(txn))
    }
}

/// A client may send its request again if the store is only away, or another manager leads.
pub fn store_error(error: StoreError) -> ApiError {
    match error {
        StoreError::Fenced | StoreError::Unavailable { .. } => ApiError::new(ErrorKind::Unavailable, error),
        _ => ApiError::internal(error),
    }
}

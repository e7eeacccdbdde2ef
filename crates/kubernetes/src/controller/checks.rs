//! Runs a set's Prometheus checks off the loop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::trial::CheckResult;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::AbortHandle;

use crate::decide::CheckOrder;

const AT_ONCE: usize = 16;

pub struct Answer {
    pub set: String,
    id: String,
    query: String,
    result: CheckResult,
}

pub struct Querier {
    answers: mpsc::Sender<Answer>,
    turns: Arc<Semaphore>,
}

impl Querier {
    pub fn new() -> (Self, mpsc::Receiver<Answer>) {
        let (answers, answered) = mpsc::channel(AT_ONCE);
        (Self { answers, turns: Arc::new(Semaphore::new(AT_ONCE)) }, answered)
    }

    fn ask(&self, set: &str, CheckOrder { id, query }: CheckOrder, is_vetted: bool) -> Asked {
        let (set, answers, turns) = (set.to_owned(), self.answers.clone(), self.turns.clone());
        let task = tokio::spawn(async move {
            let _turn = turns.acquire().await;
            let mut result = prometheus::check(&query).await;
            // A misspelt metric passes for ever behind `or vector(0)`.
            if !is_vetted
                && matches!(result, CheckResult::Passed(_))
                && let Err(invalid) = prometheus::validate(&query).await
            {
                result = CheckResult::NoAnswer(invalid.message);
            }
            answers.send(Answer { set, id, query: query.query, result }).await.ok()
        });
        Asked(task.abort_handle())
    }
}

/// A query, which ends when this is dropped.
struct Asked(AbortHandle);

impl Drop for Asked {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Those of one set.
#[derive(Default)]
pub struct Checks {
    asked: BTreeMap<String, Asked>,
    pub results: BTreeMap<String, CheckResult>,
    /// Queries whose metrics the server is known to have.
    vetted: BTreeSet<String>,
}

impl Checks {
    pub fn order(&mut self, set: &str, orders: Vec<CheckOrder>, querier: &Querier) {
        self.asked.retain(|id, _| orders.iter().any(|order| order.id == *id));
        self.results.retain(|id, _| self.asked.contains_key(id));
        for order in orders {
            let is_vetted = self.vetted.contains(&order.query.query);
            self.asked.entry(order.id.clone()).or_insert_with(|| querier.ask(set, order, is_vetted));
        }
    }

    pub fn take_in(&mut self, answer: Answer) {
        if self.asked.contains_key(&answer.id) {
            if matches!(answer.result, CheckResult::Passed(_)) {
                self.vetted.insert(answer.query);
            }
            self.results.insert(answer.id, answer.result);
        }
    }
}

//! Routes that describe themselves. One declaration gives both the router and the OpenAPI document, and the
//! types in the document are those of the handler's signature, so the two cannot disagree.

mod document;
mod draft;
mod extract;
mod reply;
mod tidy;

use axum::Router;
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, on};
use model::api::ApiError;

pub use document::{Rights, document};
pub use draft::{Draft, Input, Reply, Signature};
pub use extract::{Body, Params, Segments};
pub use reply::{Answer, Exists, Failure, Lines, Raw};

/// What the handler's types cannot say about a route.
#[derive(Clone, Copy)]
pub struct About {
    id: &'static str,
    summary: &'static str,
    details: &'static str,
    is_for_command_line: bool,
}

/// `id` names the method of a generated client, so it never changes.
pub fn op(id: &'static str, summary: &'static str) -> About {
    About { id, summary, details: "", is_for_command_line: false }
}

impl About {
    /// In Markdown.
    #[must_use]
    pub fn details(self, details: &'static str) -> Self {
        Self { details, ..self }
    }

    /// Its request or its answer has a form that only our own command line knows.
    #[must_use]
    pub fn for_command_line(self) -> Self {
        Self { is_for_command_line: true, ..self }
    }
}

pub struct Operation {
    method: Method,
    path: &'static str,
    tag: &'static str,
    about: About,
    describe: fn(&mut Draft),
}

/// A router to which no route can be added without its description.
#[must_use]
pub struct Routes<S> {
    router: Router<S>,
    /// The heading of the routes that are added next.
    tag: &'static str,
    operations: Vec<Operation>,
}

macro_rules! methods {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<H, T, A>(self, path: &'static str, handler: H, about: About) -> Self
        where
            H: Handler<T, S> + Signature<A>,
            T: 'static,
        {
            let (method, tag) = (Method::$method, self.tag);
            let operation = Operation { method, path, tag, about, describe: H::describe };
            self.add(operation, on(MethodFilter::$method, handler))
        }
    )*};
}

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    pub fn new(tag: &'static str) -> Self {
        Self { router: Router::new(), tag, operations: Vec::new() }
    }

    methods!(get GET, head HEAD, post POST, put PUT, patch PATCH, delete DELETE);

    fn add(mut self, operation: Operation, route: axum::routing::MethodRouter<S>) -> Self {
        self.router = self.router.route(operation.path, route);
        self.operations.push(operation);
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.router = self.router.merge(other.router);
        self.operations.extend(other.operations);
        self
    }

    /// All methods of one path must be in one `Routes`.
    pub fn into_router(self) -> Router<S> {
        self.router.method_not_allowed_fallback(async |method: Method| {
            let error = ApiError::refused(format!("this route does not take {method}"));
            (StatusCode::METHOD_NOT_ALLOWED, Failure(error))
        })
    }

    pub fn into_operations(self) -> Vec<Operation> {
        self.operations
    }
}

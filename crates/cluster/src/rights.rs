//! What a client's token allows. A route that is not listed needs a manager's own socket.

use axum::http::Method;

use crate::TokenRole;

/// With `GET`. They change nothing and show no secret. `*` is one segment.
const READ: &[&str] = &[
    "/v1/openapi.json",
    "/v1/daemon",
    "/v1/cluster",
    "/v1/metrics",
    "/v1/nodes",
    "/v1/nodes/*",
    "/v1/secrets",
    "/v1/configs",
    "/v1/stacks",
    "/v1/stacks/*",
    "/v1/stacks/*/history",
    "/v1/stacks/*/diff",
    "/v1/stacks/*/events",
    "/v1/stacks/*/logs",
    "/v1/stacks/*/one-offs",
    "/v1/stacks/*/rollouts/*/progress",
    "/v1/stacks/*/slots/*/*",
];

/// With any method, beside all that may be read. `**` is the rest of the path.
const DEPLOY: &[&str] = &["/v1/stacks/**", "/v1/blobs/*", "/v1/images/*", "/v1/secrets/*", "/v1/configs/*"];

pub(crate) fn allows(role: TokenRole, method: &Method, path: &str) -> bool {
    let is_in = |routes: &[&str]| routes.iter().any(|route| matches(route, path));
    let reads = method == Method::GET && is_in(READ);
    match role {
        TokenRole::Read => reads,
        TokenRole::Deploy => reads || is_in(DEPLOY),
        TokenRole::Agent | TokenRole::Manager => false,
    }
}

/// For the API's description, where `path` has `{name}` for a segment.
pub fn roles_allowing(method: &Method, path: &str) -> Vec<String> {
    let roles = TokenRole::ALL.into_iter().filter(|&role| allows(role, method, path));
    roles.map(|role| role.to_string()).collect()
}

/// Like the router, it neither decodes nor tidies the path.
fn matches(route: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for wanted in route.split('/') {
        match segments.next() {
            Some(_) if wanted == "**" => return true,
            Some(segment) if wanted == "*" || wanted == segment => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_role_gets_its_routes_and_no_other() {
        for (request, read, deploy) in [
            ("GET /v1/stacks", true, true),
            ("GET /v1/stacks/shop/logs", true, true),
            ("GET /v1/stacks/shop/slots/web/1", true, true),
            ("GET /v1/stacks/shop/diff", true, true),
            ("GET /v1/nodes", true, true),
            ("GET /v1/stacks/shop/new-route", false, true),
            ("POST /v1/stacks/shop/plan", false, true),
            ("DELETE /v1/stacks/shop", false, true),
            ("POST /v1/stacks/shop/instances/b/shop.web.1.1/exec", false, true),
            ("POST /v1/stacks/shop/instances/b/shop.web.1.1/archive/get", false, true),
            ("PUT /v1/images/00", false, true),
            ("GET /v1/supply/shop/web/1/blobs/00", false, false),
            ("HEAD /v1/blobs/00", false, true),
            ("POST /v1/secrets/key", false, true),
            ("GET /v1/cluster/tokens", false, false),
            ("POST /v1/cluster/tokens", false, false),
            ("GET /v1/cluster/backup", false, false),
            ("GET /v1/webhooks", false, false),
            ("POST /v1/webhooks/chat", false, false),
            ("POST /v1/webhooks/chat/test", false, false),
            ("DELETE /v1/nodes/a", false, false),
            ("POST /v1/nodes/a/drain", false, false),
            ("POST /v1/daemon/stop", false, false),
            ("POST /v1/daemon/upgrade", false, false),
            ("POST /v1/daemon/move", false, false),
            ("GET /v1/stacksx/shop", false, false),
        ] {
            let (method, path) = request.split_once(' ').unwrap();
            let allowed = TokenRole::ALL.map(|role| allows(role, &method.parse().unwrap(), path));
            assert_eq!(allowed, [false, false, read, deploy], "{request}");
        }
    }
}

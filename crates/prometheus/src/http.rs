//! One request to Prometheus's HTTP API.

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST};
use hyper::{Request, Response, StatusCode, Uri};
use model::canary::Query;
use model::canary_rules::url_fault;
use tls::http::NoAnswer;

use crate::Error;

pub const ANSWER_BYTES: usize = 4 << 20;

pub enum Method {
    Get,
    Post,
}

/// `endpoint` follows `/api/v1/`. It takes as long as the server does: the caller sets the limit.
pub async fn ask(
    query: &Query,
    method: Method,
    endpoint: &str,
    fields: &[(&str, &str)],
) -> Result<(StatusCode, Bytes), Error> {
    let invalid = Error::Unsendable(url_fault(&query.url).unwrap_or("its URL is not valid"));
    let base = query.url.parse::<Uri>().ok().filter(|_| url_fault(&query.url).is_none());
    let Some((base, authority)) = base.as_ref().and_then(|base| Some((base, base.authority()?))) else {
        return Err(invalid);
    };
    let path = format!("{}/api/v1/{endpoint}", base.path().trim_end_matches('/'));
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let (head, body) = match method {
        Method::Get => (Request::get(format!("{path}?{form}")), String::new()),
        Method::Post => (Request::post(path).header(CONTENT_TYPE, "application/x-www-form-urlencoded"), form),
    };
    let head = head.header(HOST, authority.as_str()).header(ACCEPT, "application/json");
    let head = query.headers.iter().fold(head, |head, (name, value)| head.header(name, value));
    let request = head.body(Full::from(body)).map_err(|_| Error::Unsendable("a header is not valid"))?;

    tls::http::send(base, request, read).await.map_err(|error| Error::Unreachable(error.0))?
}

async fn read(answer: Response<Incoming>) -> Result<(StatusCode, Bytes), Error> {
    let (head, body) = answer.into_parts();
    if head.status.is_redirection() {
        return Err(Error::Redirected);
    }
    match Limited::new(body, ANSWER_BYTES).collect().await {
        Ok(body) => Ok((head.status, body.to_bytes())),
        Err(error) if error.is::<LengthLimitError>() => Err(Error::TooLarge),
        Err(error) => Err(Error::Unreachable(NoAnswer::of(&*error).0)),
    }
}

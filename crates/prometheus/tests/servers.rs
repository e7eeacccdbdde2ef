//! Servers that misbehave as Prometheus cannot be made to. The tests of the binary ask a real one.

use model::Millis;
use model::canary::Query;
use model::trial::CheckResult;
use rollwright_prometheus::{check, validate};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

const ONE: &str = r#"{"status":"success","data":{"resultType":"scalar","result":[1,"1"]}}"#;

async fn server() -> (TcpListener, Query) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let query = Query {
        url: format!("http://{}/base", listener.local_addr().expect("an address")),
        headers: [("authorization".into(), "Bearer s3cret".into())].into(),
        query: "up{a=\"b&timeout=1 #+%\"}\r\n".into(),
        min: Some(1.0),
        max: None,
        new_metrics: Default::default(),
        timeout: Millis::seconds(60),
    };
    (listener, query)
}

fn answer(status: &str, body: &str) -> String {
    format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Answers one request and hangs up. Returns the request's head and body.
async fn serve(listener: &TcpListener, answer: &str) -> (String, Vec<u8>) {
    let (mut stream, mut head) =
        (BufReader::new(listener.accept().await.expect("a client").0), String::new());
    while stream.read_line(&mut head).await.expect("a line") > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).await.expect("a body");
    // The client hangs up on an answer that is too large.
    let _ = stream.write_all(answer.as_bytes()).await;
    (head, body)
}

#[tokio::test]
async fn the_query_arrives_as_it_was_written_with_its_headers() {
    let (listener, query) = server().await;
    let one = answer("200 OK", ONE);
    let (result, (head, body)) = tokio::join!(check(&query), serve(&listener, &one));
    assert_eq!(result, CheckResult::Passed("1 is within the bound of 1".into()));
    assert!(
        head.starts_with("POST /base/api/v1/query ") && head.contains("authorization: Bearer s3cret\r\n")
    );
    let fields: Vec<_> = form_urlencoded::parse(&body).into_owned().collect();
    assert_eq!(fields, [("query".into(), query.query), ("timeout".into(), "60000ms".into())]);
}

#[tokio::test]
async fn an_odd_answer_is_no_answer_and_shows_no_header() {
    let (listener, query) = server().await;
    let echo = format!(r#"{{"status":"error","error":"s3cret \u001b[2J{}"}}"#, "é".repeat(1_000));
    for (answer, why) in [
        (answer(&format!("307 Moved\r\nlocation: {}/other", query.url), ONE), "redirect"),
        (answer("401 Unauthorized", "<p>Bearer s3cret</p>"), "401 Unauthorized"),
        (answer("500 Oops", ONE), "500"),
        (answer("200 OK", "welcome"), "not as Prometheus does"),
        (answer("400 Bad Request", &echo), "rejects the query: ***  [2J"),
        (answer("200 OK", &(" ".repeat(4 << 20) + ONE)), "larger than 4 MiB"),
        (answer("200 OK", ONE).replace("}}", ""), "cannot reach"),
        (String::new(), "cannot reach"),
    ] {
        let (result, _) = tokio::join!(check(&query), serve(&listener, &answer));
        let CheckResult::NoAnswer(text) = result else { panic!("{why}: {result:?}") };
        assert!(text.contains(why) && !text.contains("s3cret") && text.len() < 400, "{text}");
        let (result, _) = tokio::join!(validate(&query), serve(&listener, &answer));
        assert_eq!(result.map_err(|invalid| invalid.message), Err(text));
    }
}

#[tokio::test]
async fn a_server_that_says_nothing_is_given_up_on() {
    let (_listener, query) = server().await;
    let result = check(&Query { timeout: Millis(50), ..query }).await;
    assert_eq!(result, CheckResult::NoAnswer("Prometheus did not answer within 50 ms".into()));
}

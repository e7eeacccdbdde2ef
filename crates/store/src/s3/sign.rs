//! AWS Signature Version 4, for requests to S3.

use hmac::{Hmac, Mac};
use model::Digest;
use sha2::Sha256;

use crate::{Blobs, S3Settings};

const SIGNED_HEADERS: &str = "host;x-amz-content-sha256;x-amz-date";

/// `path` and `query` are already encoded, and the query is sorted.
pub struct Unsigned<'a> {
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub content: &'a Digest,
}

impl Unsigned<'_> {
    pub fn headers(&self, settings: &S3Settings, now: jiff::Timestamp) -> [(&'static str, String); 4] {
        let Self { method, host, path, query, content } = self;
        let content = content.as_str();
        let (day, time) = (now.strftime("%Y%m%d").to_string(), now.strftime("%Y%m%dT%H%M%SZ").to_string());
        let request = format!(
            "{method}\n{path}\n{query}\nhost:{host}\nx-amz-content-sha256:{content}\nx-amz-date:{time}\n\n\
             {SIGNED_HEADERS}\n{content}"
        );
        let scope = format!("{day}/{}/s3/aws4_request", settings.region);
        let text =
            format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", Blobs::digest(request.as_bytes()).as_str());
        let secret = format!("AWS4{}", settings.secret_key.0).into_bytes();
        let signature = [&day, &settings.region, "s3", "aws4_request", &text].into_iter().fold(secret, mac);
        let signature: String = signature.iter().map(|byte| format!("{byte:02x}")).collect();
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope},SignedHeaders={SIGNED_HEADERS},Signature={signature}",
            settings.access_key
        );
        [
            ("host", (*host).to_owned()),
            ("x-amz-content-sha256", content.to_owned()),
            ("x-amz-date", time),
            ("authorization", authorization),
        ]
    }
}

fn mac(key: Vec<u8>, text: &str) -> Vec<u8> {
    // HMAC takes a key of any length.
    let mac = Hmac::<Sha256>::new_from_slice(&key);
    mac.map(|mac| mac.chain_update(text).finalize().into_bytes().to_vec()).unwrap_or_default()
}

/// For a value in a query.
pub fn encode(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

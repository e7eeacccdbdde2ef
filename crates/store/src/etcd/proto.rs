//! The parts of etcd's v3 API that we use. Each `oneof` is written as optional fields, which is the
//! same on the wire.

use prost::Message;

/// A request, with its route and its answer.
pub trait Call: Message {
    const PATH: &str;
    type Answer: Message + Default;
}

macro_rules! calls {
    ($($request:ty => $path:literal => $answer:ty;)*) => {$(
        impl Call for $request {
            const PATH: &str = concat!("/etcdserverpb.", $path);
            type Answer = $answer;
        }
    )*};
}

calls! {
    Range => "KV/Range" => Ranged;
    Txn => "KV/Txn" => TxnAnswer;
    Compact => "KV/Compact" => ();
    Grant => "Lease/LeaseGrant" => Lease;
    KeepAlive => "Lease/LeaseKeepAlive" => Lease;
    Revoke => "Lease/LeaseRevoke" => ();
    Watch => "Watch/Watch" => Watched;
    Authenticate => "Auth/Authenticate" => Authenticated;
}

#[derive(Clone, Copy, Message)]
pub struct Header {
    #[prost(int64, tag = 3)]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct KeyValue {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub mod_revision: i64,
    #[prost(bytes, tag = 5)]
    pub value: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct Range {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub limit: i64,
    #[prost(int64, tag = 4)]
    pub revision: i64,
    #[prost(bool, tag = 8)]
    pub keys_only: bool,
}

#[derive(Clone, Message)]
pub struct Ranged {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(message, repeated, tag = 2)]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = 3)]
    pub more: bool,
}

#[derive(Clone, Message)]
pub struct Put {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub struct Delete {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub range_end: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct Op {
    #[prost(message, optional, tag = 1)]
    range: Option<Range>,
    #[prost(message, optional, tag = 2)]
    put: Option<Put>,
    #[prost(message, optional, tag = 3)]
    delete: Option<Delete>,
}

#[derive(Clone, Message)]
pub struct OpAnswer {
    #[prost(message, optional, tag = 1)]
    range: Option<Ranged>,
}

/// Always for equality, which is the default.
#[derive(Clone, Message)]
pub struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(bytes, tag = 3)]
    key: Vec<u8>,
    #[prost(int64, optional, tag = 6)]
    mod_revision: Option<i64>,
    #[prost(bytes, optional, tag = 7)]
    value: Option<Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = 1)]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = 2)]
    pub success: Vec<Op>,
    #[prost(message, repeated, tag = 3)]
    pub failure: Vec<Op>,
}

#[derive(Clone, Message)]
pub struct TxnAnswer {
    #[prost(message, required, tag = 1)]
    pub header: Header,
    #[prost(bool, tag = 2)]
    pub succeeded: bool,
    #[prost(message, repeated, tag = 3)]
    responses: Vec<OpAnswer>,
}

#[derive(Clone, Message)]
pub struct Compact {
    #[prost(int64, tag = 1)]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub struct Grant {
    #[prost(int64, tag = 1)]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct KeepAlive {
    #[prost(int64, tag = 1)]
    pub id: i64,
}

#[derive(Clone, Message)]
pub struct Revoke {
    #[prost(int64, tag = 1)]
    pub id: i64,
}

#[derive(Clone, Message)]
pub struct Lease {
    #[prost(int64, tag = 2)]
    pub id: i64,
    /// Not above zero once it has run out.
    #[prost(int64, tag = 3)]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub struct Watch {
    #[prost(message, required, tag = 1)]
    pub create: CreateWatch,
}

#[derive(Clone, Message)]
pub struct CreateWatch {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(int64, tag = 3)]
    pub start_revision: i64,
}

#[derive(Clone, Message)]
pub struct Watched {
    #[prost(bool, tag = 4)]
    pub canceled: bool,
    #[prost(message, repeated, tag = 11)]
    pub events: Vec<()>,
}

#[derive(Clone, Message)]
pub struct Authenticate {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub password: String,
}

#[derive(Clone, Message)]
pub struct Authenticated {
    #[prost(string, tag = 2)]
    pub token: String,
}

impl Op {
    pub fn get(key: Vec<u8>) -> Self {
        Self { range: Some(Range { key, ..Range::default() }), ..Self::default() }
    }

    pub fn put(key: Vec<u8>, value: impl Into<Vec<u8>>) -> Self {
        Self::put_leased(key, value, 0)
    }

    pub fn put_leased(key: Vec<u8>, value: impl Into<Vec<u8>>, lease: i64) -> Self {
        Self { put: Some(Put { key, value: value.into(), lease }), ..Self::default() }
    }

    pub fn delete(key: Vec<u8>) -> Self {
        Self { delete: Some(Delete { key, range_end: Vec::new() }), ..Self::default() }
    }

    pub fn delete_prefix(prefix: Vec<u8>) -> Self {
        Self { delete: Some(Delete { range_end: end_of(&prefix), key: prefix }), ..Self::default() }
    }
}

impl Compare {
    /// A key that is absent has the revision 0.
    pub fn revision(key: Vec<u8>, revision: i64) -> Self {
        Self { target: 2, key, mod_revision: Some(revision), value: None }
    }

    /// It fails for a key that is absent.
    pub fn holds(key: Vec<u8>, value: impl Into<Vec<u8>>) -> Self {
        Self { target: 3, key, mod_revision: None, value: Some(value.into()) }
    }
}

impl TxnAnswer {
    /// What the operation at this place has read.
    pub fn got(&self, place: usize) -> Option<&KeyValue> {
        self.responses.get(place)?.range.as_ref()?.kvs.first()
    }
}

/// The first key after all that have the prefix. It is UTF-8, so its last byte is not 0xff.
pub fn end_of(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    if let Some(last) = end.last_mut() {
        *last = last.saturating_add(1);
    }
    end
}

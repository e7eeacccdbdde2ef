//! `cluster move`: from SQLite to etcd and S3.

use std::fs;
use std::path::Path;

use ipc::DataDir;
use model::Millis;
use serde_json::json;
use store::{EtcdSettings, Hidden, S3Settings, SharedSettings};

use crate::args::storage::Shared;
use crate::daemon::storage::moving;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style};
use crate::target::Target;
use crate::verbs::daemon::change_role;

const LEASE: Millis = Millis::seconds(5);

pub async fn run(args: Shared, target: &Target, out: &Output) -> Result<Exit, Error> {
    let settings = settings(args)?.ok_or_else(|| Error::refused("give --etcd and --s3"))?;
    let folder = own_folder(target)?;
    // Uploading the blobs takes as long as it takes.
    let ask = async || target.client.post_patiently("/v1/daemon/move", &settings).await;
    let (changed, _) = change_role(ask, target, out).await?;
    if let Some(why) = fs::read_to_string(moving::failure(folder)).ok().filter(|_| changed.restarts) {
        return Err(
            Error::unknown(format!("the store stays in SQLite: {why}")).hint("run this command again")
        );
    }
    crate::verbs::node::await_link(target, out).await?;
    if out.is_json() {
        out.document(&json!({"store": "etcd", "moved": changed.restarts}));
    } else {
        let tense = if changed.restarts { "now" } else { "already" };
        out.say(Line::styled(Style::Good, format!("the store is {tense} in etcd, and the blobs are in S3")));
        out.say("to add a manager, run `rollwright cluster token create --role manager`");
    }
    Ok(Exit::SUCCESS)
}

pub(super) fn own_folder(target: &Target) -> Result<&DataDir, Error> {
    target.data_dir.as_ref().ok_or_else(|| {
        Error::refused("this command needs the manager's data folder")
            .hint("run it on a manager, without --server")
    })
}

/// `None` if no etcd is named.
pub(super) fn settings(args: Shared) -> Result<Option<SharedSettings>, Error> {
    let Some(url) = args.s3 else { return Ok(None) };
    let identity = args.etcd_cert.zip(args.etcd_key);
    let identity =
        identity.map(|(certificate, key)| Ok::<_, Error>(read(&certificate)? + "\n" + &read(&key)?));
    let password = args.etcd_user.as_ref().map(|_| variable("ROLLWRIGHT_ETCD_PASSWORD"));
    let usual = EtcdSettings::default();
    let settings = SharedSettings {
        etcd: EtcdSettings {
            endpoints: args.etcd,
            prefix: args.etcd_prefix.unwrap_or(usual.prefix),
            ca: args.etcd_ca.as_deref().map(read).transpose()?,
            identity: identity.transpose()?.map(Hidden),
            user: args.etcd_user,
            password: Hidden(password.transpose()?.unwrap_or_default()),
            history: usual.history,
        },
        s3: S3Settings {
            url,
            region: args.s3_region.unwrap_or_else(|| "us-east-1".into()),
            access_key: variable("AWS_ACCESS_KEY_ID")?,
            secret_key: Hidden(variable("AWS_SECRET_ACCESS_KEY")?),
        },
        lease: args.lease.unwrap_or(LEASE),
    };
    settings.check().map_err(Error::refused)?;
    Ok(Some(settings))
}

fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path)
        .map_err(|cause| Error::refused(format!("cannot read {}: {cause}", path.display())))
}

fn variable(name: &str) -> Result<String, Error> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::refused(format!("{name} is not set on the machine that runs this command")))
}

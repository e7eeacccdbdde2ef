//! Other people's StatefulSets, from the folder that `ROLLWRIGHT_STATEFULSET_CORPUS` names.

use std::{env, fs};

use serde_json::{Value, json};

use crate::harness::{CRASH_LOOPING, Policy, Site, Spec, under_both_policies, wait_until};

under_both_policies!(each_manifest_takes_a_good_and_a_bad_update);

/// The file's StatefulSet, in today's API and the test's namespace.
fn read(site: &Site, file: &str) -> Value {
    let is_set = |document: &&str| document.lines().any(|line| line.trim_end() == "kind: StatefulSet");
    let document = file.split("\n---").find(is_set).unwrap().replace("apps/v1beta1\n", "apps/v1\n");
    let annotate = ["annotate", "--local", "--filename=-", "--output=json", "rollwright/enabled=true"];
    let mut set: Value = serde_json::from_str(&site.cluster.kubectl(&annotate, &document)).unwrap();
    set["metadata"]["namespace"] = Value::Null;
    if set["spec"]["selector"].is_null() {
        set["spec"]["selector"] = json!({"matchLabels": set["spec"]["template"]["metadata"]["labels"]});
    }
    set
}

fn each_manifest_takes_a_good_and_a_bad_update(policy: Policy) {
    let folder = env::var_os("ROLLWRIGHT_STATEFULSET_CORPUS").expect("ROLLWRIGHT_STATEFULSET_CORPUS is set");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    assert!(!paths.is_empty());
    for path in paths {
        eprintln!("{}", path.display());
        let site = Site::new();
        let spec = Spec(read(&site, &fs::read_to_string(path).unwrap())).with("monitor", "0s");
        let set = site.create(spec.field("podManagementPolicy", json!(format!("{policy:?}"))));
        let replicas = usize::try_from(set.get()["spec"]["replicas"].as_u64().unwrap()).unwrap();
        set.reaches("Done");
        wait_until("its pods are ready", || set.get()["status"]["readyReplicas"] == replicas);
        let volumes = site.list("persistentvolumeclaims");

        set.update("v2");
        set.ends("Done", "v2");
        assert_eq!(set.past().most_down(), 1);
        let good = set.get()["spec"]["template"].take();

        set.mark();
        set.update(CRASH_LOOPING);
        set.ends("RolledBack", "v2");
        let canary = format!("{}-{}", set.name, replicas - 1);
        assert_eq!(set.past().started(), [format!("{canary}={CRASH_LOOPING}"), format!("{canary}=v2")]);
        assert_eq!(set.get()["spec"]["template"], good);
        assert_eq!(site.list("persistentvolumeclaims"), volumes);
    }
}

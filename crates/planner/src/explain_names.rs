//! What `plan` says of calls by name that do not cross nodes.

use model::ServiceName;
use model::container::Attachment;
use model::spec::{Completion, Launch};

use crate::Heard;

pub(crate) fn local_name(heard: &Heard, name: &ServiceName, launch: &Launch) -> Option<String> {
    let container = launch.container().filter(|_| launch.completion != Completion::Required)?;
    if heard.nodes.0.len() < 2 {
        return None;
    }
    let (called, why) = if container.attachments().iter().any(Attachment::has_fixed_address) {
        (name.as_str(), "it has a fixed address")
    } else if container.anchored().next().is_some() && launch.named_ports().is_empty() {
        (name.as_str(), "it declares no TCP port; list its ports under `expose`")
    } else {
        (container.name.as_deref().filter(|fixed| *fixed != name.as_str())?, "that is a container_name")
    };
    Some(format!("{name}: calls to {called} work only from the same node, as {why}"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::NodeId;
    use model::spec::Driver;

    use super::*;
    use crate::fixture::container;

    #[test]
    fn only_a_cluster_warns_of_a_service_with_no_declared_port() {
        let (db, declared) = ("db".parse::<ServiceName>().unwrap(), container("db", &["net"]));
        let mut bare = declared.clone();
        let Driver::Docker(spec) = &mut bare.driver else { panic!("it is a container") };
        spec.image.exposed.clear();
        let (alone, mut several) = (Heard::default(), Heard::default());
        Arc::make_mut(&mut several.nodes).0.insert(NodeId(2), alone.nodes.0[&NodeId::FIRST].clone());
        assert!(local_name(&several, &db, &bare).unwrap().contains("only from the same node"));
        assert_eq!(local_name(&several, &db, &declared), None);
        assert_eq!(local_name(&alone, &db, &bare), None);
    }
}

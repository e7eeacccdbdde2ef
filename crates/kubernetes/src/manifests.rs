//! The YAML that installs the controller.

/// No registry has it: it is what `docker build -t` makes of the Dockerfile.
pub const LOCAL_IMAGE: &str = concat!("localhost/rollwright:", env!("CARGO_PKG_VERSION"));

const HEALTH_PORT: u16 = 9440;
const WEBHOOK_PORT: u16 = 9443;

#[derive(Clone, Debug)]
pub struct Install {
    /// Where the controller runs.
    pub namespace: String,
    pub image: String,
    /// `None` is all of them.
    pub watch_namespace: Option<String>,
    pub webhook: bool,
    pub prometheus_url: Option<String>,
}

const SET_RULES: &str = r#"rules:
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, patch]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
"#;

// RBAC cannot limit `create` by name.
const LEASE_RULES: &str = "rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rollwright], verbs: [get, update]}
";

const SECRET_RULE: &str = r#"  - {apiGroups: [""], resources: [secrets], resourceNames: [rollwright-webhook], verbs: [get, patch]}
"#;

const CONFIGURATION_RULES: &str = "rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [rollwright]
    verbs: [get, patch]
";

impl Install {
    pub fn to_yaml(&self) -> String {
        let home = Some(self.namespace.as_str());
        let mut documents = Vec::new();
        if self.owns_namespace() {
            documents.push(head("v1", "Namespace", &quote(&self.namespace), None));
        }
        documents.push(head("v1", "ServiceAccount", "rollwright", home));
        documents.extend(self.grant("rollwright", self.watch_namespace.as_deref(), SET_RULES));
        documents.extend(self.grant("rollwright-leader", home, LEASE_RULES));
        if self.webhook {
            documents.extend(self.grant("rollwright-webhook", home, &format!("rules:\n{SECRET_RULE}")));
            documents.extend(self.grant("rollwright-webhook", None, CONFIGURATION_RULES));
            // It has no `data`, so that applying it again keeps the certificate.
            documents.push(head("v1", "Secret", "rollwright-webhook", home) + "type: Opaque\n");
            documents.push(head("v1", "Service", "rollwright", home) + SERVICE);
            documents.push(self.webhook_configuration());
        }
        documents.push(self.deployment());
        documents.join("---\n")
    }

    /// `kubectl delete -f` must not take along a namespace that holds other things.
    fn owns_namespace(&self) -> bool {
        self.namespace != "default"
            && !self.namespace.starts_with("kube-")
            && self.watch_namespace.as_ref() != Some(&self.namespace)
    }

    /// A role and its binding, in one namespace or for the cluster.
    fn grant(&self, name: &str, namespace: Option<&str>, rules: &str) -> [String; 2] {
        const GROUP: &str = "rbac.authorization.k8s.io";
        let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
        let head = |kind: &str| head(&format!("{GROUP}/v1"), kind, name, namespace);
        let binding = format!(
            "roleRef: {{apiGroup: {GROUP}, kind: {kind}, name: {name}}}
subjects:
  - {{kind: ServiceAccount, name: rollwright, namespace: {}}}
",
            quote(&self.namespace)
        );
        [head(kind) + rules, head(&format!("{kind}Binding")) + &binding]
    }

    fn arguments(&self) -> Vec<String> {
        let flags = [
            ("lease-namespace", Some(self.namespace.clone())),
            ("listen", Some(format!("0.0.0.0:{HEALTH_PORT}"))),
            ("namespace", self.watch_namespace.clone()),
            ("webhook-listen", self.webhook.then(|| format!("0.0.0.0:{WEBHOOK_PORT}"))),
            ("prometheus-url", self.prometheus_url.clone()),
        ];
        let flags = flags.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        ["kube".to_owned(), "controller".to_owned()].into_iter().chain(flags).collect()
    }

    fn deployment(&self) -> String {
        // The kubelet would expand $(NAME).
        let item = |argument: &String| format!("\n            - {}", quote(&argument.replace('$', "$$")));
        let arguments: String = self.arguments().iter().map(item).collect();
        let image = quote(&self.image);
        let webhook_port = if self.webhook {
            format!("\n            - {{name: webhook, containerPort: {WEBHOOK_PORT}}}")
        } else {
            String::new()
        };
        let spec = format!(
            "spec:
  replicas: 2
  selector:
    matchLabels: {{app.kubernetes.io/name: rollwright}}
  template:
    metadata:
      labels: {{app.kubernetes.io/name: rollwright}}
    spec:
      serviceAccountName: rollwright
      enableServiceLinks: false
      nodeSelector: {{kubernetes.io/os: linux}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{app.kubernetes.io/name: rollwright}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {{type: RuntimeDefault}}
      containers:
        - name: controller
          image: {image}
          args:{arguments}
          ports:
            - {{name: metrics, containerPort: {HEALTH_PORT}}}{webhook_port}
          livenessProbe:
            httpGet: {{path: /healthz, port: metrics}}
          readinessProbe:
            httpGet: {{path: /readyz, port: metrics}}
            periodSeconds: 5
          resources:
            requests: {{cpu: 20m, memory: 64Mi}}
            limits: {{memory: 512Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {{drop: [ALL]}}
"
        );
        head("apps/v1", "Deployment", "rollwright", Some(&self.namespace)) + &spec
    }

    /// The API server itself passes over the sets that have not opted in, so they never wait for the webhook.
    fn webhook_configuration(&self) -> String {
        let home = quote(&self.namespace);
        let (operator, namespace) = match &self.watch_namespace {
            Some(watched) => ("In", quote(watched)),
            None => ("NotIn", home.clone()),
        };
        let webhooks = format!(
            "webhooks:
  - name: statefulsets.rollwright.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    clientConfig:
      service: {{name: rollwright, namespace: {home}, path: /mutate-statefulsets, port: 443}}
    rules:
      - {{apiGroups: [apps], apiVersions: [v1], resources: [statefulsets], operations: [CREATE, UPDATE]}}
    namespaceSelector:
      matchExpressions:
        - {{key: kubernetes.io/metadata.name, operator: {operator}, values: [{namespace}]}}
    matchConditions:
      - name: opted-in
        expression: >-
          has(object.metadata.annotations) &&
          ('rollwright/enabled' in object.metadata.annotations ||
          'quarks.cloudfoundry.org/canary-rollout-enabled' in object.metadata.annotations)
"
        );
        head("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "rollwright", None)
            + &webhooks
    }
}

const SERVICE: &str = "spec:
  selector: {app.kubernetes.io/name: rollwright}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
";

/// `name` is YAML already.
fn head(version: &str, kind: &str, name: &str, namespace: Option<&str>) -> String {
    let namespace = namespace.map(|name| format!("  namespace: {}\n", quote(name))).unwrap_or_default();
    let labels = if kind == "Namespace" { "" } else { "  labels: {app.kubernetes.io/name: rollwright}\n" };
    format!("apiVersion: {version}\nkind: {kind}\nmetadata:\n  name: {name}\n{namespace}{labels}")
}

/// A YAML string in printable ASCII, so it is safe on a terminal too.
fn quote(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn install(namespace: &str, watch_namespace: Option<&str>) -> Install {
        Install {
            namespace: namespace.to_owned(),
            image: LOCAL_IMAGE.to_owned(),
            watch_namespace: watch_namespace.map(str::to_owned),
            webhook: false,
            prometheus_url: None,
        }
    }

    fn kinds(install: &Install) -> Vec<String> {
        install.to_yaml().lines().filter_map(|line| line.strip_prefix("kind: ")).map(str::to_owned).collect()
    }

    #[test]
    fn watching_one_namespace_needs_no_right_in_the_cluster() {
        assert!(kinds(&install("rollwright", None)).contains(&"ClusterRole".to_owned()));
        assert!(!kinds(&install("rollwright", Some("shop"))).iter().any(|kind| kind.starts_with("Cluster")));
    }

    #[test]
    fn a_namespace_that_holds_other_things_is_not_ours_to_delete() {
        assert_eq!(kinds(&install("ops", Some("shop")))[0], "Namespace");
        for shared in [install("default", None), install("kube-system", None), install("shop", Some("shop"))]
        {
            assert_eq!(kinds(&shared)[0], "ServiceAccount");
        }
    }

    #[test]
    fn values_stay_strings_on_their_own_line() {
        let image = "a\"\\\n---\u{1b}".to_owned();
        let prometheus_url = Some("http://p/$(HOME)".to_owned());
        let yaml = Install { image, prometheus_url, ..install("123", None) }.to_yaml();
        assert!(yaml.contains(r#"image: "a\"\\\U0000000a---\U0000001b""#), "{yaml}");
        assert!(yaml.contains(r#"name: "123""#) && yaml.contains("http://p/$$(HOME)"), "{yaml}");
    }
}

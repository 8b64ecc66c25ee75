//! Cutting a pod off from the network, and proving that the cluster has done so.
//!
//! A cluster accepts a NetworkPolicy whether or not it enforces one. So the pod first connects to what
//! it can, then gets the label that the policy selects, and must then fail to.

use std::time::{Duration, Instant};

use serde_json::json;

use super::heartbeat::Heartbeat;
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::sandbox::egress::FOLDER;
use crate::sandbox::{Exec, Sandbox};

const NAME: &str = "sandcastle-no-egress";
const ENFORCEMENT_TIMEOUT: Duration = Duration::from_secs(15);
const ROLE_HINT: &str =
    "For egress, the Role also needs patch on pods, and create on networkpolicies.";

pub async fn cut_network(
    pod: &dyn Sandbox,
    Heartbeat { cluster, pod: name, .. }: &Heartbeat,
    cancel: &Cancel,
) -> Result<()> {
    let reachable = async |addresses: &str| {
        let exec = Exec {
            cwd: Some("/".into()),
            ..Exec::new(format!("{FOLDER}/relay --probe {addresses}"))
        };
        Ok::<_, Error>(Vec::from_iter(pod.exec(exec, cancel).await?.checked()?.lines().map(quote)))
    };
    let server = url::Url::parse(&cluster.location().server).ok();
    let server =
        server.and_then(|it| Some(format!("{}:{}", it.host_str()?, it.port_or_known_default()?)));
    let apis = format!(
        r#""$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT" {}"#,
        quote(&server.unwrap_or_default())
    );
    let resolvers = r#"$(while read -r key value; do [ "$key" != nameserver ] || echo "$value:53"; done </etc/resolv.conf)"#;
    let (apis, resolvers) = tokio::try_join!(reachable(&apis), reachable(resolvers))?;
    let before = [&apis[..], &resolvers].concat();
    if before.is_empty() {
        return Err(Error::plain(
            "egress can't be proven in this namespace: even before its NetworkPolicy applies, a pod \
             reaches neither the cluster's DNS nor its API. Use a namespace where it reaches one.",
        ));
    }

    let labels = json!({ NAME: "true" });
    let spec = json!({ "podSelector": { "matchLabels": labels }, "policyTypes": ["Egress"] });
    let apply = async {
        // An administrator may have made the policy, in a namespace where we may not.
        let created = cluster
            .create_network_policy(&json!({ "metadata": { "name": NAME }, "spec": spec }))
            .await;
        let labelled = cluster.patch(name, &json!({ "metadata": { "labels": labels } })).await;
        labelled.map(|_| created.err().filter(|error| error.code != Some(409)))
    };
    let uncreated = unless_cancelled(cancel, apply)
        .await?
        .map_err(|error| Error::plain(format!("{}\n{ROLE_HINT}", error.message)))?;

    let began = Instant::now();
    loop {
        // No policy cuts a pod off from its own node, where the API may be. That takes no one without a token.
        let left = reachable(&before.join(" ")).await?;
        if left.iter().all(|address| apis.contains(address))
            && before.iter().any(|address| !left.contains(address))
        {
            return Ok(());
        } else if began.elapsed() > ENFORCEMENT_TIMEOUT {
            let why = match uncreated {
                Some(error) => format!("The NetworkPolicy could not be created: {}\n{ROLE_HINT}", error.message),
                None => "Its network plugin may not enforce a NetworkPolicy, or another policy allows this.".into(),
            };
            return Err(Error::plain(format!(
                "The cluster can't enforce egress: the pod still reaches {}. {why}",
                left.join(", ")
            )));
        }
        unless_cancelled(cancel, tokio::time::sleep(Duration::from_millis(100))).await?;
    }
}

//! Starting a container's [services](crate::sandbox::services), and waiting until they are ready.

use std::collections::BTreeSet;
use std::net::IpAddr;

use bollard::query_parameters::LogsOptions;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::sandbox::Container;
use super::spec::{docker, libpod};
use crate::cancel::timeout;
use crate::error::{ErrorKind, Result};
use crate::events::tail;
use crate::process::lossy_text;
use crate::sandbox::services::{LOG_LINES, POLL_INTERVAL, Service};

const LIST_SOCKETS: &str = "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null";

/// A service, with what its image says of it.
pub struct ResolvedService<'a> {
    service: &'a Service,
    container: String,
    /// `ready`, or else the image's health check.
    probe: Option<Vec<String>>,
    exposed_ports: BTreeSet<u16>,
}

impl ResolvedService<'_> {
    /// Why none of the `listening` ports can be taken for its own. The kernel's list names no owners.
    fn why_no_port(&self, all: &[Self], listening: &BTreeSet<u16>) -> Option<String> {
        let (own, port) = (&self.exposed_ports, self.exposed_ports.first()?);
        let is_unexplained = |port| !all.iter().any(|it| it.exposed_ports.contains(port));
        // The user may have moved it, to a port that its options name or that nothing else explains.
        let is_moved = |it| is_unexplained(it) && (all.len() == 1 || self.service.mentions(*it));
        if !listening.iter().any(|it| own.contains(it) || is_moved(it)) {
            let advice = "If it serves none, or only on loopback, give it an entrypoint.";
            return Some(format!("nothing listens on its port, {port}. {advice}"));
        }
        // Of two with the same port, the slower would otherwise seem ready by the other's socket.
        let sharers = Vec::from_iter(all.iter().filter(|it| !it.exposed_ports.is_disjoint(own)));
        let is_theirs = |port: &_| sharers.iter().any(|it| it.exposed_ports.contains(port));
        let found = listening.iter().filter(|it| is_theirs(it) || is_unexplained(it)).count();
        (found < sharers.len()).then(|| {
            let names = Vec::from_iter(sharers.iter().map(|it| it.service.name.as_str()));
            format!(
                "{} each need a port of their own, but have {found} between them",
                names.join(" and ")
            )
        })
    }
}

impl Container {
    /// Pulls the images that the engine lacks.
    pub async fn resolve_services(&self) -> Result<Vec<ResolvedService<'_>>> {
        let Self { engine, spec, .. } = self;
        try_join_all(spec.options.services.iter().map(async |service| {
            let config = engine
                .pulled_image(&service.image, &spec.request.notices)
                .await
                .map(|it| it.config);
            let what = format!("The service '{}' has no image", service.name);
            let config = json!(config.map_err(|error| error.context(ErrorKind::Plain, what))?);
            // With another entrypoint, it is no longer the server that the image describes.
            let ports = config["ExposedPorts"]
                .as_object()
                .filter(|_| service.entrypoint.is_none())
                .into_iter()
                .flat_map(|it| it.keys());
            Ok(ResolvedService {
                container: spec.service_container(service),
                probe: service
                    .ready
                    .clone()
                    .or_else(|| health_check(&config["Healthcheck"]["Test"])),
                exposed_ports: ports
                    .filter_map(|it| it.strip_suffix("/tcp")?.parse().ok())
                    .collect(),
                service,
            })
        }))
        .await
    }

    pub async fn start_services(&self, services: &[ResolvedService<'_>]) -> Result<()> {
        try_join_all(services.iter().map(async |service| {
            self.start_service(service).await?;
            self.until_ready(service, services).await
        }))
        .await?;
        // One that lost its port to another may have seemed ready.
        let rivals = services.iter().filter(|_| services.len() > 1);
        try_join_all(rivals.map(|service| self.check_running(service))).await.map(drop)
    }

    async fn start_service(
        &self,
        ResolvedService { service, container, .. }: &ResolvedService<'_>,
    ) -> Result<()> {
        let Self { engine, spec, .. } = self;
        let (path, body) = match engine.is_podman() {
            true => (libpod::CREATE.into(), libpod::service_body(spec, service)),
            false => (
                format!("/containers/create?name={container}"),
                docker::service_body(spec, service),
            ),
        };
        let failed =
            |error| engine.explain(&format!("start the service '{}'", service.name), error);
        engine.create(&path, body).await?.map_err(failed)?;
        engine.api.start_container(container, None).await.map_err(failed)
    }

    async fn until_ready(
        &self,
        resolved: &ResolvedService<'_>,
        all: &[ResolvedService<'_>],
    ) -> Result<()> {
        let mut awaited = "its check has not ended".to_owned();
        let poll = async {
            loop {
                let why = self.why_not_ready(resolved, all).await;
                self.check_running(resolved).await?;
                let Some(why) = why else { return Ok(()) };
                awaited = why;
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        match timeout(resolved.service.ready_timeout.duration(), poll).await {
            Ok(outcome) => outcome,
            Err(_) => Err(resolved.service.timed_out(&awaited, &self.log_of(resolved).await)),
        }
    }

    /// What keeps the service from being ready. Its check alone won't do: while a database's image
    /// sets up, it runs a server on a Unix socket, as PostgreSQL's does, or on loopback, as MongoDB's.
    async fn why_not_ready(
        &self,
        resolved: &ResolvedService<'_>,
        all: &[ResolvedService<'_>],
    ) -> Option<String> {
        let ResolvedService { container, probe, exposed_ports, .. } = resolved;
        if !exposed_ports.is_empty() {
            let list = ["sh", "-c", LIST_SOCKETS].map(String::from).into();
            let sockets = self.run_in(&self.spec.name, list).await.unwrap_or_default().stdout;
            if let why @ Some(_) = resolved.why_no_port(all, &listening_ports(&sockets).collect()) {
                return why;
            }
        }
        match self.run_in(container, probe.clone()?).await {
            Ok(output) if output.exit_code == 0 => None,
            Ok(output) => Some(tail::with_output(
                &format!("its check exits with code {}", output.exit_code),
                &output,
            )),
            Err(error) => Some(format!("its check can't run: {error}")),
        }
    }

    async fn check_running(&self, resolved: &ResolvedService<'_>) -> Result<()> {
        let inspected =
            self.engine.client.get(&format!("/containers/{}/json", resolved.container)).await;
        let state =
            &inspected.map_err(|error| self.engine.explain("inspect a service", error))?["State"];
        match state["Running"] == false {
            true => Err(resolved.service.exited(&state["ExitCode"], &self.log_of(resolved).await)),
            false => Ok(()),
        }
    }

    async fn log_of(&self, resolved: &ResolvedService<'_>) -> String {
        let tail = LOG_LINES.to_string();
        let options = LogsOptions { stdout: true, stderr: true, tail, ..LogsOptions::default() };
        let (mut frames, mut log) =
            (self.engine.api.logs(&resolved.container, Some(options)), Vec::new());
        while let Some(Ok(frame)) = frames.next().await {
            log.extend(frame.into_bytes());
        }
        lossy_text(log)
    }
}

fn health_check(test: &Value) -> Option<Vec<String>> {
    match Vec::<String>::deserialize(test).ok()?.split_first()? {
        (kind, argv) if kind == "CMD" => Some(argv.into()),
        (kind, script) if kind == "CMD-SHELL" => {
            Some([&["sh".into(), "-c".into()], script].concat())
        }
        _ => None,
    }
}

/// From the rows of `/proc/net/tcp` and `tcp6`, without the sockets that are bound to loopback.
fn listening_ports(table: &str) -> impl Iterator<Item = u16> {
    table.lines().filter_map(|row| {
        let [_, local, _, "0A", ..] = Vec::from_iter(row.split_whitespace())[..] else {
            return None;
        };
        let (address, port) = local.split_once(':')?;
        u16::from_str_radix(port, 16).ok().filter(|_| !is_loopback(address))
    })
}

/// The kernel prints an address as 32-bit words, which are little-endian on x64 and arm64.
fn is_loopback(hex: &str) -> bool {
    let Ok(number) = u128::from_str_radix(hex, 16) else { return false };
    let mut bytes = number.to_be_bytes();
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    let [.., a, b, c, d] = bytes;
    let address = if hex.len() == 8 { IpAddr::from([a, b, c, d]) } else { IpAddr::from(bytes) };
    address.to_canonical().is_loopback()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn only_listening_sockets_count(port: u16, noise in "[ :0-9B-Fé]{0,20}") {
            let table = format!(
                "  sl  local_address rem_address   st\n 0: 0B00007F:A1B2 00000000:0000 0A 0\n{noise}\n\
                 1: 0100007F:1538 0100007F:9000 01 0\n 2: 00000000:{port:04X} 00000000:0000 0A 0\n\
                 3: 0100007F:6989 00000000:0000 0A 0\n 4: 00000000000000000000000001000000:6989 0:0 0A 0\n\
                 5: 0000000000000000FFFF00000100007F:6989 0:0 0A 0\n\
                 6: 00000000000000000000000000000000:0050 0:0 0A 0\n"
            );
            prop_assert_eq!(Vec::from_iter(listening_ports(&table)), [port, 80]);
        }
    }
}

//! The proxy, with a stub resolver and a server on loopback.

use std::net::IpAddr;
use std::sync::Arc;

use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{EgressOptions, HostPattern, Proxy};
use crate::http::Roots;
use crate::process::{CleanupRegistry, Env, Host};
use crate::testing::seeded;

const KEY: &str = "the-real-key";

/// Every name leads to loopback. Returns the proxy, and the stand-in for `KEY`.
async fn proxy(allow: &[&str], secret_hosts: &[&str]) -> (Arc<Proxy>, String) {
    let parse = |list: &[&str]| list.iter().map(|it| HostPattern::parse(it).unwrap()).collect();
    let options = EgressOptions {
        allow: parse(allow),
        secrets: [("KEY".into(), parse(secret_hosts))].into(),
        uses_login: false,
    };
    let host = Arc::new(Host::new(Env::new(), ".".into(), CleanupRegistry::new(None)));
    let resolve = |_| Box::pin(async { Ok(vec![IpAddr::from([127, 0, 0, 1])]) }) as _;
    let proxy = Proxy::with_resolver(
        options.into(),
        host,
        &Roots::default(),
        mpsc::unbounded_channel().0,
        resolve,
    )
    .unwrap();
    let mut env = proxy.admit(None, [("KEY".into(), KEY.into())].into(), false).await.unwrap().env;
    (Arc::new(proxy), env.remove("KEY").unwrap())
}

/// Answers each request with whether it had the key. Returns its port.
async fn server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut request = [0; 1000];
            let length = client.read(&mut request).await.unwrap();
            let has_key = String::from_utf8_lossy(&request[..length]).contains(KEY);
            client
                .write_all(format!("HTTP/1.0 200 OK\r\n\r\nkey: {has_key}").as_bytes())
                .await
                .unwrap();
        }
    });
    port
}

fn connect(proxy: &Arc<Proxy>) -> DuplexStream {
    let (client, server) = tokio::io::duplex(1 << 20);
    proxy.accept(server);
    client
}

async fn send(proxy: &Arc<Proxy>, request: impl AsRef<[u8]>) -> String {
    let (mut client, mut reply) = (connect(proxy), Vec::new());
    client.write_all(request.as_ref()).await.ok();
    client.shutdown().await.ok();
    client.read_to_end(&mut reply).await.unwrap();
    String::from_utf8_lossy(&reply).into()
}

#[tokio::test]
async fn a_name_leads_to_a_private_address_only_if_both_are_listed() {
    let port = server().await;
    let (name, address) = (&format!("mirror.example:{port}"), &format!("127.0.0.1:{port}"));
    for (allow, expected) in [
        (["*", "*"], format!(r#"add "{name}", "{address}" to"#)),
        ([name, "*"], format!(r#"add "{address}" to"#)),
        ([address, "*"], format!(r#"add "{name}" to"#)),
        ([address, name], "200 OK".into()),
    ] {
        let (proxy, _) = proxy(&allow, &[]).await;
        for request in [
            format!("CONNECT {name} HTTP/1.1\r\n\r\n"),
            format!("GET http://{name}/ HTTP/1.1\r\n\r\n"),
        ] {
            let reply = send(&proxy, request).await;
            assert!(reply.contains(&expected), "{allow:?}: {reply}");
        }
    }
}

#[tokio::test]
async fn a_key_goes_only_in_a_credential_and_without_tls_only_to_a_listed_address() {
    let port = server().await;
    let (name, address) = (&format!("api.example:{port}"), &format!("127.0.0.1:{port}"));
    let (proxy, stand_in) = proxy(&[], &[name, address]).await;
    for (host, header, expected) in [
        (name, "x-key", "key: false"),
        (address, "x-key", "key: true"),
        (address, "user-agent", "key: false"),
    ] {
        let reply =
            send(&proxy, format!("GET http://{host}/ HTTP/1.1\r\n{header}: {stand_in}\r\n\r\n"))
                .await;
        assert!(reply.contains(expected), "{reply}");
    }
}

#[tokio::test]
async fn the_users_proxy_gets_a_name_with_no_address_only_if_it_is_listed() {
    let env = Env::from([("HTTPS_PROXY".into(), format!("http://127.0.0.1:{}", server().await))]);
    let host = Arc::new(Host::new(env, ".".into(), CleanupRegistry::new(None)));
    let allow = ["*", "listed.example"].map(|it| HostPattern::parse(it).unwrap()).into();
    let options = EgressOptions { allow, ..Default::default() }.into();
    let (refusals, resolve) =
        (mpsc::unbounded_channel().0, |_| Box::pin(async { Ok(Vec::new()) }) as _);
    let proxy = Arc::new(
        Proxy::with_resolver(options, host, &Roots::default(), refusals, resolve).unwrap(),
    );
    proxy.admit(None, Env::new(), false).await.unwrap();
    for (name, is_refused) in [("wiki.example", true), ("listed.example", false)] {
        let reply = send(&proxy, format!("CONNECT {name}:443 HTTP/1.1\r\n\r\n")).await;
        assert_eq!(reply.starts_with("HTTP/1.1 403"), is_refused, "{reply}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_slow_clients_is_refused_and_then_timed_out() {
    let (proxy, _) = proxy(&[], &[]).await;
    let mut idle = Vec::from_iter((0..sandcastle_relay::MAX_STREAMS).map(|_| connect(&proxy)));
    let request = "CONNECT a.example:443 HTTP/1.1\r\n\r\n";
    assert_eq!(send(&proxy, request).await, "");
    for client in &mut idle {
        client.read_to_end(&mut Vec::new()).await.unwrap();
    }
    assert!(send(&proxy, request).await.starts_with("HTTP/1.1 403"));
    let endless = format!("GET http://a.example/ HTTP/1.1\r\nx: {}", "x".repeat(1 << 19));
    assert!(send(&proxy, endless).await.starts_with("HTTP/1.1 431"));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_request_for_nothing_that_is_allowed_never_succeeds(
        request in r"(GET|CONNECT|get|\x00) (http://|ftp://|/)?(a\.example|\[::1\]|127\.1|@|:|80|%00|\\|é){0,4} HTTP/1\.[012](\r\n|\n|host: a|content-length: -1){1,5}",
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let reply = runtime.block_on(async { send(&proxy(&[], &[]).await.0, &request).await });
        prop_assert!(reply.is_empty() || reply[9..].starts_with('4'), "{}", reply);
    }
}

//! TLS to the engine, configured by the same files and variables as the `docker` command.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde::{Deserialize, Serialize};

use crate::sandbox::tls::client_identity;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`. Each is optional.
    pub dir: PathBuf,
    pub verify: bool,
}

impl Tls {
    pub fn config(&self) -> io::Result<ClientConfig> {
        let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| self.dir.join(name));
        let provider = crate::http::crypto_provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider));
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let builder = if self.verify {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(if ca.exists() {
                let certificates = CertificateDer::pem_file_iter(&ca).and_then(Iterator::collect);
                certificates.map_err(|why| unreadable(&ca, why))?
            } else {
                rustls_native_certs::load_native_certs().certs
            });
            builder.with_root_certificates(roots)
        } else {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(algorithms)))
        };
        if !cert.exists() {
            return Ok(builder.with_no_client_auth());
        }
        let read = |path| std::fs::read(path).map_err(|why| unreadable(path, why));
        let identity = client_identity(&read(&cert)?, &read(&key)?, &provider);
        Ok(builder.with_client_cert_resolver(identity.map_err(|why| unreadable(&self.dir, why))?))
    }
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot read {}: {why}", path.display()))
}

/// For `DOCKER_TLS` without `DOCKER_TLS_VERIFY`, and a context's `SkipTLSVerify`.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

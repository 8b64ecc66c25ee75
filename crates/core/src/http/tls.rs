//! The certificate authorities that the host trusts.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::{Error, Result};
use crate::process::Host;

pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the post-quantum provider is a large C build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Default)]
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    /// The system's, and those that Node or OpenSSL is told of. Blocks.
    pub fn load(host: &Host) -> Self {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        for file in ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"].iter().filter_map(|it| host.var(it)) {
            roots.extend(
                CertificateDer::pem_file_iter(host.resolve(file)).into_iter().flatten().flatten(),
            );
        }
        Self(roots)
    }

    pub fn client_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.0.iter().cloned());
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Error::plain(error.to_string()))?;
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }

    pub fn pem(&self) -> String {
        self.0.iter().map(|certificate| pem(certificate)).collect()
    }
}

pub fn pem(certificate: &[u8]) -> String {
    let lines =
        String::from_iter(certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n"));
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

//! Loading a TLS client certificate, for a container engine or a cluster.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

/// Reads a certificate chain and its key from PEM. Unlike rustls's loader, this accepts X.509
/// version 1, as `docker` and `kubectl` do: OpenSSL before 3.2 issues that by default.
pub fn client_identity(
    certificates: &[u8],
    key: &[u8],
    provider: &CryptoProvider,
) -> io::Result<Arc<SingleCertAndKey>> {
    let invalid = |what| io::Error::other(format!("the client {what}"));
    let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| invalid("certificate is not PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(key).ok();
    let key = key.and_then(|key| provider.key_provider.load_private_key(key).ok());
    let bad_key = || invalid("key is not an unencrypted RSA, ECDSA or Ed25519 key in PEM");
    let identity = CertifiedKey::new(chain, key.ok_or_else(bad_key)?);
    if identity.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
        return Err(invalid("key does not belong to the client certificate"));
    }
    Ok(Arc::new(identity.into()))
}

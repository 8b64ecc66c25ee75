//! A certificate authority that lives in memory, and can vouch only for the secrets' hosts.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
    PKCS_ECDSA_P256_SHA256,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tower::BoxError;

use super::address::{HostName, HostPattern};
use crate::http::crypto_provider;

/// A wildcard has any number of names.
const MAX_CACHED: usize = 256;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    configs: Mutex<HashMap<HostName, Arc<ServerConfig>>>,
}

/// Valid from before now, for a sandbox whose clock is behind.
fn params(
    (kind, subject): (DnType, String),
    names: Vec<String>,
) -> Result<CertificateParams, BoxError> {
    let day = |offset: i64| {
        let date = (Timestamp::now() + SignedDuration::from_hours(24 * offset))
            .to_zoned(TimeZone::UTC)
            .date();
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::new(names)?;
    (params.not_before, params.not_after) = (day(-2), day(360));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(kind, subject);
    Ok(params)
}

impl Authority {
    pub fn new<'a>(hosts: impl Iterator<Item = &'a HostPattern>) -> Result<Self, BoxError> {
        let address = |ip| {
            GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
                ip,
                if ip.is_ipv4() { 32 } else { 128 },
            ))
        };
        // A kind of name with no entry would be unconstrained, so each kind has one that is no host's.
        let mut permitted_subtrees =
            vec![GeneralSubtree::DnsName("invalid".into()), address([0; 4].into())];
        permitted_subtrees.extend(hosts.filter_map(|host| match host {
            HostPattern::Exact(HostName::Name(name), _) | HostPattern::Subdomains(name, _) => {
                Some(GeneralSubtree::DnsName(name.clone()))
            }
            HostPattern::Exact(HostName::Address(ip), _) => Some(address(*ip)),
            HostPattern::AnyPublic => None,
        }));
        let mut params = params(
            (DnType::CommonName, format!("Sandcastle {}", uuid::Uuid::new_v4())),
            Vec::new(),
        )?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints =
            Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        let issuer =
            CertifiedIssuer::self_signed(params, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)?;
        Ok(Self { issuer, configs: Mutex::default() })
    }

    pub fn certificate(&self) -> &[u8] {
        self.issuer.der()
    }

    /// For a TLS server that stands in for `host`.
    pub fn server_config(&self, host: &HostName) -> Result<Arc<ServerConfig>, BoxError> {
        let mut configs = self.configs.lock();
        if let Some(config) = configs.get(host) {
            return Ok(Arc::clone(config));
        }
        // GnuTLS would take a common name for a host name, and find it outside the constraints.
        let subject = (DnType::OrganizationName, "Sandcastle".into());
        let mut params = params(subject, vec![host.to_string().replace(['[', ']'], "")])?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let builder = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?;
        let config = builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        if configs.len() >= MAX_CACHED {
            configs.clear();
        }
        Ok(Arc::clone(configs.entry(host.clone()).or_insert(Arc::new(config))))
    }
}

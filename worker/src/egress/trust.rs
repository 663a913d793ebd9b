//! The certificate that lets the mirror answer under a registry's own name, and the lists that make a sandbox trust it.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer},
};
use tokio_rustls::TlsAcceptor;

/// A server for `names`, and the authority behind it, whose key is gone when this returns.
pub fn server(names: Vec<String>) -> Result<(TlsAcceptor, CertificateDer<'static>), Box<dyn std::error::Error>> {
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "Muster's mirror");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let mut own = CertificateParams::new(names)?;
    // Python 3.13 refuses a certificate without it.
    own.use_authority_key_identifier_extension = true;
    let certificate = own.signed_by(&key, &Issuer::from_params(&authority, &authority_key))?;
    let key = PrivateKeyDer::try_from(key.serialize_der())?;
    let provider = CryptoProvider::get_default().ok_or("no TLS provider is installed")?.clone();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key)?;
    Ok((Arc::new(config).into(), authority.self_signed(&authority_key)?.into()))
}

/// Java reads no PEM. This is its JKS format, without the closing digest, which is not checked without a password.
pub fn java_store(certificates: &[CertificateDer]) -> Vec<u8> {
    let number = |value: usize| (value as u32).to_be_bytes().to_vec();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let entry = |(place, der): (usize, &CertificateDer)| {
        let (trusted, date) = (number(2), vec![0; 8]);
        [trusted, text(&place.to_string()), date, text("X.509"), number(der.len()), der.to_vec()].concat()
    };
    let head = [number(0xfeed_feed), number(2), number(certificates.len())].concat();
    head.into_iter().chain(certificates.iter().enumerate().flat_map(entry)).collect()
}

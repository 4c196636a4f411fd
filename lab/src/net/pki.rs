//! Certificates like the ones that the control plane makes.

use std::{
    fs,
    path::{Path, PathBuf},
};

use blixt_proto::identity;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// An authority, and a folder of `ca.crt`, `tls.crt` and `tls.key` for each of Blixt's identities.
#[derive(Debug)]
pub struct Pki(TempDir);

impl Pki {
    /// Makes a new authority. No certificate limits its use, so only its name tells them apart.
    pub fn generate() -> anyhow::Result<Self> {
        let pki = Self(TempDir::new()?);
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        for name in [identity::CONTROLPLANE, identity::ADMIN, identity::DATAPLANE] {
            let (dir, key) = (pki.dir(name), KeyPair::generate()?);
            let certificate =
                CertificateParams::new([name.to_owned()])?.signed_by(&key, &authority)?;
            fs::create_dir(&dir)?;
            fs::write(dir.join("ca.crt"), authority.pem())?;
            fs::write(dir.join("tls.crt"), certificate.pem())?;
            fs::write(dir.join("tls.key"), key.serialize_pem())?;
        }
        Ok(pki)
    }

    /// The folder of one of the names in [`identity`].
    pub fn dir(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Settings for a client that trusts this authority, and shows the certificate in `dir`.
    pub fn client(&self, dir: &Path) -> anyhow::Result<ClientTlsConfig> {
        Ok(ClientTlsConfig::new()
            .domain_name(identity::DATAPLANE)
            .ca_certificate(Certificate::from_pem(fs::read(
                self.dir(identity::ADMIN).join("ca.crt"),
            )?))
            .identity(Identity::from_pem(
                fs::read(dir.join("tls.crt"))?,
                fs::read(dir.join("tls.key"))?,
            )))
    }
}

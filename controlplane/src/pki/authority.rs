//! The certificate authority, and judging the certificates that it has issued.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, pem::parse_x509_pem};

pub(super) const DAY: Duration = Duration::from_hours(24);
const AUTHORITY_DAYS: u32 = 3650;
const LEAF_DAYS: u32 = 365;

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Pair {
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Pair {
    /// Runs `check` on the certificate, if it can be read and the key is its own.
    fn inspect(&self, check: impl FnOnce(&X509Certificate<'_>) -> bool) -> bool {
        let (Ok((_, pem)), Ok(key)) =
            (parse_x509_pem(self.certificate.as_bytes()), KeyPair::from_pem(&self.key))
        else {
            return false;
        };
        pem.parse_x509()
            .is_ok_and(|it| it.public_key().raw == key.subject_public_key_info() && check(&it))
    }
}

/// Whether a third of the certificate's life is still ahead.
fn is_fresh(certificate: &X509Certificate<'_>, now: SystemTime) -> bool {
    let validity = certificate.validity();
    let (start, end) = (validity.not_before.to_datetime(), validity.not_after.to_datetime());
    start <= now && end - (end - start) / 3 > now
}

fn params(name: &str, days: u32, now: SystemTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    // Backdated, for nodes whose clocks are behind.
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

pub(super) struct Authority {
    pub(super) pair: Pair,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub(super) fn generate(now: SystemTime) -> Result<Self, rcgen::Error> {
        Self::certify(KeyPair::generate()?, now)
    }

    /// The `stored` authority, unless its key is lost. With a damaged or expired certificate it
    /// is certified again, so that everything it has issued stays valid.
    pub(super) fn restore(stored: Pair, now: SystemTime) -> Option<Self> {
        let key = KeyPair::from_pem(&stored.key).ok()?;
        if !stored.inspect(|it| it.is_ca() && it.validity().not_after.to_datetime() > now) {
            return Self::certify(key, now).ok();
        }
        Some(Self {
            issuer: Issuer::from_ca_cert_pem(&stored.certificate, key).ok()?,
            pair: stored,
        })
    }

    fn certify(key: KeyPair, now: SystemTime) -> Result<Self, rcgen::Error> {
        let mut params = params("Blixt", AUTHORITY_DAYS, now);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let pair = Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() };
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&pair.certificate, key)?, pair })
    }

    /// Whether it is time for a successor.
    pub(super) fn is_due(&self, now: SystemTime) -> bool {
        !self.pair.inspect(|it| is_fresh(it, now))
    }

    pub(super) fn issue(
        &self,
        name: &str,
        usage: ExtendedKeyUsagePurpose,
        now: SystemTime,
    ) -> Result<Pair, rcgen::Error> {
        let mut params = params(name, LEAF_DAYS, now);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(name.try_into()?)];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Pair {
            certificate: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// Whether `leaf` is this authority's certificate for `name`, and not yet due for renewal.
    pub(super) fn vouches_for(&self, leaf: &Pair, name: &str, now: SystemTime) -> bool {
        self.pair.inspect(|authority| {
            leaf.inspect(|leaf| {
                let names = leaf.subject_alternative_name().ok().flatten();
                names.is_some_and(|it| it.value.general_names == [GeneralName::DNSName(name)])
                    && leaf.issuer() == authority.subject()
                    && leaf.verify_signature(Some(authority.public_key())).is_ok()
                    && is_fresh(leaf, now)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "dataplane.blixt";

    fn issue(authority: &Authority, now: SystemTime) -> Pair {
        authority.issue(NAME, ExtendedKeyUsagePurpose::ServerAuth, now).unwrap()
    }

    #[test]
    fn a_leaf_is_due_with_a_third_of_its_life_left() {
        let now = SystemTime::now();
        let authority = Authority::generate(now).unwrap();
        let leaf = issue(&authority, now);
        assert!(authority.vouches_for(&leaf, NAME, now + DAY * 240));
        assert!(!authority.vouches_for(&leaf, NAME, now + DAY * 245));
    }

    #[test]
    fn a_damaged_or_foreign_leaf_is_refused() {
        let now = SystemTime::now();
        let authority = Authority::generate(now).unwrap();
        let leaf = issue(&authority, now);
        assert!(!authority.vouches_for(&leaf, "admin.blixt", now));
        for bad in [
            Pair { key: issue(&authority, now).key, ..leaf.clone() },
            Pair { certificate: leaf.certificate[..200].into(), ..leaf.clone() },
            issue(&Authority::generate(now).unwrap(), now),
        ] {
            assert!(!authority.vouches_for(&bad, NAME, now));
        }
    }

    #[test]
    fn an_authority_with_a_damaged_certificate_still_vouches_for_its_leaves() {
        let now = SystemTime::now();
        let old = Authority::generate(now).unwrap();
        let damaged = Pair { certificate: "damaged".into(), ..old.pair.clone() };
        let mended = Authority::restore(damaged, now).unwrap();
        assert!(mended.vouches_for(&issue(&old, now), NAME, now));
        assert!(Authority::restore(mended.pair.clone(), now).unwrap().pair == mended.pair);
    }
}

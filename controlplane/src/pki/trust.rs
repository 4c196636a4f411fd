//! What the Secrets should hold, and how one authority gives way to the next without a gap.
//!
//! Each kubelet updates its agent's files in its own time, so for a while some agents have the old
//! files and some the new. Throughout that overlap, one client certificate must suit both:
//!
//! | | Trusted | Signs the agents' certificate | Signs the clients' |
//! |---|---|---|---|
//! | Before | old | old | old |
//! | Overlap | old, new | new | old |
//! | After | new | new | new |

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow};
use blixt_proto::model::Key;
use k8s_openapi::ByteString;
use rcgen::ExtendedKeyUsagePurpose::{self, ClientAuth};

use super::authority::{Authority, Pair};

/// A kubelet takes a minute or two, and may be cut off from the API server for a good deal longer.
const OVERLAP: Duration = Duration::from_hours(24);

const OWN: [&str; 2] = ["tls.crt", "tls.key"];
const PREVIOUS: [&str; 2] = ["previous.crt", "previous.key"];
const PREVIOUS_UNTIL: &str = "previous.until";
const BUNDLE: &str = "ca.crt";
const CLUSTER_KEY: &str = "cluster.key";

/// The data of a Secret.
pub(super) type Files = BTreeMap<String, ByteString>;

pub(super) struct Trust {
    current: Authority,
    /// The authority that is being replaced, and the end of the overlap.
    previous: Option<(Authority, SystemTime)>,
    /// What agents sign with. It outlasts the authorities, since agents with different keys
    /// would take each other for dead.
    pub(super) key: Key,
}

impl Trust {
    /// Whether the files hold both keys, which cannot be made again without harm.
    pub(super) fn is_whole(files: &Files) -> bool {
        authority(files, OWN, SystemTime::now()).is_some() && cluster_key(files).is_some()
    }

    /// Takes each part from the `stored` files, or else from those `remembered`, or else makes it.
    pub(super) fn restore(stored: &Files, remembered: &Files, now: SystemTime) -> Result<Self> {
        let key = cluster_key(stored).or_else(|| cluster_key(remembered));
        let key = key.map_or_else(random_key, Ok)?;
        let (current, previous) =
            match (authority(stored, OWN, now), authority(remembered, OWN, now)) {
                // An administrator has put in an authority of their own.
                (Some(new), Some(old)) if new.pair.key != old.pair.key => {
                    let previous = previous(stored, now).or_else(|| previous(remembered, now));
                    (new, previous.or(Some((old, now + OVERLAP))))
                }
                (Some(current), _) => (current, previous(stored, now)),
                (None, Some(current)) => (current, previous(remembered, now)),
                (None, None) => (Authority::generate(now)?, None),
            };
        Ok(Self { current, previous, key })
    }

    pub(super) fn is_due(&self, now: SystemTime) -> bool {
        self.current.is_due(now)
    }

    /// Brings in a new authority, unless the last overlap has yet to end. Returns whether it did.
    pub(super) fn rotate(&mut self, now: SystemTime) -> Result<bool> {
        if self.previous.is_some() {
            return Ok(false);
        }
        let old = std::mem::replace(&mut self.current, Authority::generate(now)?);
        self.previous = Some((old, now + OVERLAP));
        Ok(true)
    }

    /// The certificate in the `stored` files if it still serves, and otherwise a new one.
    pub(super) fn leaf(
        &self,
        stored: &Files,
        name: &str,
        usage: ExtendedKeyUsagePurpose,
        now: SystemTime,
    ) -> Result<Pair> {
        let signer = match &self.previous {
            Some((previous, _)) if usage == ClientAuth => previous,
            _ => &self.current,
        };
        let sound = pair(stored, OWN).filter(|leaf| signer.vouches_for(leaf, name, now));
        Ok(sound.map_or_else(|| signer.issue(name, usage, now), Ok)?)
    }

    /// The certificates of the trusted authorities.
    pub(super) fn bundle(&self) -> String {
        let all = [&self.current].into_iter().chain(self.previous.iter().map(|(old, _)| old));
        all.flat_map(|it| [it.pair.certificate.trim_end(), "\n"]).collect()
    }

    /// What the Secret of `leaf` holds.
    pub(super) fn files_of(&self, leaf: &Pair) -> Files {
        pair_files(OWN, leaf).into_iter().chain([file(BUNDLE, self.bundle())]).collect()
    }

    /// What the authority's Secret holds.
    pub(super) fn files(&self) -> Files {
        let mut files = self.files_of(&self.current.pair);
        files.extend([file(CLUSTER_KEY, self.key.0)]);
        if let Some((previous, until)) = &self.previous {
            let until = humantime::format_rfc3339_seconds(*until).to_string();
            files.extend(pair_files(PREVIOUS, &previous.pair));
            files.extend([file(PREVIOUS_UNTIL, until)]);
        }
        files
    }
}

fn file(name: &str, content: impl Into<Vec<u8>>) -> (String, ByteString) {
    (name.to_owned(), ByteString(content.into()))
}

fn pair_files([certificate, key]: [&str; 2], pair: &Pair) -> [(String, ByteString); 2] {
    [file(certificate, &*pair.certificate), file(key, &*pair.key)]
}

fn text(files: &Files, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&files.get(name)?.0).into_owned())
}

fn pair(files: &Files, [certificate, key]: [&str; 2]) -> Option<Pair> {
    Some(Pair { certificate: text(files, certificate).unwrap_or_default(), key: text(files, key)? })
}

fn authority(files: &Files, names: [&str; 2], now: SystemTime) -> Option<Authority> {
    Authority::restore(pair(files, names)?, now)
}

fn previous(files: &Files, now: SystemTime) -> Option<(Authority, SystemTime)> {
    let until = humantime::parse_rfc3339(text(files, PREVIOUS_UNTIL)?.trim()).ok()?;
    Some((authority(files, PREVIOUS, now)?, until)).filter(|_| now < until)
}

fn cluster_key(files: &Files) -> Option<Key> {
    files.get(CLUSTER_KEY)?.0.as_slice().try_into().ok().map(Key)
}

fn random_key() -> Result<Key> {
    let mut key = Key::default();
    getrandom::fill(&mut key.0).map_err(|error| anyhow!("cannot make a key: {error}"))?;
    Ok(key)
}

#[cfg(test)]
mod tests {
    use rcgen::ExtendedKeyUsagePurpose::ServerAuth;
    use x509_parser::pem::Pem;

    use super::{super::authority::DAY, *};

    const NONE: &Files = &Files::new();

    fn new(now: SystemTime) -> Trust {
        Trust::restore(NONE, NONE, now).unwrap()
    }

    fn trusts(verifier: &Trust, leaf: &Pair) -> bool {
        let pems = |text: &str| -> Vec<_> {
            Pem::iter_from_buffer(text.as_bytes()).map(Result::unwrap).collect()
        };
        let leaf = pems(&leaf.certificate).remove(0);
        pems(&verifier.bundle()).iter().any(|root| {
            let (root, leaf) = (root.parse_x509().unwrap(), leaf.parse_x509().unwrap());
            leaf.verify_signature(Some(root.public_key())).is_ok()
        })
    }

    /// Whether a client with the files of one moment can talk to an agent with those of another.
    fn connects(client: &Trust, agent: &Trust) -> bool {
        let leaf = |of: &Trust, usage| of.leaf(NONE, "a.blixt", usage, SystemTime::now()).unwrap();
        trusts(agent, &leaf(client, ClientAuth)) && trusts(client, &leaf(agent, ServerAuth))
    }

    fn assert_seamless(before: &Trust, during: &Trust, now: SystemTime) {
        let reread = |now| Trust::restore(&during.files(), &during.files(), now).unwrap();
        assert!(reread(now + OVERLAP / 2).files() == during.files());
        let after = reread(now + OVERLAP);
        assert!(connects(during, before) && connects(during, during));
        assert!(connects(&after, during) && connects(&after, &after));
        assert!(!trusts(&after, &before.leaf(NONE, "a.blixt", ClientAuth, now).unwrap()));
        assert_eq!(after.key, before.key);
    }

    #[test]
    fn an_ageing_authority_is_replaced_though_agents_lag_a_step_behind() {
        let now = SystemTime::now();
        assert!(!new(now - DAY * 2400).is_due(now));
        let before = new(now - DAY * 2500);
        let mut during = Trust::restore(&before.files(), NONE, now).unwrap();
        assert!(during.is_due(now) && during.rotate(now).unwrap());
        assert!(!during.is_due(now) && !during.rotate(now).unwrap());
        assert_seamless(&before, &during, now);
    }

    #[test]
    fn an_administrator_s_own_authority_is_brought_in_likewise() {
        let now = SystemTime::now();
        let (before, own) = (new(now), Authority::generate(now).unwrap());
        let during =
            Trust::restore(&pair_files(OWN, &own.pair).into(), &before.files(), now).unwrap();
        assert!(during.current.pair == own.pair);
        assert_seamless(&before, &during, now);
    }

    #[test]
    fn what_is_deleted_or_damaged_comes_back_from_memory() {
        let now = SystemTime::now();
        let mut trust = new(now);
        trust.rotate(now).unwrap();
        let mut damaged = trust.files();
        damaged.extend([file("tls.key", "damaged"), file(CLUSTER_KEY, "short")]);
        for stored in [NONE, &damaged] {
            assert!(Trust::restore(stored, &trust.files(), now).unwrap().files() == trust.files());
        }
        assert_ne!(new(now).key, trust.key);
    }
}

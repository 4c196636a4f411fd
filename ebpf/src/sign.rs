//! `SipHash-2-4` over whole words, a keyed hash that is small enough for the verifier.

use core::fmt;

use bytemuck::{Pod, Zeroable};

/// The secret that a cluster's agents share.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Key(pub [u64; 2]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

impl Key {
    /// Whether it is a secret at all. A node that stands alone has zeros.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.0[0] | self.0[1] != 0
    }

    /// The signature of some words.
    #[inline]
    pub fn sign(&self, words: impl IntoIterator<Item = u64>) -> u64 {
        let [k0, k1] = self.0;
        let mut state = State(
            k0 ^ u64::from_be_bytes(*b"somepseu"),
            k1 ^ u64::from_be_bytes(*b"dorandom"),
            k0 ^ u64::from_be_bytes(*b"lygenera"),
            k1 ^ u64::from_be_bytes(*b"tedbytes"),
        );
        let mut bytes = 0_u64;
        for word in words {
            state.absorb(word);
            bytes += 8;
        }
        state.absorb(bytes << 56);
        state.2 ^= 0xff;
        for _ in 0..4 {
            state.round();
        }
        state.0 ^ state.1 ^ state.2 ^ state.3
    }
}

struct State(u64, u64, u64, u64);

impl State {
    #[inline]
    fn absorb(&mut self, word: u64) {
        self.3 ^= word;
        self.round();
        self.round();
        self.0 ^= word;
    }

    #[inline]
    fn round(&mut self) {
        let Self(v0, v1, v2, v3) = self;
        let step = |sum: &mut u64, other: &mut u64, bits| {
            *sum = sum.wrapping_add(*other);
            *other = other.rotate_left(bits) ^ *sum;
        };
        step(v0, v1, 13);
        step(v2, v3, 16);
        *v0 = v0.rotate_left(32);
        step(v0, v3, 21);
        step(v2, v1, 17);
        *v2 = v2.rotate_left(32);
    }
}

#[cfg(test)]
#[expect(deprecated, reason = "core's own SipHash-2-4 is the reference")]
mod tests {
    use core::hash::{Hasher, SipHasher};

    use super::*;

    #[test]
    fn it_is_siphash() {
        for count in 0..40 {
            let words = (0..count).map(|number: u64| number.wrapping_mul(0x0123_4567_89ab_cdef));
            let mut reference = SipHasher::new_with_keys(3, count);
            words.clone().for_each(|word| reference.write(&word.to_le_bytes()));
            assert_eq!(Key([3, count]).sign(words), reference.finish());
        }
    }
}

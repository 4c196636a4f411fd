//! Addresses and ports, as they stand in packets.

use core::{
    fmt,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use bytemuck::{Pod, Zeroable, cast};

/// An IP address of either family. IPv4 is held as `::ffff:a.b.c.d`, so one code path serves both.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Addr(u64, u64);

impl Addr {
    /// Wraps an IPv6 address.
    pub const fn v6(address: Ipv6Addr) -> Self {
        let bits = address.to_bits();
        #[expect(clippy::cast_possible_truncation, reason = "splits it into halves")]
        Self(((bits >> 64) as u64).to_be(), (bits as u64).to_be())
    }

    /// Wraps an IPv4 address in network order.
    #[inline]
    pub fn v4(address: u32) -> Self {
        Self(0, (0xffff << 32 | u64::from(u32::from_be(address))).to_be())
    }

    /// Whether it is an IPv4 address.
    #[inline]
    pub fn is_v4(self) -> bool {
        self.0 == 0 && u64::from_be(self.1) >> 32 == 0xffff
    }

    /// The address in four words. The last is the whole of an IPv4 address.
    #[inline]
    pub fn words(self) -> [u32; 4] {
        cast(self)
    }

    /// The address as two numbers, the same on hosts of either byte order.
    #[inline]
    pub fn halves(self) -> [u64; 2] {
        [u64::from_be(self.0), u64::from_be(self.1)]
    }

    /// Whether a packet from it can be answered: it is not unspecified, loopback or multicast.
    #[inline]
    pub fn can_be_answered(self) -> bool {
        let [high, low] = self.halves();
        if self.is_v4() {
            !matches!(low >> 24 & 0xff, 0 | 127 | 224..=239) && low & 0xffff_ffff != 0xffff_ffff
        } else {
            high != 0 && high >> 56 != 0xff
        }
    }

    /// The address with a port.
    pub fn with(self, port: Port) -> SocketAddr {
        SocketAddr::new(self.into(), port.get())
    }
}

impl From<IpAddr> for Addr {
    fn from(address: IpAddr) -> Self {
        Self::v6(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        })
    }
}

impl From<Addr> for IpAddr {
    fn from(address: Addr) -> Self {
        Ipv6Addr::from(cast::<_, [u8; 16]>(address)).to_canonical()
    }
}

/// A TCP or UDP port.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Port(u16);

impl Port {
    /// Wraps a port number.
    #[inline]
    pub const fn new(port: u16) -> Self {
        Self(port.to_be())
    }

    /// The port number.
    #[inline]
    pub const fn get(self) -> u16 {
        u16::from_be(self.0)
    }
}

/// A MAC address, aligned so that it is copied in three steps and not six.
#[repr(C, align(2))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Mac(pub [u8; 6]);

impl fmt::Display for Mac {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.0;
        write!(formatter, "{first:02x}")?;
        rest.iter().try_for_each(|byte| write!(formatter, ":{byte:02x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addr(text: &str) -> Addr {
        text.parse::<IpAddr>().unwrap().into()
    }

    #[test]
    fn an_ipv4_address_from_a_packet_equals_the_configured_one() {
        let from_packet = Addr::v4(u32::from_ne_bytes([192, 0, 2, 1]));
        assert_eq!(from_packet, addr("192.0.2.1"));
        assert_eq!(from_packet.words()[3].to_ne_bytes(), [192, 0, 2, 1]);
        assert!(from_packet.is_v4() && !addr("2001:db8::ffff:0:1").is_v4());
    }

    #[test]
    fn only_unicast_sources_are_answered() {
        for text in ["10.0.0.1", "240.0.0.1", "2001:db8::1", "fe80::1"] {
            assert!(addr(text).can_be_answered(), "{text}");
        }
        for text in ["0.0.0.0", "127.0.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "ff02::1"]
        {
            assert!(!addr(text).can_be_answered(), "{text}");
        }
    }
}

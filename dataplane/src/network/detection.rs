//! Asking a link who has an address, by ARP (RFC 5227) and NDP (RFC 4862).

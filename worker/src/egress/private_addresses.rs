//! Whether an allowed name may be reached at the addresses that it resolves to.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use muster_proto::network::Private;

/// What is not the public internet, from IANA's special-purpose registries.
const RESERVED: &[&str] = &[
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
    "::/3",
    "2001::/32",
    "2002::/16",
    "4000::/2",
    "8000::/1",
];

/// The first address that is private, and that the operator has not allowed.
pub fn forbidden(name: &str, addresses: impl IntoIterator<Item = IpAddr>, allowed: &[Private]) -> Option<IpAddr> {
    let is_reserved =
        |address: &IpAddr| RESERVED.iter().any(|it| it.parse().is_ok_and(|it: IpNet| it.contains(address)));
    let is_allowed = |address: &IpAddr| {
        allowed.iter().any(|entry| match entry {
            Private::Network(network) => network.contains(address),
            Private::Name(host) => host.names(name) || host.names(&address.to_string()),
        })
    };
    addresses.into_iter().map(unwrapped).find(|address| is_reserved(address) && !is_allowed(address))
}

/// The IPv4 address that a mapped or NAT64 one stands for.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            Ipv4Addr::from(v6.to_bits() as u32).into()
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refuses(name: &str, addresses: &str, allowed: &[&str]) -> bool {
        let allowed: Vec<Private> = serde_json::from_value(allowed.into()).unwrap();
        forbidden(name, addresses.split(' ').map(|address| address.parse().unwrap()), &allowed).is_some()
    }

    #[test]
    fn a_private_or_link_local_address_is_refused_in_any_spelling() {
        let private = "0.0.0.0 10.1.2.3 100.100.1.1 127.0.0.1 169.254.1.1 172.31.0.1 192.168.0.1 255.255.255.255 \
                       :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:101 2002:a00:1::";
        for address in private.split_whitespace() {
            assert!(refuses("pkg.test", address, &[]), "{address}");
        }
        assert!(!refuses("pkg.test", "203.0.113.7 172.32.0.1 2001:db8::1 64:ff9b::cb00:7107", &[]));
        assert!(refuses("pkg.test", "203.0.113.7 10.0.0.1", &[]), "one private address among public ones");
    }

    #[test]
    fn the_operator_allows_by_network_or_by_name() {
        assert!(!refuses("pkg.test", "10.1.2.3", &["10.1.0.0/16"]));
        assert!(!refuses("pkg.test", "10.1.2.3", &["10.1.2.3"]));
        assert!(!refuses("pkg.corp.test", "10.1.2.3", &["*.corp.test"]));
        assert!(refuses("pkg.test", "10.1.2.3 169.254.1.1", &["10.1.0.0/16", "*.corp.test"]));
    }
}

# shellcheck shell=bash
# The pod network, in the shape that POD_NETWORK names. Sourced by up.sh, in the state directory.
# N is a node's number.

# pod_network N: strict reverse-path filtering and masquerading, as on most real nodes.
pod_network() {
  local n=$1 node=node$1 peer
  on "$node" sysctl -eqw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
    net.ipv4.conf.{all,default,eth0}.rp_filter=1 net.ipv6.conf.default.accept_dad=0 \
    net.bridge.bridge-nf-call-ip{,6}tables=1
  on "$node" nft -f - <<END
table inet pods {
  chain masquerading {
    type nat hook postrouting priority srcnat
    ip saddr 10.244.$n.0/24 ip daddr != 10.244.0.0/16 masquerade
    ip6 saddr fd00:244:$n::/64 ip6 daddr != fd00:244::/32 masquerade
  }
}
END
  # The default route leads to cp, which forwards nothing.
  on "$node" sh -ec 'ip route add default via 10.99.0.1; ip route add default via fd00:99::1'

  route_directly cp "$n"
  [[ $POD_NETWORK != vxlan ]] || add_overlay "$n"
  [[ $POD_NETWORK != asymmetric ]] || add_way_in "$n"
  for peer in $(seq "$NODES"); do
    if ((peer == n)); then
      continue
    elif [[ $POD_NETWORK == vxlan ]]; then
      route_by_overlay "$node" "$peer"
    else
      route_directly "$node" "$peer"
    fi
  done
  cni_config "$n" >"$node/cni/pods.conflist"
}

# route_directly HOST N
route_directly() {
  on "$1" sh -ec "
    ip route add 10.244.$2.0/24 via 10.99.0.1$2
    ip route add fd00:244:$2::/64 via fd00:99::1$2"
}

# As Flannel does it: the device has the first address of the node's range, and learns nothing.
add_overlay() {
  on "node$1" sh -ec "
    ip link add overlay up address 02:00:00:00:01:0$1 \
      type vxlan id 1 dev eth0 local 10.99.0.1$1 dstport 8472 nolearning
    ip address add 10.244.$1.0/32 dev overlay
    ip address add fd00:244:$1::/128 dev overlay"
}

# As Cilium has it: the node's route to its pods leads into one veth, and they answer by other devices.
add_way_in() {
  on "node$1" sh -ec "
    sysctl -eqw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0 \
      net.ipv4.conf.all.arp_ignore=1 net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0
    ip link add cni0 up address 02:00:00:00:01:0$1 type bridge
    ip link add pods_host up type veth peer name pods_net
    ip link set pods_net up master cni0
    ip address add 10.244.$1.254/32 dev pods_host
    ip address add fd00:244:$1::ffff/128 dev pods_host
    ip route add 10.244.$1.0/25 dev pods_host
    ip route add fd00:244:$1::/112 dev pods_host"
}

# route_by_overlay HOST N
route_by_overlay() {
  local mac=02:00:00:00:01:0$2
  on "$1" sh -ec "
    bridge fdb add $mac dev overlay dst 10.99.0.1$2
    ip neighbour add 10.244.$2.0 lladdr $mac dev overlay
    ip neighbour add fd00:244:$2:: lladdr $mac dev overlay
    ip route add 10.244.$2.0/24 via 10.244.$2.0 dev overlay onlink
    ip route add fd00:244:$2::/64 via fd00:244:$2:: dev overlay onlink"
}

cni_config() {
  local plugin='"type": "bridge", "isGateway": true, "hairpinMode": true'
  case $POD_NETWORK in
    routed) plugin='"type": "ptp"' ;;
    vxlan) plugin+=', "mtu": 1450' ;;
  esac
  cat <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{$plugin, "ipam": {
  "type": "host-local",
  "ranges": [[{"subnet": "10.244.$1.0/24"}], [{"subnet": "fd00:244:$1::/64"}]],
  "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}}]}
END
}

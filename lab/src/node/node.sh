#!/bin/sh
# Makes a node's namespaces and becomes its containerd. It runs inside the lab's own namespaces, in the node's folder.
set -eu
name=$1 gateway=$2 address=$3 pods=$4 cgroup=$5

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mkdir -p "/sys/fs/cgroup$cgroup"
    parent=$(dirname "/sys/fs/cgroup$cgroup")
    sed 's/[a-z]\+/+&/g' "$parent/cgroup.controllers" >"$parent/cgroup.subtree_control"
else
    for hierarchy in /sys/fs/cgroup/*/; do
        mkdir -p "$hierarchy$cgroup"
    done
fi

ip netns add "$name"
ip link add "$name" up type veth peer name eth0 netns "$name"
ip address add "$gateway" peer "$address" dev "$name"
ip route add "$pods" via "$address"
ip -n "$name" link set lo up
ip -n "$name" link set eth0 up
ip -n "$name" address add "$address" peer "$gateway" dev eth0
ip -n "$name" route add default via "$gateway"
# Or a packet for a pod that has gone would go round between the node and the gateway.
ip -n "$name" route add unreachable "$pods"

exec nsenter --net="/run/netns/$name" unshare --mount --uts sh -eu <<'NODE'
for folder in /run /var/lib /var/log; do
    mount -t tmpfs -o mode=755 tmpfs "$folder"
done
# No namespace covers these, and the kubelet insists on setting them. It gets copies.
for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    copy=$(mktemp -p /run)
    cat "/proc/sys/$setting" >"$copy"
    mount --bind "$copy" "/proc/sys/$setting"
done
mount --make-rshared /
exec containerd --config containerd.toml
NODE

"""`python -m testbed.servers.node.sandbox COMMAND…` runs a command where it can start a node and leave nothing behind.

The command gets its own network, mounts, processes and cgroups. It has no route out, so the programs and images
are fetched and built first.
"""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from testbed.servers import tools
from testbed.servers.node import container_images
from testbed.servers.processes import wait_for

HOST_NAME = "testbed-node"
BRIDGE, ADDRESS = "pods", "10.88.0.1"
POD_RANGE, SERVICE_RANGE = "10.88.0.0/24", "10.96.0.0/24"
# In memory, and gone with the sandbox.
STATE = Path("/run/node")

_CGROUPS = Path("/sys/fs/cgroup")
_PROGRAMS = ("etcd", "kube-apiserver", "kubectl", "crane", "coredns", "helm")
_PACKAGES = (
    *("containerd", "runc", "libseccomp2", "containernetworking-plugins"),
    *("iptables", "libip4tc2", "libip6tc2", "libxtables12", "libnftnl11", "libnetfilter-conntrack3", "libnfnetlink0"),
    *("iproute2", "libbpf1", "libbsd0", "libcap2", "libelf1", "libmd0", "libmnl0", "netbase"),
)

# This shell stays as PID 1, to reap orphans. When it ends, the kernel ends all else.
_SET_UP = f"""
set -eu
runtime=$0 hierarchies=$1
shift

mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p {STATE}/bin
for folder in /etc /var/lib /var/log; do
  layer={STATE}/overlays$folder
  mkdir -p $layer/upper $layer/work
  mount -t overlay overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work $folder
done
cp "$runtime"/etc/protocols /etc
/sbin/ldconfig -X "$runtime"/lib/*-linux-gnu "$runtime"/usr/lib/*-linux-gnu
for name in iptables iptables-save iptables-restore; do
  ln -s "$runtime"/usr/sbin/xtables-legacy-multi {STATE}/bin/$name
done
export PATH="{STATE}/bin:$runtime/usr/bin:$runtime/usr/sbin:$runtime/bin:$PATH"
export XTABLES_LIBDIR="$(echo "$runtime"/usr/lib/*-linux-gnu/xtables)"

mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs {_CGROUPS}
for hierarchy in $hierarchies; do
  mkdir {_CGROUPS}/${{hierarchy#name=}}
  mount -t cgroup -o $hierarchy cgroup {_CGROUPS}/${{hierarchy#name=}}
done

echo {HOST_NAME} >/proc/sys/kernel/hostname
# Only the network's settings belong to the sandbox. The kubelet insists on four others, so it is shown plain files.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
  file=$(mktemp -p {STATE})
  echo ${{setting#*=}} >$file
  mount --bind $file /proc/sys/${{setting%=*}}
done
mount --make-rshared /

ip link set lo up
# A bridge with no address of its own takes one from its ports, and so would change it as Pods come and go.
ip link add {BRIDGE} address 02:00:00:00:00:01 type bridge
ip address add {ADDRESS}/24 dev {BRIDGE}
ip link set {BRIDGE} up
ip route add {SERVICE_RANGE} dev {BRIDGE}
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

"$@"
exit $?
"""


def runtime_root():
    """Where containerd, runc, the CNI plugins and the network's tools are unpacked."""
    return tools.debian_root("node", _PACKAGES)


def _own_cgroups():
    """The folder of this process's cgroup in each v1 hierarchy, by that hierarchy's controllers."""
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {name: _CGROUPS / name.removeprefix("name=") / path.lstrip("/") for _, name, path in entries if name}


@contextmanager
def _child_cgroups(parents):
    """Children of our own cgroups, so that the limits on this process hold for the node too."""
    children = [parent / f"{HOST_NAME}-{os.getpid()}" for parent in parents]
    try:
        for child in children:
            child.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (child / name).exists():
                    (child / name).write_text((child.parent / name).read_text())
        yield children
    finally:
        wait_for(lambda: all(map(_remove_cgroup, children)), "the node's cgroups to empty", 60)


def _remove_cgroup(root):
    for folder, _, _ in os.walk(root, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
    return not root.exists()


def main(command):
    if os.geteuid() != 0:
        sys.exit("A node needs root. Run this as root.")
    parents = _own_cgroups()
    if "memory" not in parents:
        sys.exit("The test node needs cgroup v1. Boot a virtual machine with systemd.unified_cgroup_hierarchy=0.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for program in _PROGRAMS:
        tools.tool(program)
    set_up = ["sh", "-c", _SET_UP, runtime_root(), " ".join(parents)]
    container_images.build_archive()
    namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
    with _child_cgroups(parents.values()) as cgroups:
        return subprocess.call(
            ["unshare", *namespaces, "--fork", "--kill-child", "--mount-proc", *set_up, *command],
            preexec_fn=lambda: [(cgroup / "cgroup.procs").write_text("0") for cgroup in cgroups],
        )


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)

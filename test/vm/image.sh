#!/usr/bin/env bash
# Builds the guest's kernel and disk into the folder given, from this machine's own Debian sources.
# The tests cache the result under a hash of this file, so all that shapes the guest belongs here.
set -euo pipefail

out=$1
suite=bookworm
packages=(
	linux-image-cloud-amd64 tiny-initramfs kmod
	systemd systemd-sysv dbus dbus-user-session libpam-systemd qemu-guest-agent
	docker.io apparmor podman crun catatonit iptables iproute2
	postgresql busybox-static procps
)

find_mirror() {
	# shellcheck disable=SC2016 # apt expands it.
	apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' 'Created-By: Packages' | sed -n 1p
}
[[ -n $(find_mirror) ]] || apt-get update -qq
mirror=$(find_mirror)
if [[ -z $mirror ]]; then
	echo "apt knows no Debian mirror: build the guest on a Debian machine" >&2
	exit 1
fi

root=$(mktemp -d "$out/root.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# The kernel has its NVMe driver and ext4 built in, so it needs no initial RAM disk.
# shellcheck disable=SC2016 # mmdebstrap gives a hook the root as $1.
INITRD=No mmdebstrap --quiet --variant=apt --architectures=amd64 --include="${packages[*]}" \
	--dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--essential-hook='mkdir -p "$1/etc/postgresql-common"' \
	--essential-hook='echo create_main_cluster = false >"$1/etc/postgresql-common/createcluster.conf"' \
	"$suite" "$root" "$mirror"

echo guest >"$root/etc/hostname"
echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
: >"$root/etc/apt/sources.list"
od -An -N16 -tx1 /dev/urandom | tr -d ' ' >"$root/etc/machine-id"
chroot "$root" useradd --create-home --uid 1000 alice

# The tests reach the guest through QEMU's guest agent. Its own unit waits for udev, which slows an emulated boot.
printf '%s\n' virtio_pci virtio_console >"$root/etc/modules-load.d/virtio.conf"
cat >"$root/etc/systemd/system/tests.service" <<'UNIT'
[Unit]
Description=Commands from the tests
After=systemd-modules-load.service

[Service]
ExecStart=/bin/sh -c 'exec /usr/sbin/qemu-ga --path /dev/vport*'
Restart=always

[Install]
WantedBy=multi-user.target
UNIT
chroot "$root" systemctl --quiet enable tests.service
chroot "$root" systemctl --quiet mask qemu-guest-agent.service postgresql.service \
	systemd-udevd.service systemd-udev-trigger.service systemd-udevd-{control,kernel}.socket \
	apparmor.service modprobe@.service getty.target serial-getty@.service timers.target e2scrub_reap.service
chroot "$root" systemctl --quiet disable podman.service podman.socket podman-restart.service podman-auto-update.service

# No image can be pulled, so the guest has the files of two, to import.
images=$root/opt/images
mkdir -p "$images"/busybox/{bin,etc,tmp}
chmod 1777 "$images/busybox/tmp"
cp "$root/bin/busybox" "$images/busybox/bin/"
chroot "$images/busybox" /bin/busybox --install -s /bin
cp "$root"/etc/{passwd,group} "$images/busybox/etc/"
cp -a "$images/busybox" "$images/postgres"
chroot "$root" bash -euo pipefail <<'SCRIPT'
files=(/usr/lib/postgresql/*/bin/postgres)
libraries=$(ldd "${files[@]}" | grep -o '/[^ ]* (' | cut -d' ' -f1 | sort -u)
cp --parents --dereference "${files[@]}" $libraries /opt/images/postgres

# An empty database is copied from this one, since initdb is slow under emulation.
install -d -o postgres /opt/empty-database
runuser -u postgres -- env -i /usr/lib/postgresql/*/bin/initdb --no-sync --auth trust --wal-segsize 1 /opt/empty-database >/dev/null
echo 'host all all all trust' >>/opt/empty-database/pg_hba.conf
chmod -R a+rX /opt/empty-database

cp --parents --archive /opt/empty-database /usr/share/postgresql /usr/share/zoneinfo/{UTC,Etc} /opt/images/postgres
install -d -m 700 -o postgres -g postgres /opt/images/postgres/var/lib/postgresql/data
SCRIPT
for image in busybox postgres; do
	tar -C "$images/$image" --numeric-owner -cf "$images/$image.tar" .
	rm -r "${images:?}/$image"
done

cp "$root"/boot/vmlinuz-* "$out/kernel"
mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$out/disk" 8G

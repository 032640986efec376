//go:build system

package lab

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

const faultChain = "add table inet faults\nadd chain inet faults input { type filter hook input priority 0; }\n"

// Ignore has the machine drop every packet from others. Its own still reach them.
func (m *Machine) Ignore(others ...*Machine) { m.Lose(100, others...) }

// Lose has the machine drop a share of the packets from others, at random.
func (m *Machine) Lose(percent int, others ...*Machine) {
	rules := faultChain
	for _, other := range others {
		rules += fmt.Sprintf("add rule inet faults input iifname eth0 ip saddr %s numgen random mod 100 <= %d drop\n",
			other.Address, percent-1)
	}
	m.feed(rules, "nft", "-f", "-")
}

// Partition cuts some machines off from all the others, both ways.
func (l *Lab) Partition(side ...*Machine) {
	inside := map[*Machine]bool{}
	for _, m := range side {
		inside[m] = true
	}
	for _, m := range l.machines {
		var across []*Machine
		for _, other := range l.machines {
			if inside[other] != inside[m] {
				across = append(across, other)
			}
		}
		m.Ignore(across...)
	}
}

// Heal ends every fault of the network.
func (l *Lab) Heal() {
	for _, m := range l.machines {
		m.feed(faultChain+"delete table inet faults\n", "nft", "-f", "-")
	}
}

// Disk is a small file system that holds a machine's data directory.
type Disk struct {
	lab     *Lab
	ballast string
}

// SmallDisk puts the machine's data directory on a file system of its own. Call it before the daemon's first start.
func (m *Machine) SmallDisk(mebibytes int) Disk {
	l, mount := m.lab, m.lab.Path(m.Name+".disk")
	l.Must(os.Mkdir(mount, 0o700))
	l.Must(syscall.Mount("tmpfs", mount, "tmpfs", 0, fmt.Sprintf("size=%dm", mebibytes)))
	l.Must(errors.Join(os.Mkdir(mount+"/data", 0o700), os.Mkdir(l.Path(m.Name), 0o700)))
	l.Must(syscall.Mount(mount+"/data", l.Path(m.Name), "", syscall.MS_BIND, ""))
	l.T.Cleanup(func() {
		l.Must(errors.Join(syscall.Unmount(l.Path(m.Name), syscall.MNT_DETACH),
			syscall.Unmount(mount, syscall.MNT_DETACH)))
	})
	return Disk{l, mount + "/ballast"}
}

// Fill takes all the room that is left.
func (d Disk) Fill() {
	file, err := os.OpenFile(d.ballast, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	d.lab.Must(err)
	defer file.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		d.lab.Must(err)
	}
}

// Free gives back what Fill took.
func (d Disk) Free() { d.lab.Must(os.Remove(d.ballast)) }

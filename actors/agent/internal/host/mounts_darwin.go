package host

import "golang.org/x/sys/unix"

// MountPoints lists where something is mounted, without touching any of those places.
func MountPoints() (points []string, err error) {
	count, err := unix.Getfsstat(nil, unix.MNT_NOWAIT)
	if err != nil {
		return nil, err
	}
	mounts := make([]unix.Statfs_t, count)
	count, err = unix.Getfsstat(mounts, unix.MNT_NOWAIT)
	if err != nil {
		return nil, err
	}
	for _, mount := range mounts[:count] {
		points = append(points, unix.ByteSliceToString(mount.Mntonname[:]))
	}
	return points, nil
}

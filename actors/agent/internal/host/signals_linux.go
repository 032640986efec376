package host

import (
	"bytes"
	"math/big"
	"unsafe"

	"golang.org/x/sys/unix"
)

// HeedSignals gives every signal that this process ignores its default action. It goes straight to the
// kernel, since neither os/signal nor libc touches signals 32 to 34, which libc keeps for itself. glibc's
// posix_spawn leaves some of them ignored, and so they are in whatever make starts.
func HeedSignals() {
	status, _ := readProc("/proc/self/status")
	_, rest, _ := bytes.Cut(status, []byte("\nSigIgn:\t"))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	ignored, ok := new(big.Int).SetString(string(digits), 16)
	if !ok {
		return
	}
	// The kernel's sigaction differs between architectures, but on each it fits here and zeros are the default.
	var action [8]uint64
	setBytes := uintptr(len(digits) / 2)
	for bit := range ignored.BitLen() {
		if ignored.Bit(bit) == 1 {
			// It cannot fail for a signal that could be ignored.
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(bit+1), uintptr(unsafe.Pointer(&action)), 0, setBytes, 0, 0)
		}
	}
}

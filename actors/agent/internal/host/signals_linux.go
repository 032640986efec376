package host

import (
	"math/big"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ResetIgnoredSignals gives every signal that this process ignores its default action. It calls the kernel directly,
// since neither os/signal nor libc touches signals 32 to 34, which libc keeps for itself. glibc's posix_spawn leaves
// some of those ignored, for example in every program that make starts.
func ResetIgnoredSignals() {
	digits := strings.Join(procField(os.Getpid(), "status", "SigIgn:"), "")
	ignored, ok := new(big.Int).SetString(digits, 16)
	if !ok {
		return
	}
	// The kernel's sigaction differs between architectures, but on each it fits here and zeros are the default.
	var action [8]uint64
	setBytes := uintptr(len(digits) / 2)
	for bit := range ignored.BitLen() {
		if ignored.Bit(bit) == 1 {
			// It cannot fail for a signal that could be ignored.
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION,
				uintptr(bit+1), uintptr(unsafe.Pointer(&action)), 0, setBytes, 0, 0)
		}
	}
}

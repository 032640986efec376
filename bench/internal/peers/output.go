//go:build linux

package peers

import (
	"context"
	"fmt"
	"hash/crc32"
	"os/exec"
	"path/filepath"

	"github.com/troupe/troupe/bench/internal/lab"
)

// outputRow times one task that floods a pipe, beside the same program with nothing in between.
func outputRow(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	lines := fmt.Sprint(l.Size(20_000_000, 100_000))
	var want *uint32
	// Every run must print what the first did, and the second is always the bare program's.
	timeFlood := func(name string, args ...string) timedRun {
		return func(ctx context.Context, _ int) (float64, error) {
			sum := crc32.NewIEEE()
			took, err := timeCommand(exec.CommandContext(ctx, name, args...), sum)
			if want == nil {
				want = new(sum.Sum32())
			}
			if err == nil && sum.Sum32() != *want {
				return 0, fmt.Errorf("the output of %s differs from that of the first run", filepath.Base(name))
			}
			return took, err
		}
	}
	return inTurns(ctx, l, "output", timeFlood(l.Troupe, "run", "--local", "--", "seq", lines), timeFlood("seq", lines))
}

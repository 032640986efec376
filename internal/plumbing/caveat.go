package plumbing

import (
	"strings"

	"github.com/troupe/troupe/messages"
)

// A driver's caveat is stored and sent as a sentence, which is all that agents and keepers of earlier releases and
// the drivers of other programs give. One about limits begins with one of these. After SomeLimitsNotEnforced it
// names the limits, as Troupe, the kernel or a container engine calls them.
const (
	NoLimitsEnforced      = "no limits are enforced"
	SomeLimitsNotEnforced = "some limits are not enforced"
)

// UnenforcedLimits says which kinds of limit a driver does not enforce.
type UnenforcedLimits struct{ CPU, Memory, Processes bool }

// UnenforcedLimitsOf reads a driver's caveat. One that names no limit is taken to be about all of them.
func UnenforcedLimitsOf(caveat string) UnenforcedLimits {
	var named UnenforcedLimits
	if detail, partial := strings.CutPrefix(strings.ToLower(caveat), "some limits"); partial {
		named.CPU = strings.Contains(detail, "cpu")
		named.Memory = strings.Contains(detail, "memory") || strings.Contains(detail, "swap")
		named.Processes = strings.Contains(detail, "pids") || strings.Contains(detail, "processes")
	}
	if caveat != "" && named == (UnenforcedLimits{}) {
		return UnenforcedLimits{CPU: true, Memory: true, Processes: true}
	}
	return named
}

// Affects reports whether any of the limits that are set would not be enforced.
func (u UnenforcedLimits) Affects(limits messages.Limits) bool {
	return u.CPU && limits.CPUMillis > 0 || u.Memory && limits.MemoryBytes > 0 || u.Processes && limits.Processes > 0
}

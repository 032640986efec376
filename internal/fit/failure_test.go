package fit

import "testing"

func TestEveryReasonHasItsOwnName(t *testing.T) {
	names := map[string]bool{Failure(0).String(): true}
	for reason := Unreachable; reason <= PortTaken; reason <<= 1 {
		if names[reason.String()] {
			t.Errorf("reason %d repeats the name %q", reason, reason)
		}
		names[reason.String()] = true
	}
	if got := (LacksCPU | LacksMemory).String(); got != "lacks CPU" {
		t.Errorf("two reasons are named %q, want the first", got)
	}
}

package keeper

import (
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

// No timer is set in this test, as if the machine had only just woken.
func TestRenewalAfterAnUnnoticedExpiryRevivesNothing(t *testing.T) {
	k, err := recoveredKeeper(t, layout.Dir(t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	queued := &task{launch: &wire.Launch{}}
	k.addLive(queued, queued.launch)
	k.lease.holders[queued] = *stopOf(&wire.Stop{Reason: "expired"})
	k.lease.end = host.Uptime()
	k.renew(host.Uptime() + time.Hour)
	k.lease.timer.Stop()
	if !queued.ended() || queued.status.Reason != "expired" {
		t.Errorf("got %v", queued.status)
	}
}

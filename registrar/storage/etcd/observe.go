package etcd

import (
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
)

// leadership is what a member knows of who leads.
type leadership interface {
	MemberID() types.ID
	Leader() types.ID
	LeaderChangedNotify() <-chan struct{}
	StoppingNotify() <-chan struct{}
}

func observe(server leadership, notify func(leading bool)) (cancel func()) {
	// The channel is taken before the state is read, so that no change falls between them.
	changed := server.LeaderChangedNotify()
	leading := leads(server)
	notify(leading)

	cancelled := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		// etcd announces a new leader, but not that one has stepped down for want of a quorum.
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		for running := true; running; {
			select {
			case <-cancelled:
				return
			case <-server.StoppingNotify():
				running = false
			case <-changed:
				changed = server.LeaderChangedNotify()
			case <-ticker.C:
			}
			if now := leads(server); now != leading {
				leading = now
				notify(leading)
			}
		}
	})
	return sync.OnceFunc(func() {
		close(cancelled)
		watcher.Wait()
	})
}

func leads(server leadership) bool {
	select {
	case <-server.StoppingNotify():
		return false
	default:
		return server.Leader() == server.MemberID()
	}
}

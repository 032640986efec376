package etcd

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

// shared is the [storage.Shared] of both a Store and a Client. Its Load fails with [storage.ErrCompacted] if another
// server's compaction overtakes it, and can then be repeated.
type shared struct {
	layoutLog
	kv     *kv
	client *clientv3.Client
	state  actorstate.Store
}

type layoutLog layout.Unwatched

func newShared(kv *kv, client *clientv3.Client) shared {
	return shared{layoutLog: layout.New(kv, limits), kv: kv, client: client, state: newState(kv)}
}

// Watch implements [storage.Shared].
func (s shared) Watch(notify func()) (cancel func()) {
	ctx, cancel := context.WithCancel(s.kv.ctx)
	go watch(ctx, s.client, s.kv.prefix+layout.HeadKey, notify)
	return cancel
}

// rewatchInterval is the pause before a watch that etcd ended is made again.
const rewatchInterval = 100 * time.Millisecond

// watch calls notify when a key changes, until ctx ends. It also calls it each time that a watch
// begins, which covers whatever happened while there was none.
func watch(ctx context.Context, client *clientv3.Client, key string, notify func()) {
	for ctx.Err() == nil {
		// A member that is cut off from its leader hears of no changes, so it must end the watch.
		once, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
		watcher := client.Watcher
		if client.Username != "" {
			// A stream keeps the token that it began with, which may have expired. So each watch gets its own.
			watcher = clientv3.NewWatcher(client)
		}
		for response := range watcher.Watch(once, key, clientv3.WithCreatedNotify()) {
			if response.Err() == nil && ctx.Err() == nil {
				notify()
			}
		}
		cancel()
		if watcher != client.Watcher {
			_ = watcher.Close() // Its only watch has ended.
		}
		retry.Sleep(ctx, rewatchInterval)
	}
}

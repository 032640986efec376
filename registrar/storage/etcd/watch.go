package etcd

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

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
		pause(ctx, rewatchInterval)
	}
}

// pause waits for a time, or until ctx ends.
func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

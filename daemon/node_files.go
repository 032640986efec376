package daemon

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/blobhttp"
	"github.com/troupe/troupe/messages"
)

// nodePatience is how long a node's call for blobs keeps trying. It outlasts an election.
const nodePatience = 10 * time.Second

// openStager makes what brings files to the tasks of the process driver and some others, and stores their outputs.
func (n *node) openStager(others map[string]driver.Driver, servers []string) driver.Stager {
	drivers := map[string]driver.Driver{messages.ProcessDriver: n.driver}
	maps.Copy(drivers, others)
	store, jobOutputs := n.connectBlobs(servers)
	n.stager = agent.NewStager(agent.StagerConfig{
		Store: store, JobOutputs: jobOutputs, Drivers: drivers, CacheDir: n.path(cacheDir),
		CacheBytes: n.config.Node.CacheBytes, DropOutputs: n.config.Node.DropOutputs && n.dir == nil,
		Logger: n.log.Named("files"),
	})
	n.onClose(n.stager.Close)
	return n.stager
}

// connectBlobs gives an agent its way to the blobs. Only that of a Dev stays inside the process.
func (n *node) connectBlobs(servers []string) (blob.Store, blob.JobOutputs) {
	if n.config.Role == Dev {
		return checkedStore{n.server.blobs}, n.server.jobOutputs
	}
	// Nodes spread over the servers, except that a server's own agent begins with that server.
	turn := rand.Int()
	client := blobhttp.NewClient(blobhttp.ClientConfig{
		TLS: n.self.TLS, Patience: nodePatience,
		Servers: func() []string {
			var known []string
			if agent := n.running.Load(); agent != nil {
				known = agent.Servers()
			}
			if n.server != nil || len(known) == 0 {
				return slices.Concat(servers, known)
			}
			return slices.Concat(known[turn%len(known):], known, servers)
		},
	})
	n.onClose(client.Close)
	return client, client.JobOutputs
}

// checkedStore does for a caller in the server's process what the client does for one on another machine.
type checkedStore struct{ blob.Store }

func (s checkedStore) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	return s.Store.Get(ctx, ids, func(b blob.Blob) error {
		if err := b.Check(); err != nil {
			return err
		}
		return use(b)
	})
}

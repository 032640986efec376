// Package daemon runs a server, an agent or both in this process, with their stores and listeners.
//
// With a data directory it is durable, and a later start adopts the tasks that an earlier one left.
// Without one it keeps its state in memory, and nothing outlives the process, however that ends.
//
// # The data directory
//
//	daemon.json          the role, the name, the addresses, and the outside etcd if there is one
//	pki/                 keys and certificates: the authority's, the server's and the agent's
//	etcd/                a server's registry
//	admin.yaml, ca.pem   for a server's clients
//	journal.db           an agent's tasks
//	keepers              the keepers that may still have processes
//	tasks/, containers/  the files of its two drivers
//
// A directory belongs to a cluster from the moment that daemon.json says so. Before that it holds no
// registry and no tasks, so a first start that failed or was killed binds the next one to nothing.
package daemon

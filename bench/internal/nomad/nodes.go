package nomad

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"

	"github.com/vmihailenco/msgpack/v5"
)

// A fake node is as large as one of Troupe's simulated nodes.
const (
	nodeCores, coreMHz = 32, 1000
	nodeMemoryMiB      = 64 << 10
	nodeDiskMiB        = 1 << 20
)

// rpcMode is the first byte of a connection that carries plain calls.
const rpcMode = 1

type header struct {
	ServiceMethod string
	Seq           int
	Error         string `msgpack:",omitempty"`
}

type registration struct {
	Region string
	Node   node
}

type node struct {
	ID, SecretID, Name, Datacenter, NodePool, Status string

	Attributes        map[string]string
	Drivers           map[string]driver
	NodeResources     resources
	ReservedResources struct{}
}

type driver struct{ Detected, Healthy bool }

type resources struct {
	Processors struct{ Topology topology }
	Memory     struct{ MemoryMB int }
	Disk       struct{ DiskMB int }
	Networks   []network
}

type topology struct {
	Nodes     []uint8
	Distances [][]uint8
	Cores     []core
}

type core struct {
	ID, BaseSpeed int
	// Grade is true for a core that is built for performance.
	Grade bool
}

type network struct{ Mode, Device, IP, CIDR string }

func fakeNode(name, version string) node {
	n := node{
		ID: newUUID(), SecretID: newUUID(), Name: name, Datacenter: datacenter, NodePool: "default", Status: "ready",
		Attributes: map[string]string{"kernel.name": "linux", "nomad.version": version},
		Drivers:    map[string]driver{"raw_exec": {Detected: true, Healthy: true}},
	}
	processors := topology{Nodes: []uint8{0}, Distances: [][]uint8{{10}}}
	for id := range nodeCores {
		processors.Cores = append(processors.Cores, core{ID: id, BaseSpeed: coreMHz, Grade: true})
	}
	has := &n.NodeResources
	has.Processors.Topology, has.Memory.MemoryMB, has.Disk.DiskMB = processors, nodeMemoryMiB, nodeDiskMiB
	has.Networks = []network{{Mode: "host", Device: "lo", IP: "127.0.0.1", CIDR: "127.0.0.1/32"}}
	return n
}

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// registerNodes makes the call with which a client joins, once for each node. They never call again.
func (c *Cluster) registerNodes(ctx context.Context, count int) error {
	self, err := get[struct {
		Member struct{ Tags struct{ Build string } }
	}](ctx, c, c.servers[0], "/v1/agent/self")
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address(c.servers[0].RPCPort()))
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	requests, answers := bufio.NewWriter(conn), msgpack.NewDecoder(conn)
	encoder := msgpack.NewEncoder(requests)
	if err := requests.WriteByte(rpcMode); err != nil {
		return err
	}
	for i := range count {
		body := registration{Region: "global", Node: fakeNode(fmt.Sprint("node", i), self.Member.Tags.Build)}
		var answer header
		err := errors.Join(encoder.Encode(header{ServiceMethod: "Node.Register", Seq: i}), encoder.Encode(body),
			requests.Flush(), answers.Decode(&answer), answers.Skip())
		if err != nil {
			return fmt.Errorf("register a node: %w", err)
		}
		if answer.Error != "" {
			return fmt.Errorf("a node was refused: %s", answer.Error)
		}
	}
	ready, err := c.readyNodes(ctx)
	if err == nil && ready != count {
		err = fmt.Errorf("%d nodes are ready, not %d", ready, count)
	}
	return err
}

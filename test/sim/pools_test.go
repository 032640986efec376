package sim

import (
	"context"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
)

func TestAnExhaustedPoolIsNamedAndEnlargingItStartsTheRest(t *testing.T) {
	cidr := func(network string) *messages.Pool { return &messages.Pool{Kind: &messages.Pool_Cidr{Cidr: network}} }
	ports := func(last uint32) *messages.Pool {
		return &messages.Pool{Kind: &messages.Pool_Ports{Ports: &messages.PortRange{First: 9000, Last: last}}}
	}
	for name, sizes := range map[string][2]*messages.Pool{
		"addresses": {cidr("192.0.2.0/30"), cidr("192.0.2.0/29")},
		"ports":     {ports(9001), ports(9003)},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			c.addNode(2)
			c.apply(pool(name, sizes[0]), service("web", "", count(4), claims(name)))
			c.world.Advance(time.Minute)
			status := c.status("web")
			expect(t, "the service", summary(status), "running: 2 running, 2 waiting, 0 succeeded, 0 failed")
			expectText(t, status.Reason, "pool "+name+" is exhausted: 0 of 2 free")
			expectText(t, c.tasks("web")[3].Reason, "pool "+name+" is exhausted")

			c.apply(pool(name, sizes[1]))
			c.wait("web")
			expect(t, "its runs", c.runLog.text("web"), "0/1:running 1/1:running 2/1:running 3/1:running")
		})
	}
}

func storedBytes(t *testing.T, store storage.Storage) (size int) {
	t.Helper()
	_, err := store.Load(context.Background(), func(part storage.Part) error {
		size += len(part.Data)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return size
}

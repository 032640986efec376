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
			expect(t, "its runs", c.ledger.text("web"), "0/1:running 1/1:running 2/1:running 3/1:running")
		})
	}
}

func storedBytes(t *testing.T, store storage.Storage) (size int) {
	t.Helper()
	if _, err := store.Load(context.Background(), func(part storage.Part) error { size += len(part.Data); return nil }); err != nil {
		t.Fatal(err)
	}
	return size
}

func TestTenThousandCrashesLeaveFiveRecordsASlot(t *testing.T) {
	t.Parallel()
	const slots, crashes = 8, 10_000
	c := newCluster(t, 1)
	n := c.addNode(2)
	c.apply(service("flaky", "takes=10ms fails=1", count(slots), noDelay))

	// Events stop adding up at 10,000, so the level shows in the crashes after those.
	var peaks [3]int
	for phase := range peaks {
		for step := range 10 {
			target := phase*crashes + (step+1)*crashes/10
			c.until("more crashes", func() bool { return len(c.ledger.runs) >= target })
			perSlot := map[uint64]int{}
			for _, task := range c.tasks("flaky") {
				perSlot[task.Slot]++
				if perSlot[task.Slot] > 5 {
					t.Fatalf("slot %d has more than five records after %d crashes", task.Slot, target)
				}
			}
			if n.driver.Outputs() > 10*slots || n.driver.Held() > 5*slots || c.world.Timers() > 100 {
				t.Fatalf("after %d crashes: output of %d tasks, %d held, %d timers", target, n.driver.Outputs(), n.driver.Held(), c.world.Timers())
			}
			peaks[phase] = max(peaks[phase], storedBytes(t, c.store)+storedBytes(t, n.journal))
		}
	}
	if peaks[2] > peaks[1]*5/4 {
		t.Fatalf("what is stored keeps growing: peaks of %v bytes", peaks)
	}
}

func TestDependenciesStartInOrder(t *testing.T) {
	stack := func(migration, web string) []part {
		return []part{service("web", web, count(2), after("migrate")), job("migrate", migration, after("db")), service("db", "")}
	}
	c := newCluster(t, 1)
	c.addNode(2)
	c.apply(stack("takes=1s", "v=1")...)
	c.until("the migration runs", func() bool { return c.ledger.running["migrate"] == 1 })
	expectText(t, c.status("web").Reason, "waits for migrate to succeed (0 of 1 done)")
	c.wait("web")
	expect(t, "the order", c.ledger.order(), "db migrate web web")

	// The next release's migration fails, and the last release goes on serving.
	c.apply(stack("takes=1s fails=1", "v=2")...)
	web := c.wait("web")
	expect(t, "readiness", web.Readiness, messages.Readiness_READINESS_NEVER)
	expectText(t, web.Reason, "waits for migrate, which has failed")
	c.world.Advance(time.Minute)
	expect(t, "web's runs", c.ledger.text("web"), "0/1:running 1/1:running")

	c.apply(stack("takes=2s", "v=2")...)
	expect(t, "readiness", c.wait("web").Readiness, messages.Readiness_READINESS_READY)
	expect(t, "web's runs", c.ledger.text("web"), "0/1:running 0/1:stopped 1/1:running 1/1:stopped")
	expect(t, "web's tasks at once, with one successor", c.ledger.most["web"], 3)

	refusal, _ := c.send(requestOf("cycle", service("db", "", after("web")))).(*messages.Failure)
	expectText(t, refusal.GetMessage(), "db → web → migrate → db is a cycle")
	expect(t, "db's revision", c.status("db").Revision, 1)
}

func TestAFailedMigrationHoldsAFirstStart(t *testing.T) {
	c := newCluster(t, 1)
	c.addNode(2)
	c.apply(job("migrate", "takes=1s fails=1"), service("web", "", after("migrate")), job("smoke", "takes=1s", after("web")))
	expectText(t, c.wait("smoke").Reason, "waits for web, which waits for migrate, which has failed")
	expect(t, "the order", c.ledger.order(), "migrate")
}

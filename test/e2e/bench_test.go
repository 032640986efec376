package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

// BenchmarkElectionsWhileBusy counts the changes of leader while two busy processes for each core
// compete with the servers. An iteration is ten writes, over a second. Run it with -benchtime 60x.
func BenchmarkElectionsWhileBusy(b *testing.B) {
	c := clusterFor(b)
	c.addServers("s2", "s3")
	c.addAgents("a1")
	client := c.client()
	b.Cleanup(client.Close)
	version := func() uint64 {
		reply, err := client.ListServers(b.Context(), &messages.ListServersRequest{})
		c.must(err)
		return reply.Version
	}
	for range 2 * runtime.NumCPU() {
		// It ends by itself if the benchmark is killed.
		busy := exec.Command("/bin/sh", "-c", fmt.Sprintf("while kill -0 %d; do :; done", os.Getpid()))
		c.must(busy.Start())
		b.Cleanup(func() {
			c.must(busy.Process.Signal(syscall.SIGKILL))
			_ = busy.Wait() // It reports the signal.
		})
	}

	// Every leader begins with a write, even one that follows itself, and nothing else writes here.
	before, writes := version(), uint64(0)
	var slowest time.Duration
	for pace := time.Tick(100 * time.Millisecond); b.Loop(); {
		for range 10 {
			<-pace
			began := time.Now()
			_, err := client.Apply(b.Context(), declarePool(fmt.Sprint("p", writes)))
			c.must(err)
			slowest, writes = max(slowest, time.Since(began)), writes+1
		}
	}
	after := version()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(after-before-writes), "elections")
	b.ReportMetric(slowest.Seconds(), "slowest-write-s")

	leader, _ := c.leader()
	c.kill(leader.Name)
	c.leader()
	if version() == after {
		b.Fatal("an election left no trace in the version, so the count means nothing")
	}
}

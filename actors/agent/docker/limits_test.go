package docker

import (
	"strings"
	"testing"
)

func TestLimitsThatTheEngineCannotEnforceAreInTheCaveatAndTheLog(t *testing.T) {
	r := newFixture(t)
	r.engine.do(func() { r.engine.info.MemoryLimit = false })
	r.must(r.Probe(t.Context()))
	const caveat = "some limits are not enforced: the container engine cannot limit memory on this machine"
	expect(t, "caveat", r.Caveat(), caveat)
	r.running(1, plain)
	expect(t, "the log of a task without that limit", r.output(), "")
	r.running(2, plain+` resources {memory_bytes: 8388608}`)
	expect(t, "log", r.output(), "3"+caveat+"|")

	r.engine.do(func() { r.engine.podman = "4.3.1" })
	r.restartEngine()
	r.must(r.Probe(t.Context()))
	expect(t, "Podman's caveat", r.Caveat(), strings.Replace(caveat, "memory", "CPU", 1))
}

func TestTheEnginesWarningsArePassedOn(t *testing.T) {
	r := newFixture(t)
	r.must(r.Probe(t.Context()))
	expect(t, "caveat", r.Caveat(), "")
	r.engine.do(func() { r.engine.warnings = []string{"Another platform.", "Memory limited without swap."} })
	r.running(1, plain)
	expect(t, "log", r.output(), "3the container engine warns: Another platform.|"+
		"3the container engine warns: Memory limited without swap.|")
	expect(t, "caveat", r.Caveat(), "some limits are not enforced: Memory limited without swap.")
}

func TestMemoryIsNeverLoweredInPlace(t *testing.T) {
	for before, want := range map[string]string{"memory_bytes: 67108864": "67108864", "": "0"} {
		r := fixtureOn(t, newFake(t))
		r.running(1, plain+` resources {`+before+`}`)
		r.running(1, plain+` resources {memory_bytes: 8388608 processes: 9}`)
		r.await("the other limit", func() bool { return r.engine.containers["id1"].HostConfig.PidsLimit == 9 })
		r.engine.only(func(c *container) { expect(t, "memory", c.HostConfig.Memory, want) })
		expect(t, "log", r.output(), "3its lower limit of 8 MiB of memory applies from its next start|")
	}
}

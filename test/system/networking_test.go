//go:build system

package system

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/echo"
	"github.com/troupe/troupe/test/internal/lab"
)

// The tasks and the clients of these tests are this program.
func init() { echo.Main() }

func TestAClusterPortIsRefusedFromOutsideAndAPublicOneIsNot(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	a1, a2 := l.Agent("a1"), l.Agent("a2")
	l.Apply(fmt.Sprintf(`troupe: 1
services:
  db: {command: %[1]s, placement: {node: a1}, ports: {echo: {publish: 5432, protocol: [tcp, udp]}}}
  web: {command: %[1]s, placement: {node: a1}, ports: {echo: {publish: 80, protocol: [tcp, udp], scope: public}}}
`, echo.Command()), "--wait")
	self, err := os.Executable()
	l.Must(err)
	// A reply must come from the address that was called, which this one would not be by default.
	second := a2.Address[:strings.LastIndex(a2.Address, ".")] + ".200"
	a2.Command("ip", "address", "add", second+"/24", "dev", "eth0").Start().Exits(0)

	inside := func(m *lab.Machine, network, address string) {
		l.Await(fmt.Sprintf("an answer on %s to %s over %s", m.Name, address, network), func() bool {
			return strings.HasPrefix(m.Command(self, "echo", "ask", network, address).Start().Wait().Stdout.String(),
				"a1 ")
		})
	}
	for _, network := range []string{"tcp", "udp"} {
		for _, m := range []*lab.Machine{a1, a2} {
			inside(m, network, "127.0.0.1:5432")
			inside(m, network, "127.0.0.1:80")
		}
		for _, host := range []string{a1.Address, a2.Address, second} {
			if answer, err := echo.Ask(network, host+":80", time.Minute); !strings.HasPrefix(answer, "a1 ") {
				t.Errorf("from outside, the public port of %s over %s gave %q, %v", host, network, answer, err)
			}
			// The second port is that of DNS.
			for _, address := range []string{host + ":5432", host + ":4853"} {
				answer, err := echo.Ask(network, address, time.Minute)
				if !strings.Contains(fmt.Sprint(err), "connection refused") {
					t.Errorf("from outside, %s over %s gave %q, %v", address, network, answer, err)
				}
			}
		}
	}
	if answer, err := echo.Ask("tcp", a1.Address+":4850", time.Minute); err == nil {
		t.Errorf("without a certificate, the relay gave %q", answer)
	}

	l.Partition(l.Machine("s1"))
	inside(a2, "tcp", "127.0.0.1:5432")
}

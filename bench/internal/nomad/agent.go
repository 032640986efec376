// Package nomad runs Nomad as the benchmarks' peer, and talks to it through its public protocols.
package nomad

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/troupe/troupe/bench/internal/lab"
)

// The network is the benchmark's own, so every port is free.
const firstPort, portsEach = 4646, 3

// agent is a process of Nomad: a server, or a client if it expects no servers.
type agent struct {
	*lab.Process
	Name, Data string
	Port       int
	Expect     int
	// Join is the first server, unless this is it.
	Join *agent
	// Patient keeps the server from expiring nodes that send no heartbeats.
	Patient bool
}

func address(port int) string { return fmt.Sprint("127.0.0.1:", port) }

func (a *agent) RPCPort() int  { return a.Port + 1 }
func (a *agent) SerfPort() int { return a.Port + 2 }

// config turns off everything that would look beyond the machine, and the limits that would throttle
// a load generator. Storage and timing keep their defaults.
var config = template.Must(template.New("").Funcs(template.FuncMap{
	"address": address,
	"mhz":     func() int { return lab.AgentCPUs * 1000 },
	"mib":     func() int { return lab.AgentMiB },
}).Parse(`
name = "{{.Name}}"
data_dir = {{printf "%q" .Data}}
bind_addr = "127.0.0.1"
ports { http = {{.Port}}, rpc = {{.RPCPort}}, serf = {{.SerfPort}} }
advertise { http = "{{address .Port}}", rpc = "{{address .RPCPort}}", serf = "{{address .SerfPort}}" }
limits { rpc_max_conns_per_client = 0, http_max_conns_per_client = 0 }

disable_update_check = true
consul { server_auto_join = false, client_auto_join = false, auto_advertise = false }

client {
	enabled = {{not .Expect}}
	{{if not .Expect}}servers = ["{{address .Join.RPCPort}}"]{{end}}
	options {
		"driver.allowlist" = "raw_exec"
		"fingerprint.denylist" = "consul,vault,env_aws,env_azure,env_digitalocean,env_gce"
	}
	network_interface = "lo"
	memory_total_mb = {{mib}}
	cpu_total_compute = {{mhz}}
	gc_disk_usage_threshold = 99
	gc_max_allocs = 5000
}
plugin "raw_exec" { config { enabled = true } }

{{if .Expect}}
server {
	enabled = true
	bootstrap_expect = {{.Expect}}
	{{with .Join}}server_join { retry_join = ["{{address .SerfPort}}"], retry_interval = "100ms" }{{end}}
	{{if .Patient}}heartbeat_grace = "1h", min_heartbeat_ttl = "1h"{{end}}
}
{{end}}
`))

func (a *agent) start(l *lab.Lab, program string) (err error) {
	if err := checkNetwork(); err != nil {
		return err
	}
	a.Data = filepath.Join(l.Dir, a.Name)
	var text strings.Builder
	if err := config.Execute(&text, a); err != nil {
		return err
	}
	if err := os.WriteFile(a.Data+".hcl", []byte(text.String()), 0o600); err != nil {
		return err
	}
	command := exec.Command(program, "agent", "-config", a.Data+".hcl")
	// The user's variables could name a real cluster, Consul or a proxy.
	command.Env = []string{"CHECKPOINT_DISABLE=1", "PATH=" + os.Getenv("PATH"), "HOME=" + l.Dir, "TMPDIR=" + l.Dir}
	a.Process, err = l.Start(a.Name, command)
	return err
}

func checkNetwork() error {
	devices, err := net.Interfaces()
	for _, device := range devices {
		if device.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp {
			return fmt.Errorf("this network has %s, and Nomad runs only where there is nothing but loopback",
				device.Name)
		}
	}
	return err
}

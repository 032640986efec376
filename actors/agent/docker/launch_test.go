package docker

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

func TestCommandAndEntrypoint(t *testing.T) {
	r := newFixture(t)
	r.engine.do(func() { r.engine.image.Config.Cmd = []string{"serve"} })
	for template, want := range map[string]string{
		plain:                       `[] [] false`,
		plain + ` argv: ["a", "b"]`: `[] ["a" "b"] false`,
		plain + ` shell: "a b"`:     `["/bin/sh" "-c" "a b"] [] true`,
		`container {image: "app:1" entrypoint {}} argv: "a"`:             `[""] ["a"] false`,
		`container {image: "app:1" entrypoint {argv: "e"}} shell: "a"`:   `["e"] ["/bin/sh" "-c" "a"] true`,
		`container {image: "app:1" entrypoint {}}`:                       `[""] ["serve"] false`,
		`container {image: "app:1" entrypoint {argv: "e"}}`:              `["e"] [] false`,
		`container {image: "app:1" entrypoint {shell: "e f"}} argv: "a"`: `["/bin/sh" "-c" "e f" "sh"] ["a"] true`,
	} {
		r.running(1, template)
		r.engine.only(func(c *container) {
			entrypoint := c.Entrypoint
			if c.HostConfig.Init {
				entrypoint = entrypoint[len(shellCommand("", "TERM")):]
			}
			expect(t, template, fmt.Sprintf("%q %q %v", entrypoint, c.Cmd, c.HostConfig.Init), want)
		})
		r.must(r.Prune(t.Context(), []*messages.TaskRef{ref(1)}))
		r.engine.do(func() { clear(r.engine.containers) })
	}
}

func TestAContainerGetsWhatItsSpecSays(t *testing.T) {
	r := newFixture(t)
	launch := r.launch(1, `container {image: "app:1" mounts {volume: "data" target: "/data"}
		mounts {path: "/etc/ssl" target: "/ssl" read_only: true}}
		user: "web:staff" workdir: "/srv" resources {cpu_millis: 500 memory_bytes: 8388608 processes: 9}
		ports {name: "http" target: 80} ports {name: "sql" publications {number: 5432}}`)
	launch.Env = []string{"A=1", "CUDA_VISIBLE_DEVICES=2,3", "TROUPE_DEVICES_GPU=2,3"}
	launch.Ports = []*messages.Port{{Name: "http", Number: 21000}, {Name: "sql", Number: 22000}}
	launch.Volumes = []*messages.Volume{{Name: "data", EngineName: "v0"}}
	launch.Files = []driver.File{
		{Name: "/etc/a.conf", Content: []byte("a"), Mode: 0o644}, {Name: "key", Content: []byte("k"), Mode: 0o600},
	}
	r.run(launch).becomes(running, "")
	r.engine.only(func(c *container) {
		host := c.HostConfig
		expect(t, "user and directory", c.User+" "+c.WorkingDir, "web:staff /srv")
		expect(t, "variables", c.Env, "[A=1 TROUPE_DEVICES_GPU=2,3 CUDA_VISIBLE_DEVICES=0,1]")
		expect(t, "cards", host.DeviceRequests, "[{ [2 3] [[gpu]]}]")
		expect(t, "limits", host.Limits, "{8388608 8388608 100000 50000 9}")
		expect(t, "mounts", host.Mounts, "[{volume v0 /data false} {bind /etc/ssl /ssl true}]")
		expect(t, "ports", host.PortBindings,
			"map[22000/tcp:[{127.0.0.1 22000}] 22000/udp:[{127.0.0.1 22000}] 80/tcp:[{ 21000}] 80/udp:[{ 21000}]]")
		expect(t, "files", c.files, "map[app/key:70:50 600 k etc/a.conf:70:50 644 a]")
		expect(t, "DNS", fmt.Sprint(host.DNS, host.DNSSearch), "[172.18.0.1] [shop.troupe]")
		expect(t, "aliases of a service that is published",
			c.NetworkingConfig.EndpointsConfig[host.NetworkMode].Aliases, "[]")
		expect(t, "volumes", r.engine.volumeNames(), "[v0]")
	})
}

func TestEachNamespaceHasANetworkWhileItHasContainers(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	r.engine.only(func(c *container) {
		expect(t, "aliases", c.NetworkingConfig.EndpointsConfig[c.HostConfig.NetworkMode].Aliases,
			"[web web.shop.troupe]")
	})
	r.running(2, plain)
	other := r.launch(3, plain)
	other.Spec.Namespace = "a@b"
	r.run(other).becomes(running, "")
	r.engine.do(func() { expect(t, "networks", len(r.engine.networks), "2") })

	r.must(r.Prune(t.Context(), []*messages.TaskRef{ref(3)}))
	r.crash()
	r.bridges.Delete("172.18.0.1")
	r.open()
	r.must(r.Probe(t.Context()))
	r.await("the network in use to be served again, and the other to go", func() bool {
		namespace, _ := r.bridges.Load("172.18.0.1")
		_, stale := r.bridges.Load("172.19.0.1")
		return namespace == "shop" && !stale && len(r.engine.networks) == 1
	})
}

func TestAVolumeThatHasGoneIsNotMadeAgain(t *testing.T) {
	r := newFixture(t)
	launch := r.launch(1, `container {image: "app:1" mounts {volume: "data" target: "/data"}}`)
	launch.Volumes = []*messages.Volume{{Name: "data", EngineName: "v0", Used: true}}
	r.run(launch).becomes(failure, "troupe volume forget data")
	r.engine.do(func() { expect(t, "volumes and containers", len(r.engine.volumes)+r.engine.created, "0") })
}

func TestAPullShowsItsProgressAndLogsIn(t *testing.T) {
	r := newFixture(t)
	pulling := make(chan struct{})
	r.engine.do(func() {
		r.engine.pulling = pulling
		r.engine.login = `{"username":"me","password":"p:w","serveraddress":"r.example:5000"}`
	})
	r.run(r.launch(1, `container {image: "r.example:5000/app"}`)).becomes(failure,
		"cannot pull r.example:5000/app: unauthorized; if the image is private, set registry_auth")

	private := func(id uint64, secret string) watched {
		launch := r.launch(id, `container {image: "r.example:5000/app" registry_auth: "login" always_pull: true}`)
		launch.Secrets = map[string][]byte{"login": []byte(secret)}
		return r.run(launch)
	}
	private(2, "me:wrong").becomes(failure, "check secret login")
	reason := private(3, "hunter2").becomes(failure, "neither USER:PASSWORD").Reason
	if strings.Contains(reason, "hunter2") {
		t.Errorf("the secret is in %q", reason)
	}
	private(4, `{"auths": {"other.example": {"auth": "bWU6cDp3"}}}`).becomes(failure, "a password for r.example:5000")

	halted := private(5, "me:p:w\n")
	halted.becomes(starting, "pulling r.example:5000/app: 1 MiB of 4 MiB, 1 of 2 layers done")
	r.must(r.Stop(t.Context(), ref(5), driver.Stop{Signal: "TERM", State: stopped, Reason: "enough"}))
	halted.becomes(stopped, "enough")

	close(pulling)
	private(6, `{"auths": {"https://r.example:5000/v1/": {"auth": "bWU6cDp3"}}}`).becomes(running, "")
	r.engine.do(func() { expect(t, "images", r.engine.images, "map[app:1:true r.example:5000/app:latest:true]") })
}

func TestRegistryOfAnImage(t *testing.T) {
	for image, want := range map[string]string{
		"nginx:1.27": dockerHub, "team/app": dockerHub, "index.docker.io/a": dockerHub,
		"localhost/a": "localhost", "h:5000/a/b": "h:5000",
	} {
		expect(t, image, registryOf(image), want)
	}
}

func TestAStartThatIsRefusedSaysWhy(t *testing.T) {
	r := newFixture(t)
	r.engine.do(func() {
		r.engine.onStart = func(_ *container, w http.ResponseWriter) {
			refuse(w, http.StatusBadRequest,
				`OCI runtime create failed: unable to start container process: exec: "x": not found: unknown`)
		}
	})
	expect(t, "reason", r.run(r.launch(1, plain)).becomes(failure, "").Reason, `cannot start: exec: "x": not found`)
	launch := r.launch(2, plain+` user: "nobody"`)
	launch.Files = []driver.File{{Name: "/a"}}
	r.run(launch).becomes(failure, `the image has no "nobody" in /etc/passwd`)
	r.await("what was left to be removed", func() bool {
		r.engine.Unlock()
		r.must(r.Probe(t.Context()))
		r.engine.Lock()
		return len(r.engine.containers) == 0
	})
}

func TestAContainerKeepsTheHostsSearchDomains(t *testing.T) {
	file := filepath.Join(t.TempDir(), "resolv.conf")
	r := newFixture(t, func(c *Config) { c.resolvConf = file })
	const host = "domain old.example\nsearch a.example b.example # c.example\noptions timeout:1 ndots:0\n"
	r.must(os.WriteFile(file, []byte(host), 0o600))
	r.running(1, plain)
	r.engine.only(func(c *container) {
		expect(t, "domains", c.HostConfig.DNSSearch, "[shop.troupe a.example b.example]")
		expect(t, "options", c.HostConfig.DNSOptions, "[ndots:1 timeout:1]")
	})
}

func TestUnderPodmanATaskGetsItsCardsOrFails(t *testing.T) {
	r := newFixture(t)
	with := func(id uint64, version string) watched {
		r.engine.do(func() { r.engine.podman = version })
		launch := r.launch(id, plain)
		launch.Env = []string{"TROUPE_DEVICES_GPU=2,GPU-ab"}
		return r.run(launch)
	}
	with(1, "4.9.3").becomes(failure, "Podman before 5.4 cannot give a GPU")
	with(2, "5.10.0-dev").becomes(running, "")
	r.engine.only(func(c *container) {
		expect(t, "cards", c.HostConfig.DeviceRequests, "[{cdi [nvidia.com/gpu=2 nvidia.com/gpu=GPU-ab] [[gpu]]}]")
	})
}

func TestASocketThatRefusesIsNotTakenForNoEngine(t *testing.T) {
	r := newFixture(t)
	r.engine.listener.(*net.UnixListener).SetUnlinkOnClose(false)
	r.engine.down()
	expect(t, "problem", r.Probe(t.Context()), r.engine.socket+" exists, but nothing listens there: start the engine")
}

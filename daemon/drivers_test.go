package daemon

import (
	"strings"
	"testing"
)

func TestWhereAnEngineIsLookedFor(t *testing.T) {
	const usual = "/var/run/docker.sock /run/podman/podman.sock"
	for _, c := range []struct{ flag, troupe, docker, want string }{
		{want: usual},
		{docker: "unix:///a", want: "/a"},
		{docker: "tcp://elsewhere:2375", want: usual},
		{troupe: "/b", docker: "unix:///a", want: "/b"},
		{troupe: "off", docker: "unix:///a"},
		{flag: "/c", troupe: "off", want: "/c"},
		{flag: "off", troupe: "/b"},
		{troupe: "ssh://elsewhere", want: "refused"},
	} {
		sockets, err := EngineSockets(c.flag, func(name string) string {
			return map[string]string{"TROUPE_DOCKER_HOST": c.troupe, "DOCKER_HOST": c.docker}[name]
		})
		got := strings.Join(sockets, " ")
		if err != nil {
			got = "refused"
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

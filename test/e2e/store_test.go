package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/etcdtest"
)

func (c *cluster) awaitAlive(want map[string]bool) {
	type liveness struct {
		Name  string
		Alive bool
	}
	awaitLook(c, fmt.Sprint("the servers to be alive as in ", want), func(servers []liveness) bool {
		got := map[string]bool{}
		for _, s := range servers {
			got[s.Name] = s.Alive
		}
		return maps.Equal(got, want)
	}, "servers")
}

func TestServersShowsWhichAreAlive(t *testing.T) {
	c := newCluster(t)
	c.addServers("s2", "s3")
	c.awaitAlive(map[string]bool{"s1": true, "s2": true, "s3": true})
	c.signal(syscall.SIGSTOP, "s3")
	c.awaitAlive(map[string]bool{"s1": true, "s2": true, "s3": false})
	c.signal(syscall.SIGCONT, "s3")
	c.kill("s2")
	c.awaitAlive(map[string]bool{"s1": true, "s2": false, "s3": true})
	c.run(0, "servers").prints("ALIVE", " no ")
	c.kill("s3")
	c.awaitAlive(map[string]bool{"s1": true, "s2": false, "s3": false})
}

func TestServerRolledBackToASnapshotSaysWhatToDo(t *testing.T) {
	// The leader must stay the same, or it would not remember what the follower had.
	c := newCluster(t, "--election-timeout", "5s")
	c.addServers("s2", "s3")
	c.kill("s3")
	c.must(os.CopyFS(c.path("snapshot"), os.DirFS(c.path("s3/etcd"))))
	c.restart("s3")
	c.daemons["s3"].says("ready at")
	c.token("viewer")
	c.awaitServing(look[[]server](c.world, "servers")...)
	c.kill("s3")
	c.must(os.RemoveAll(c.path("s3/etcd")))
	c.must(os.Rename(c.path("snapshot"), c.path("s3/etcd")))
	c.restart("s3")
	rolledBack := c.daemons["s3"].wait().says("rolled back to a snapshot", "`troupe server rm` this server")
	if rolledBack.cmd.ProcessState.Success() || strings.Contains(rolledBack.stderr.String(), "goroutine ") {
		t.Errorf("it panicked, or exited 0:\n%s", rolledBack)
	}
}

// fill applies services that cannot be compressed, and returns the command that is refused.
func (c *cluster) fill() *process {
	for i := range 100 {
		text := "troupe: 1\nservices:\n"
		for j := range 5 {
			noise := make([]byte, 300<<10)
			_, _ = rand.Read(noise) // It never fails.
			text += fmt.Sprintf("  s%d-%d: {command: 'true', replicas: 0, files: {noise: {content: '%s'}}}\n", i, j,
				base64.StdEncoding.EncodeToString(noise))
		}
		c.write("large.yaml", text)
		if p := c.start("apply", "large.yaml").wait(); !p.cmd.ProcessState.Success() {
			return p
		}
	}
	c.t.Fatalf("etcd never became full")
	return nil
}

func TestAFullBuiltInEtcdIsReportedAsFull(t *testing.T) {
	c := newCluster(t, "--etcd-quota", "16MiB")
	c.fill().exits(3).says("etcd is full", "--etcd-quota")
	c.kill("s1")
	c.launch(c.serverArgs("s1", "--etcd-quota", "1GiB")...).says("ready at")
	c.run(0, "rm", "s0-0")
}

func outsideFlags(endpoint string, files etcdtest.TLSFiles, more ...string) []string {
	return append([]string{
		"--etcd", endpoint, "--etcd-ca", files.CAFile, "--etcd-cert", files.CertFile, "--etcd-key", files.KeyFile,
	}, more...)
}

func TestAFullOutsideEtcdIsReportedAsFull(t *testing.T) {
	c := newCluster(t, outsideFlags(etcdtest.Start(t, func(c *embed.Config) { c.QuotaBackendBytes = 1 << 20 }))...)
	c.addServers("s2")
	_, followers := c.leader()
	c.fill().exits(3).says("etcd is full", "alarm disarm")
	write := c.start("stop", "s0-0", c.via(followers...))
	c.daemons[followers[0].Name].says("etcd is full")
	c.awaitAlive(map[string]bool{"s1": true, "s2": true})
	follower := c.daemons[followers[0].Name].says("can reach no leader")
	if strings.Contains(follower.stderr.String(), "no quorum: this server can reach no leader") {
		t.Errorf("the follower's log blames the quorum:\n%s", follower)
	}
	if strings.Contains(write.exits(3).says("etcd is full").stderr.String(), "quorum") {
		t.Errorf("it blames the quorum:\n%s", write)
	}
}

// requirePasswords turns authentication on, with a user "troupe" who may use the keys under /troupe.
func requirePasswords(t *testing.T, endpoint string, files etcdtest.TLSFiles, password string) {
	must := func(_ any, err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	secure, err := transport.TLSInfo{
		CertFile: files.CertFile, KeyFile: files.KeyFile, TrustedCAFile: files.CAFile,
	}.ClientConfig()
	must(nil, err)
	admin, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, TLS: secure, Logger: zap.NewNop()})
	must(nil, err)
	defer admin.Close()
	for _, name := range []string{"root", "troupe"} {
		must(admin.UserAdd(t.Context(), name, password))
		must(admin.RoleAdd(t.Context(), name))
		must(admin.UserGrantRole(t.Context(), name, name))
	}
	must(admin.RoleGrantPermission(t.Context(), "troupe", "/troupe", clientv3.GetPrefixRangeEnd("/troupe"),
		clientv3.PermissionType(clientv3.PermReadWrite)))
	must(admin.AuthEnable(t.Context()))
}

func TestAnOutsideEtcdWithPasswords(t *testing.T) {
	t.Parallel()
	const password = "correct horse"
	endpoint, files := etcdtest.Start(t)
	requirePasswords(t, endpoint, files, password)
	signIn := []string{"--etcd-user", "troupe", "--etcd-password-file", "password"}
	c := emptyCluster(t, outsideFlags(endpoint, files, "--log-level", "trace")...)
	c.env = append(c.env, "TROUPE_CONFIG="+c.path("s1/admin.yaml"))
	refused := func(words string, flags ...string) {
		if p := c.start(c.serverArgs("s1", flags...)...).wait().says(words); p.cmd.ProcessState.Success() {
			t.Errorf("it exited 0:\n%s", p)
		}
	}
	refused("give a user")
	refused("give --etcd-user", "--etcd", "https://troupe:"+password+"@127.0.0.1:1")
	refused("cannot read --etcd-password-file", "--etcd-user", "troupe", "--etcd-password-file", password)
	c.write("password", password+" battery\n")
	refused(`no user "troupe" with that password`, signIn...)
	c.write("password", password+"\n")
	refused("denies access to the keys under /other/", append(signIn, "--etcd-prefix", "/other")...)

	c.flags = append(c.flags, signIn...)
	c.launch(c.serverArgs("s1")...).says("ready at")
	c.addServers("s2")
	c.applyFile("troupe: 1\npools:\n  seats: {count: 1}\n")
	c.awaitAdmin("s1", 2)
	c.kill("s1")
	c.run(0, "backup", "backup")
	c.run(0, slices.Concat([]string{
		"restore", "backup", "--data-dir", "r1", "--etcd-prefix", "/troupe2",
	}, outsideFlags(endpoint, files, signIn...))...)
	c.launch("server", "--data-dir", "r1", "--listen", "127.0.0.1:0").says("ready at")
	c.run(0, "pools", "--config", "r1/admin.yaml").prints("seats")

	for _, p := range c.started {
		if strings.Contains(p.stdout.String()+p.stderr.String(), password) {
			t.Errorf("the password was printed:\n%s", p)
		}
	}
	if holders := c.holders(password, ""); !slices.Equal(holders, []string{c.path("password")}) {
		t.Errorf("the password is in %q", holders)
	}
}

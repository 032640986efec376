package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/blobhttp"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

// blobsVia returns the store as the holder of a token reaches it through some servers.
func (c *cluster) blobsVia(t *testing.T, token string, names ...string) blob.Store {
	config := api.ClientConfig{Token: token, LeaderPatience: deadline}
	for _, name := range names {
		config.Servers = append(config.Servers, c.adminOf(name).Servers[0])
	}
	client, err := api.NewClient(config)
	c.must(err)
	t.Cleanup(client.Close)
	return client.Blobs()
}

// storedCopies returns the files in which a server has some text.
func (c *cluster) storedCopies(server, text string) (paths []string) {
	packs, err := filepath.Glob(c.path(server + "/blobs/*.pack"))
	c.must(err)
	for _, path := range packs {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// spoil changes a server's copy of some text, in place.
func (c *cluster) spoil(server, text string) {
	for _, path := range c.storedCopies(server, text) {
		data, err := os.ReadFile(path)
		c.must(err)
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		c.must(err)
		_, err = file.WriteAt([]byte("?"), int64(bytes.Index(data, []byte(text))))
		c.must(err)
		c.must(file.Close())
	}
}

func (c *cluster) awaitCopy(text string, servers ...string) {
	for _, name := range servers {
		c.await(name+" to have "+text, func() bool { return len(c.storedCopies(name, text)) > 0 })
	}
}

func TestBlobsOutliveDamageAndEveryServerThatHadThem(t *testing.T) {
	c := newCluster(t)
	ctx := t.Context()
	token := c.token("admin")
	c.write("input.txt", "an input of a service")
	c.applyFile("troupe: 1\nservices:\n  web: {command: sleep 600, inputs: [input.txt]}\n")
	// Nothing refers to these, as to the outputs of a task that has yet to report.
	blobs := []blob.Blob{blob.New([]byte("put on the first server"))}
	c.must(c.blobsVia(t, token, "s1").Put(ctx, blobs))

	c.addServers("s2", "s3")
	c.awaitCopy("an input of a service", "s2", "s3")
	c.spoil("s2", "an input of a service")
	input := []blob.ID{blob.Sum([]byte("an input of a service"))}
	c.must(c.blobsVia(t, token, "s2").Get(ctx, input, blob.Blob.Check))
	c.daemons["s2"].says("a stored file is damaged")
	c.awaitCopy("an input of a service", "s2")

	store := c.blobsVia(t, token, "s3", "s2", "s1")
	for i := range 20 {
		if i == 10 {
			c.signal(syscall.SIGKILL, "s3")
		}
		blobs = append(blobs, blob.New(fmt.Append(nil, "put while a server is killed ", i)))
		c.must(store.Put(ctx, blobs[len(blobs)-1:]))
	}
	c.daemons["s3"].wait()
	c.restart("s3")
	c.daemons["s3"].says("ready at")

	c.env = append(c.env, "TROUPE_CONFIG="+c.path("s3/admin.yaml"))
	for _, name := range []string{"s1", "s2"} {
		c.run(0, "server", "rm", name)
		c.daemons[name].wait()
	}
	c.must(c.blobsVia(t, token, "s3").Get(ctx, append(input, blob.IDs(blobs)...), blob.Blob.Check))
}

func TestWhoMayReachBlobs(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	blobs := []blob.Blob{blob.New([]byte("text"))}
	member, err := pki.OpenMember(c.path("a1/pki"), "agent")
	c.must(err)
	address := c.adminOf("s1").Servers[0]
	node := blobhttp.NewClient(blobhttp.ClientConfig{Servers: func() []string { return []string{address} }, TLS: member.TLS})
	defer node.Close()
	expect := func(who string, store blob.Store, want string) {
		var wrong []string
		for call, err := range map[string]error{
			"put": store.Put(t.Context(), blobs),
			"get": store.Get(t.Context(), blob.IDs(blobs), blob.Blob.Check),
		} {
			if err != nil && messages.AsFailure(err).Retryable() {
				t.Errorf("%s: %s failed, and was not refused: %v", who, call, err)
			}
			if (err == nil) != strings.Contains(want, call) {
				wrong = append(wrong, fmt.Sprint(call, ": ", err))
			}
		}
		if len(wrong) > 0 {
			t.Errorf("%s should be allowed %q, and got %v", who, want, wrong)
		}
	}
	expect("a node", node, "put get")
	expect("a node that asks as a server", node.Peer(address, ""), "")
	for role, want := range map[string]string{"admin": "put get", "viewer": "get", "agent": "", "server": ""} {
		expect("a token of the role "+role, c.blobsVia(t, c.token(role), "s1"), want)
	}
	c.kill("a1")
	c.run(0, "node", "rm", "a1")
	expect("a node that was removed", node, "")
}

func TestALostInputIsNamedAndApplyingAgainMendsIt(t *testing.T) {
	c := newCluster(t)
	const text = "the only copy"
	id := blob.Sum([]byte(text)).String()
	c.write("input.txt", text)
	c.write("job.yaml", "troupe: 1\njobs:\n  show: {command: cat input.txt, inputs: [input.txt], restart: {max_attempts: 1}}\n")
	c.run(0, "apply", "job.yaml")
	c.run(0, "backup", "file.backup").says("it leaves out", "inputs and outputs")
	c.spoil("s1", text)
	c.addAgents("a1")
	expectNamed := func(id string) {
		awaitLook(c, "the blob to be named", func(tasks []task) bool {
			return len(tasks) > 0 && strings.Contains(tasks[0].Reason, id) && strings.Contains(tasks[0].Reason, "again")
		}, "tasks", "show")
	}
	mend := func() {
		c.run(0, "apply", "job.yaml")
		c.run(0, "rerun", "show", "--failed")
		c.run(0, "run", "job.yaml")
		c.run(0, "logs", "show").prints(text)
	}
	expectNamed(id)
	mend()

	address := c.adminOf("s1").Servers[0]
	c.kill("s1", "a1")
	c.run(0, "restore", "file.backup", "--data-dir", "copied")
	c.must(os.CopyFS(c.path("copied/blobs"), os.DirFS(c.path("s1/blobs"))))
	c.launch(c.serverArgs("copied", "--listen", address)...).says("ready at")
	input := []blob.ID{blob.Sum([]byte(text))}
	c.must(c.blobsVia(t, c.adminOf("copied").Token, "copied").Get(t.Context(), input, blob.Blob.Check))
	c.kill("copied")

	c.run(0, "restore", "file.backup", "--data-dir", "s2").says("holds no inputs or outputs")
	c.launch(c.serverArgs("s2", "--listen", address)...).says("ready at", "no intact copy is left")
	c.addAgents("a2")
	expectNamed("no intact copy is left")
	mend()
}

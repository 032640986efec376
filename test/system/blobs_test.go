//go:build system

package system

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/bucket"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

// showFile runs a job of its own name that is sent a file with some text, and prints it.
func showFile(l *lab.Lab, name, text string) *program.Process {
	l.Write(name+".txt", text)
	return l.Command(l.Program, "run", "--name", name, "--send", name+".txt", "--", "cat", name+".txt").Start()
}

func TestFilesLeaveRoomForTheRegistryOnAServersDisk(t *testing.T) {
	l := lab.New(t)
	l.Machine("s1").SmallDisk(300)
	server := l.Servers("s1")[0]
	l.Agent("a1")
	large := make([]byte, 100<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large) // It never fails.
	l.Must(os.WriteFile(l.Path("large"), large, 0o600))

	l.Run(1, "run", "--send", "large", "--", "true").Says("no room to store files", "server s1", "make room")
	var space syscall.Statfs_t
	l.Must(syscall.Statfs(l.Path("s1"), &space))
	if free := int64(space.Bavail) * space.Bsize; free < 120<<20 {
		t.Errorf("only %d MiB are free", free>>20)
	}
	l.Run(0, "run", "--", "echo", "still at work").Prints("still at work")

	l.Must(syscall.Mount("", l.Path("s1.disk"), "", syscall.MS_REMOUNT, "size=500m"))
	l.Run(0, "run", "--send", "large", "--", "wc", "-c", "large").Prints(fmt.Sprint(len(large)))
	if !server.Daemon.Running() {
		t.Error("the server has exited")
	}
}

func TestResultsThatWentWithANodeAreNamedAndItsOutputsStillArrive(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	agent := l.Agent("a1")
	l.Run(0, "run", "--name", "job", "--collect", "made", "--", "sh", "-c", "echo stored >made; echo printed")
	agent.PowerOff()
	l.Run(0, "node", "rm", "a1")

	l.Run(1, "results", "job", "out").Says("job slot 0", "its output is missing", "out/job/0.incomplete")
	if _, err := os.Stat(l.Path("out/job/0")); err == nil {
		t.Error("a slot that is not whole has its usual name")
	}
	if got := l.Lines("out/job/0.incomplete/files/made"); !slices.Equal(got, []string{"stored"}) {
		t.Errorf("the output came back as %q", got)
	}

	l.Agent("a2")
	l.Run(0, "rerun", "job")
	l.Run(0, "wait", "job")
	l.Run(0, "results", "job", "out")
	if left, _ := filepath.Glob(l.Path("out/job/*")); len(left) != 1 || len(l.Lines("out/job/0/stdout")) != 1 {
		t.Errorf("the results are %q", left)
	}
}

// The parts share one bucket, which takes long to start.
func TestABucketHoldsTheFiles(t *testing.T) {
	l := lab.New(t)
	b := l.Bucket()
	checkBucketStore(l, b)

	// A cluster that began on its disks moves to the bucket one server at a time.
	servers := l.Servers("s1", "s2")
	s1, s2 := servers[0], servers[1]
	agent := l.Agent("a1")
	showFile(l, "first", "sent to the disks").Exits(0).Prints("sent to the disks")
	relaunch := func(m *lab.Machine, flags ...string) *program.Process {
		if m.Daemon.Running() {
			m.Daemon.Signal(syscall.SIGTERM).Wait()
		}
		return m.Launch("server", flags...)
	}
	relaunch(s1, "--blobs", "http://"+b.Address+":1/files").Exits(1).Says("--blobs", "connection refused")
	relaunch(s1, "--blobs", b.URL).Says("ready at")
	showFile(l, "second", "sent to servers that differ").Exits(0).Prints("sent to servers that differ")
	relaunch(s2, "--blobs", b.URL).Says("ready at")
	l.Await("the disks to be emptied", func() bool {
		packs, _ := filepath.Glob(l.Path("s?/blobs/*"))
		return len(packs) == 0
	})
	first := []blob.ID{blob.Sum([]byte("sent to the disks"))}
	l.Must(l.Client(s2).Blobs().Get(t.Context(), first, blob.Blob.Check))

	relaunch(s2, "--blobs", "disks").Says("ready at")
	relaunch(s2, "--blobs", b.URL).Says("ready at")
	l.Run(0, "server", "rm", "s2")
	relaunch(s1, "--blobs", b.URL+"/elsewhere").Exits(2).Says("would leave files behind", b.URL)
	relaunch(s1).Says("ready at")

	// An outage holds up inputs and outputs, and other work goes on.
	b.Daemon.Signal(syscall.SIGSTOP)
	sending := showFile(l, "third", "sent during an outage")
	storing := l.Command(l.Program, "run", "--name", "fourth", "--collect", "made", "--results", "out", "--",
		"sh", "-c", "echo stored during an outage >made; echo done >$0", l.Path("fourth.done")).Start()
	l.Await("the task to write its output", func() bool { return len(l.Lines("fourth.done")) > 0 })
	l.Run(0, "run", "--", "true")
	if status := lab.Look[lab.Status](l, "status", "fourth"); status.Succeeded > 0 || !sending.Running() {
		t.Errorf("files were stored while the bucket was frozen: %+v\n%s", status, sending)
	}
	b.Daemon.Signal(syscall.SIGCONT)
	sending.Exits(0).Prints("sent during an outage")
	storing.Exits(0)
	if got := l.Lines("out/fourth/0/files/made"); !slices.Equal(got, []string{"stored during an outage"}) {
		t.Errorf("the output came back as %q", got)
	}

	l.Run(0, "backup", "file.backup")
	s1.Kill()
	agent.PowerOff()
	if strings.Contains(s1.Daemon.Stderr.String()+strings.Join(l.Lines("s1/daemon.json"), ""), lab.BucketSecret) {
		t.Error("the server has written down the bucket's secret")
	}
	l.Run(0, "restore", "file.backup", "--data-dir", "s3")
	s3 := l.Machine("s3")
	s3.Launch("server", "--listen", s3.Address+":"+lab.Port, "--blobs", b.URL).Says("ready at")
	l.Await("the restored cluster to make its own copy", func() bool { return len(b.Keys(first[0].String())) == 2 })
	l.Must(l.Client(s3).Blobs().Get(t.Context(), first, blob.Blob.Check))

	// The way back to disks is through a new server.
	s4 := l.Machine("s4")
	join := l.Run(0, "token", "create", "--role", "server", "--config", "s3/admin.yaml").Stdout.String()
	s4.Launch("server", "--listen", s4.Address+":"+lab.Port, "--join", strings.TrimSpace(join)).Says("ready at")
	l.Run(0, "server", "rm", "s3", "--config", "s4/admin.yaml")
	b.Daemon.Signal(syscall.SIGSTOP)
	l.Must(l.Client(s4).Blobs().Get(t.Context(), first, blob.Blob.Check))
	b.Daemon.Signal(syscall.SIGCONT)

	relaunch(s4, "--blobs", b.URL).Says("ready at", "moved the stored files")
	b.PowerOff()
	client, err := api.NewClient(api.ClientConfig{
		Token: s4.Token(), Servers: []string{s4.Address + ":" + lab.Port}, LeaderPatience: time.Second,
	})
	l.Must(err)
	defer client.Close()
	store := client.Blobs()
	for _, err := range []error{store.Put(t.Context(), []blob.Blob{blob.New(nil)}), store.Get(t.Context(), first, nil)} {
		if err == nil || errors.Is(err, blob.ErrGone) || !strings.Contains(err.Error(), b.URL+" cannot be reached") {
			t.Errorf("got %v, want the bucket named", err)
		}
	}
}

// checkBucketStore tries marking, deleting and damage, for which a server would wait for hours.
func checkBucketStore(l *lab.Lab, b *lab.Bucket) {
	t, ctx := l.T, l.T.Context()
	// No other test reads these, and no lab passes them on.
	l.Must(errors.Join(os.Setenv("AWS_ACCESS_KEY_ID", lab.BucketKey), os.Setenv("AWS_SECRET_ACCESS_KEY", lab.BucketSecret)))
	location, err := bucket.ParseLocation(b.URL, func(string) string { return "" })
	l.Must(err)
	client, err := bucket.NewClient(location)
	l.Must(err)
	store, other, restored := client.Store("one", 0), client.Store("other", 0), client.Store("one", 7)
	blobs := []blob.Blob{blob.New(nil), blob.New(make([]byte, blob.MaxSize))}
	for i := range 40 {
		blobs = append(blobs, blob.New(fmt.Append(nil, "blob ", i)))
	}
	ids := blob.IDs(blobs)
	expectMissing := func(store blob.Store, among, want []blob.ID) {
		t.Helper()
		if missing, err := store.Missing(ctx, among); err != nil || !slices.Equal(missing, want) {
			t.Fatalf("%d blobs are missing (%v), want %d", len(missing), err, len(want))
		}
	}
	collect := func(store blob.Backend, between func()) {
		var all []blob.ID
		l.Must(store.List(ctx, func(entry blob.Entry) { all = append(all, entry.ID) }))
		l.Must(store.Mark(ctx, all))
		l.Must(store.Delete(ctx, all, time.Now().Add(-time.Hour)))
		between()
		l.Must(store.Delete(ctx, all, time.Now().Add(time.Hour)))
	}

	expectMissing(store, ids, ids)
	l.Must(errors.Join(store.Put(ctx, blobs), other.Put(ctx, blobs[:3])))
	l.Must(restored.Get(ctx, ids, blob.Blob.Check))
	collect(restored, func() {})
	l.Must(store.Get(ctx, ids, blob.Blob.Check))

	foreign := "some/prefix/troupe-one/0/blobs/notes.txt"
	l.Must(b.Write(foreign, "not Troupe's"))
	collect(store, func() {
		expectMissing(store, ids[:2], nil)
		l.Must(errors.Join(store.Get(ctx, ids[2:3], blob.Blob.Check), store.Put(ctx, blobs[3:4])))
	})
	expectMissing(store, ids, ids[4:])
	expectMissing(other, ids[:3], nil)
	if len(b.Keys(foreign)) != 1 {
		t.Error("an object that is no blob was deleted")
	}

	l.Must(b.Write("some/prefix/troupe-one/0/blobs/"+ids[3].String(), "damaged"))
	expectMissing(restored, ids[3:4], ids[3:4])
	if err := store.Get(ctx, ids[3:4], blob.Blob.Check); !errors.Is(err, blob.ErrGone) {
		t.Errorf("got %v for a damaged object", err)
	}
	expectMissing(store, ids[:4], ids[3:4])
}

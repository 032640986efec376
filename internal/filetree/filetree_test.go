package filetree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/remove"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one that says %q and wraps %q", err, text, kind)
	}
}

// files describes a directory. A path with a final slash is a directory, and a value after "-> " is a link's target.
type files map[string]string

func (f files) write(t testing.TB) (dir string) {
	dir = t.TempDir()
	t.Cleanup(func() { must(t, remove.All(dir)) })
	for name, content := range f {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, os.Symlink(target, path))
		} else if strings.HasSuffix(name, "/") {
			must(t, os.MkdirAll(path, 0o755))
		} else {
			must(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return dir
}

// read undoes write. It lists only the directories that are empty.
func read(t *testing.T, dir string) files {
	found := files{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		if err != nil || path == dir {
			return err
		}
		delete(found, filepath.Dir(name)+"/")
		var content []byte
		switch entry.Type() {
		case fs.ModeDir:
			found[name+"/"] = ""
		case fs.ModeSymlink:
			found[name], err = os.Readlink(path)
			found[name] = "-> " + found[name]
		default:
			content, err = os.ReadFile(path)
			found[name] = string(content)
		}
		return err
	}))
	return found
}

func expectFiles(t *testing.T, dir string, want files) {
	t.Helper()
	if got := read(t, dir); !cmp.Equal(got, want) {
		t.Errorf("the files differ (-want +got):\n%.2000s", cmp.Diff(want, got))
	}
}

func openRoot(t testing.TB, dir string) *os.Root {
	root, err := os.OpenRoot(dir)
	must(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

// counting is a store that counts what it is asked, and can act before each Put.
type counting struct {
	blob.Memory
	calls, put, got atomic.Int64
	beforePut       func() error
}

func (c *counting) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	c.calls.Add(1)
	return c.Memory.Missing(ctx, ids)
}

func (c *counting) Put(ctx context.Context, blobs []blob.Blob) error {
	c.calls.Add(1)
	if c.beforePut != nil {
		if err := c.beforePut(); err != nil {
			return err
		}
	}
	for _, b := range blobs {
		c.put.Add(int64(len(b.Data)))
	}
	return c.Memory.Put(ctx, blobs)
}

func (c *counting) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	c.calls.Add(1)
	return c.Memory.Get(ctx, ids, func(b blob.Blob) error {
		c.got.Add(int64(len(b.Data)))
		return use(b)
	})
}

func list(t *testing.T, dir, name string) *Listing {
	t.Helper()
	listing, err := List(dir, name)
	must(t, err)
	return listing
}

func store(t *testing.T, to blob.Store, listings ...*Listing) (targets []Target) {
	t.Helper()
	trees, err := Store(t.Context(), to, listings, StoreOptions{})
	must(t, err)
	for _, tree := range trees {
		targets = append(targets, Target{Tree: tree})
	}
	return targets
}

func unpack(t *testing.T, from blob.Store, targets ...Target) (dir string) {
	t.Helper()
	dir = files{}.write(t)
	must(t, Unpack(t.Context(), from, openRoot(t, dir), targets, UnpackOptions{}))
	return dir
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 23)}).Read(data)
	return string(data)
}

func TestATreeComesBackAsItWas(t *testing.T) {
	want := files{
		"run.sh": "#!/bin/sh\n", "empty": "", "void/": "", "a/b/c": "deep", "a.b": "sorts after a/", "a/same": "deep",
		"  odd\n\t*?\\'é": "odd", "-rf": "dash", "a/up": "-> ../run.sh", "a/b/dangling": "-> nothing",
		"exact": noise(blob.MaxSize), "large": noise(blob.MaxSize + 1), "shut/inside": "x",
	}
	if os.WriteFile(filepath.Join(t.TempDir(), "\xff"), nil, 0o600) == nil {
		want["not\xffutf8/\xfe"] = "bytes"
	}
	source := want.write(t)
	modes := map[string]fs.FileMode{"run.sh": 0o777, "large": 0o400, "empty": 0o600, "shut": 0o500, "void": 0o777}
	for name, mode := range modes {
		must(t, os.Chmod(filepath.Join(source, name), mode|fs.ModeSetuid|fs.ModeSetgid))
	}
	var blobs blob.Memory
	targets := store(t, &blobs, list(t, source, "."))
	copied := unpack(t, &blobs, targets...)
	expectFiles(t, copied, want)
	for name, mode := range modes {
		info, err := os.Stat(filepath.Join(copied, name))
		must(t, err)
		if got := info.Mode() &^ fs.ModeDir; got != mode {
			t.Errorf("%s has the mode %v, want %v", name, got, mode)
		}
	}
	if again := store(t, nil, list(t, copied, ".")); again[0] != targets[0] {
		t.Error("the copy has another name")
	}
}

func TestWhereAPathGoes(t *testing.T) {
	for path, want := range map[string][2]string{
		"a": {"a", "a"}, "./a/b/": {"a/b", "./a/b/"}, ".": {".", "."}, "..": {".", "./."}, "a..b": {"a..b", "a..b"},
		"/data/x": {"data/x", "./data/x"}, "../../ref": {"ref", "./ref"}, "a/../b": {"b", "./b"}, "/-n": {"-n", "./-n"},
	} {
		if got := [2]string{Name(path), InTask(path)}; got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestOnlyANamedLinkIsFollowed(t *testing.T) {
	source := files{"real/file": "text", "real/alias": "-> file", "work/data": "-> ../real"}.write(t)
	var blobs blob.Memory
	copied := unpack(t, &blobs, store(t, &blobs, list(t, source+"/work", "data"), list(t, source+"/work", "../real/alias"))...)
	expectFiles(t, copied, files{"data/file": "text", "data/alias": "-> file", "real/alias": "text"})
}

func TestWhatCannotBeStoredIsRefusedByName(t *testing.T) {
	source := files{
		"absolute/link": "-> /etc/passwd", "climbing/link": "-> ../absolute", "fifo/": "", "socket/": "",
		"sly/here": "-> .", "sly/link": "-> here/..",
	}.write(t)
	must(t, syscall.Mkfifo(source+"/fifo/pipe", 0o600))
	t.Chdir(source)
	socket, err := net.Listen("unix", "socket/s")
	must(t, err)
	defer socket.Close()
	for name, want := range map[string]string{
		"absolute": `absolute/link" is a link to "/etc/passwd"`, "climbing": `may lead outside "climbing"`,
		"sly": `sly/link" is a link`, "fifo": `pipe" is a FIFO`, "socket": `s" is a socket`,
		"/dev/zero": "is a device", "missing": `missing": no such file`, "": "empty",
	} {
		_, err := List(source, name)
		expectError(t, err, ErrUnfit, want)
	}
}

func TestGlob(t *testing.T) {
	task := files{
		"a.out": "a", ".hidden.out": "h", "b.txt": "b", "sub/c.out": "c", "sub/deep/d.out": "d", "sub/deep/link": "-> d.out",
		"alias.lnk": "-> sub/c.out", "loop": "-> .", "secret/key.out": "k", "[x]": "brackets",
		"latest": "-> sub",
	}
	root := openRoot(t, task.write(t))
	deep := files{"sub/deep/d.out": "d", "sub/deep/link": "-> d.out"}
	for patterns, want := range map[string]files{
		"*.out":                   {"a.out": "a", ".hidden.out": "h"},
		"**/[!.ac]*.out":          {"sub/deep/d.out": "d"},
		"**/**/c.out ./b.txt":     {"sub/c.out": "c", "b.txt": "b"},
		"sub/deep sub/deep/d.out": deep,
		"latest/*.out */b.txt":    {"latest/c.out": "c"},
		"**/latest/deep":          {"latest/deep/d.out": "d", "latest/deep/link": "-> d.out"},
		"*/deep/**":               deep,
		`*.lnk \[x]`:              {"alias.lnk": "c", "[x]": "brackets"},
	} {
		listing, err := Glob(root, strings.Fields(patterns), GlobOptions{Skip: func(path string) bool { return path == "secret" }})
		must(t, err)
		var blobs blob.Memory
		expectFiles(t, unpack(t, &blobs, store(t, &blobs, listing)...), want)
	}

	listing, err := Glob(root, []string{"**", "*.none", "b.txt/**"}, GlobOptions{})
	must(t, err)
	var blobs blob.Memory
	expectFiles(t, unpack(t, &blobs, store(t, &blobs, listing)...), task)
	if want := []string{"*.none", "b.txt/**"}; !cmp.Equal(listing.Unmatched, want) {
		t.Errorf("unmatched are %q, want %q", listing.Unmatched, want)
	}
}

func TestGlobStaysInItsDirectory(t *testing.T) {
	outer := files{"private": "secret", "task/up": "-> ../private", "task/dir/up": "-> ../../private", "task/out": "-> .."}.write(t)
	must(t, os.Symlink(outer+"/private", outer+"/task/absolute"))
	root := openRoot(t, outer+"/task")
	for _, pattern := range []string{"up", "absolute", "dir", "out", "out/private", "**", "../private", "/etc/passwd", "[", ""} {
		if _, err := Glob(root, []string{pattern}, GlobOptions{}); !errors.Is(err, ErrUnfit) {
			t.Errorf("%q: got %v", pattern, err)
		}
	}
	_, err := Glob(root, []string{"out/*"}, GlobOptions{})
	expectError(t, err, ErrUnfit, `"out" is a link to ".."`)
	if listing, err := Glob(root, []string{"*/private"}, GlobOptions{}); err != nil || listing.Len() > 0 {
		t.Errorf("the search passed through a link: %v", err)
	}
}

func TestGlobRefusesWhatTheTaskCouldNotRead(t *testing.T) {
	dir := files{"private": "x", "public": "y"}.write(t)
	must(t, errors.Join(os.Chmod(dir+"/private", 0o600), os.Chmod(dir+"/public", 0o644)))
	options := GlobOptions{Reader: &Owner{UID: os.Getuid() + 1, GID: os.Getgid() + 1}}
	_, err := Glob(openRoot(t, dir), []string{"public"}, options)
	must(t, err)
	_, err = Glob(openRoot(t, dir), []string{"*"}, options)
	expectError(t, err, ErrUnfit, `"private" belongs to another user`)
}

func TestAFileThatIsReplacedAfterItWasListed(t *testing.T) {
	for name, replace := range map[string]func(path string) error{
		"is a FIFO":    func(path string) error { return syscall.Mkfifo(path, 0o600) },
		"path escapes": func(path string) error { return os.Symlink("../private", path) },
		"no such file": func(string) error { return nil },
	} {
		dir := files{"private": "secret", "task/file": "text"}.write(t)
		listing, err := Glob(openRoot(t, dir+"/task"), []string{"file"}, GlobOptions{})
		must(t, errors.Join(err, os.Remove(dir+"/task/file"), replace(dir+"/task/file")))
		_, err = Store(t.Context(), &blob.Memory{}, []*Listing{listing}, StoreOptions{})
		expectError(t, err, ErrUnfit, name)
	}
}

func TestAFileThatChangesIsReadAgain(t *testing.T) {
	dir := files{"file": "before"}.write(t)
	listing := list(t, dir, "file")
	must(t, os.WriteFile(dir+"/file", []byte("and after"), 0o644))
	var blobs blob.Memory
	expectFiles(t, unpack(t, &blobs, store(t, &blobs, listing)...), files{"file": "and after"})
}

// growing is a disk whose file grows each time that it is opened.
type growing struct{ wholeDisk }

func (g growing) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if err := os.Truncate(name, info.Size()+1); err != nil {
		return nil, err
	}
	return g.wholeDisk.OpenFile(name, flag, perm)
}

func TestAFileThatKeepsChangingIsAnError(t *testing.T) {
	listing := list(t, files{"log": "line"}.write(t), "log")
	listing.disk = growing{}
	_, err := Store(t.Context(), &blob.Memory{}, []*Listing{listing}, StoreOptions{})
	expectError(t, err, ErrUnfit, `log" keeps changing`)
}

func TestManyTreesShareTheirCalls(t *testing.T) {
	want := files{}
	for i := range 3000 {
		want[fmt.Sprintf("%090d", i)] = fmt.Sprint(i)
	}
	source := want.write(t)
	listings := []*Listing{list(t, source, ".")}
	for name := range want {
		listings = append(listings, list(t, source, name))
	}
	var blobs counting
	targets := store(t, &blobs, listings...)
	expectFiles(t, unpack(t, &blobs, targets[1:]...), want)

	needed := map[blob.ID]bool{}
	var trees []blob.ID
	for _, target := range targets {
		trees = append(trees, target.Tree)
	}
	must(t, Blobs(t.Context(), &blobs, trees, func(id blob.ID) { needed[id] = true }))
	// Each file has a blob and a manifest, and the manifest of them all has two parts.
	if stored := len(blobs.IDs()); len(needed) != stored || stored != 2*len(want)+3 {
		t.Errorf("%d blobs are needed, and %d are stored", len(needed), stored)
	}
	if calls := blobs.calls.Load(); calls > 30 {
		t.Errorf("there were %d calls", calls)
	}
	expectFiles(t, unpack(t, &blobs, targets[0]), want)
}

func TestTreesMayOverlapOnlyWhereTheyAgree(t *testing.T) {
	var blobs blob.Memory
	tree := func(content files) Target { return store(t, &blobs, list(t, content.write(t), "."))[0] }
	first := tree(files{"dir/a": "a", "dir/link": "-> .", "b": "b"})
	expectFiles(t, unpack(t, &blobs, first, tree(files{"dir/a": "a", "dir/c": "c"}), Target{Tree: first.Tree, Dir: "x/0"}), files{
		"dir/a": "a", "dir/link": "-> .", "b": "b", "dir/c": "c", "x/0/dir/a": "a", "x/0/dir/link": "-> .", "x/0/b": "b",
	})
	for _, other := range []files{{"b": "other"}, {"b/": ""}, {"dir": "file"}, {"dir/link/up": "-> ../.."}} {
		err := Unpack(t.Context(), &blobs, openRoot(t, t.TempDir()), []Target{first, tree(other)}, UnpackOptions{})
		expectError(t, err, ErrUnfit, "two different things")
	}
	for _, there := range []files{{"b": "mine"}, {"b": "-> elsewhere"}, {"dir": "-> other", "other/": ""}} {
		dir := there.write(t)
		expectError(t, Unpack(t.Context(), &blobs, openRoot(t, dir), []Target{first}, UnpackOptions{}), ErrUnfit, "two different")
		got := read(t, dir)
		for name, content := range there {
			if now, found := got[name]; !found || now != content || got["elsewhere"] != "" {
				t.Errorf("%v became %v", there, got)
			}
		}
	}
}

func TestAMissingBlobIsNamedByItsFile(t *testing.T) {
	var blobs blob.Memory
	targets := store(t, &blobs, list(t, files{"a": "a", "b": "b", "c": "c"}.write(t), "."))
	blobs.Delete(blob.Sum([]byte("b")))
	expectError(t, Unpack(t.Context(), &blobs, openRoot(t, t.TempDir()), targets, UnpackOptions{}), blob.ErrGone, `"b"`)
}

func TestBothWaysResume(t *testing.T) {
	want := files{"large": noise(2*blob.MaxSize + 5), "small": "small", "torn": "torn", "link": "-> small", "empty": ""}
	source := want.write(t)
	var puts atomic.Int64
	broken := errors.New("broken")
	blobs := &counting{beforePut: func() error {
		if puts.Add(1) == 2 {
			return broken
		}
		return nil
	}}
	_, err := Store(t.Context(), blobs, []*Listing{list(t, source, ".")}, StoreOptions{})
	expectError(t, err, broken, "")
	targets := store(t, blobs, list(t, source, "."))
	if put := blobs.put.Load(); put > 2*blob.MaxSize+1000 {
		t.Errorf("%d bytes were put", put)
	}

	dir := unpack(t, blobs, targets...)
	must(t, errors.Join(os.Truncate(dir+"/large", 2*blob.MaxSize+1), os.Truncate(dir+"/torn", 1)))
	blobs.got.Store(0)
	must(t, Unpack(t.Context(), blobs, openRoot(t, dir), targets, UnpackOptions{Resume: true}))
	expectFiles(t, dir, want)
	if got := blobs.got.Load(); got > 1000 {
		t.Errorf("%d bytes were fetched again", got)
	}
}

// collecting is a slow store that deletes the blobs which nobody has asked after for a while.
type collecting struct {
	blob.Memory
	used sync.Map
}

func (c *collecting) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	for _, id := range ids {
		if last, known := c.used.Swap(id, time.Now()); known && time.Since(last.(time.Time)) > 3*blob.HoldInterval {
			c.Delete(id)
		}
	}
	return c.Memory.Missing(ctx, ids)
}

func (c *collecting) Put(ctx context.Context, blobs []blob.Blob) error {
	time.Sleep(blob.HoldInterval)
	return c.Memory.Put(ctx, blobs)
}

func TestALongSendKeepsItsFirstBlobsFromBeingCollected(t *testing.T) {
	source := files{}.write(t)
	for i := range 5 * parallelBatches {
		name := filepath.Join(source, fmt.Sprint(i))
		must(t, os.WriteFile(name, []byte{byte(i)}, 0o644))
		must(t, os.Truncate(name, batchBytes/2+1))
	}
	synctest.Test(t, func(t *testing.T) {
		blobs := &collecting{}
		store(t, blobs, list(t, source, "."))
		if missing, _ := blobs.Missing(t.Context(), blobs.IDs()); len(missing) > 0 {
			t.Errorf("%d blobs were collected", len(missing))
		}
	})
}

// watched is a disk that notes which files are opened.
type watched struct {
	wholeDisk
	mutex  sync.Mutex
	opened bytes.Buffer
}

func (w *watched) OpenFile(name string, flag int, perm fs.FileMode) (*os.File, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.opened.WriteString(filepath.Base(name))
	return w.wholeDisk.OpenFile(name, flag, perm)
}

func settle(t *testing.T, path string) {
	info, err := os.Stat(path)
	must(t, err)
	for !stampOf(info).settledBy(time.Now()) {
		time.Sleep(10 * time.Millisecond)
	}
}

func TestTheCacheSparesOnlyUnchangedFiles(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	want := files{"a": "one", "b": "two"}
	source := want.write(t)
	blobs := &blob.Memory{}
	expectReads := func(reads string) {
		t.Helper()
		settle(t, source+"/a")
		settle(t, source+"/b")
		listing, disk, cache := list(t, source, "."), &watched{}, OpenCache(source)
		listing.disk = disk
		trees, err := Store(t.Context(), blobs, []*Listing{listing}, StoreOptions{Cache: cache})
		must(t, err)
		cache.Save()
		expectFiles(t, unpack(t, blobs, Target{Tree: trees[0]}), want)
		if got := disk.opened.String(); got != reads {
			t.Errorf("it read %q, want %q", got, reads)
		}
	}
	expectReads("ab")
	expectReads("")

	// An edit that keeps the size and the time.
	info, err := os.Stat(source + "/b")
	want["b"] = "six"
	must(t, errors.Join(err, os.WriteFile(source+"/b", []byte("six"), 0o644), os.Chtimes(source+"/b", time.Time{}, info.ModTime())))
	expectReads("b")

	blobs.Delete(blob.Sum([]byte("one")))
	expectReads("a")

	must(t, os.Truncate(OpenCache(source).path, 50))
	expectReads("ab")

	for _, unusable := range []string{source + "/a", ""} {
		t.Setenv("HOME", unusable)
		t.Setenv("XDG_CACHE_HOME", unusable)
		expectReads("ab")
		expectReads("ab")
	}
}

func TestAFileIsNotCachedWithinATickOfItsChange(t *testing.T) {
	changed := time.Unix(1000, 5)
	for _, c := range []struct {
		changed time.Time
		age     time.Duration
		want    bool
	}{
		{changed, 10 * time.Millisecond, false}, {changed, time.Second, true}, {changed, -time.Hour, false},
		{time.Unix(1000, 0), 1900 * time.Millisecond, false}, {time.Unix(1000, 0), 3 * time.Second, true},
		{time.Unix(0, 0), time.Hour, false},
	} {
		if got := (stamp{Changed: c.changed.UnixNano()}).settledBy(c.changed.Add(c.age)); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

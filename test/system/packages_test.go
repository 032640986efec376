//go:build system

package system

import (
	"debug/buildinfo"
	"debug/elf"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/troupe/troupe/test/internal/program"
)

const taggedVersion = "v1.2.3-rc.1"

// userDir is a directory outside the checkout, in which a user's commands run.
type userDir struct {
	*testing.T
	dir string
}

// sh runs a script, and returns what it prints.
func (w userDir) sh(format string, args ...any) string {
	w.Helper()
	cmd := exec.Command("sh", "-ec", fmt.Sprintf(format, args...))
	cmd.Dir = w.dir
	cmd.Env = append(os.Environ(), "TMPDIR="+w.dir+"/tmp", "GOBIN="+w.dir+"/gobin", "TROUPE_DOCKER_HOST=off",
		"MAKEFLAGS=",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_SYSTEM=/dev/null", "CGO_ENABLED=0")
	output, err := cmd.CombinedOutput()
	if err != nil {
		w.Fatalf("%s: %v\n%s", cmd.Args[2], err, output)
	}
	return strings.TrimSpace(string(output))
}

func (w userDir) expect(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("%q is missing from:\n%.4000s", part, text)
		}
	}
}

func (w userDir) expectVersion(binary, version, commit string) {
	w.Helper()
	var got struct{ Version, Commit string }
	err := json.Unmarshal([]byte(w.sh("%s version -o json", binary)), &got)
	if err != nil || got.Version != version || got.Commit != commit {
		w.Errorf("%s is %+v (%v), want %s of %s", binary, got, err, version, commit)
	}
}

// expectMainJob runs the README's first job.
func (w userDir) expectMainJob(dir, binary string) {
	w.Helper()
	w.expect(w.sh("cd %s; %s run --local --timeout %s examples/pipeline.yaml", dir, binary, program.Deadline),
		"verified", "job verify succeeded")
}

// The files of this checkout go into a repository of their own, so that neither its history nor its tags matter.
// Only this machine's platform is built.
func TestPackages(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	w := userDir{t, t.TempDir()}
	commit := w.sh(`mkdir tmp; git init -q --bare origin
		git() { command git -c user.name=test -c user.email=test@example.invalid --git-dir=origin --work-tree=%q "$@"; }
		git add -A; git commit -qm test; git tag %s
		command git clone -q "file://$PWD/origin" clone; git rev-parse HEAD`, checkout, taggedVersion)
	const dist = "make -C clone dist PLATFORMS=linux/" + runtime.GOARCH
	w.sh(dist + "; mv clone/dist dist")
	name, deb := "troupe_1.2.3-rc.1_linux_"+runtime.GOARCH, "troupe_1.2.3~rc.1_"+runtime.GOARCH+".deb"
	w.expect(w.sh("cd dist; sha256sum -c SHA256SUMS"), name+".tar.gz: OK", deb+": OK")

	t.Run("archive", func(t *testing.T) {
		w := userDir{t, w.dir}
		w.sh("tar -xzf dist/%s.tar.gz", name)
		w.expectVersion(name+"/troupe", taggedVersion, commit)
		w.expectMainJob(name, "./troupe")
		w.sh("cd %s; ./troupe completion bash | cmp - completions/troupe.bash; ./troupe schema | cmp - "+
			"docs/troupe.schema.json", name)
		w.expectStaticWithNotices(name)
	})
	t.Run("deb", func(t *testing.T) { userDir{t, w.dir}.tryDeb("dist/"+deb, commit) })
	t.Run("again from elsewhere", func(t *testing.T) {
		userDir{t, w.dir}.sh("mkdir elsewhere; cd elsewhere; umask 077; git clone -q ../origin clone; " + dist +
			"; cmp clone/dist/SHA256SUMS ../dist/SHA256SUMS")
	})
	t.Run("go install", func(t *testing.T) {
		w := userDir{t, w.dir}
		// The flag is Go's default, which GOFLAGS may have changed.
		w.sh("cd clone; go install -buildvcs=auto ./cmd/troupe")
		w.expectVersion("gobin/troupe", taggedVersion, commit)
		w.expectMainJob("clone", "../gobin/troupe")
	})
}

func (w userDir) expectStaticWithNotices(dir string) {
	binary := filepath.Join(w.dir, dir, "troupe")
	executable, err := elf.Open(binary)
	if err != nil {
		w.Fatal(err)
	}
	defer executable.Close()
	if executable.Section(".interp") != nil {
		w.Error("the binary is not static")
	}
	info, err := buildinfo.ReadFile(binary)
	if err != nil || len(info.Deps) == 0 {
		w.Fatalf("the binary names no modules: %v", err)
	}
	notices := w.sh("cd %s; cat LICENSE THIRD-PARTY-NOTICES", dir)
	w.expect(notices, "standard library")
	for _, module := range info.Deps {
		w.expect(notices, "\n"+module.Path+"@"+module.Version+": ")
	}
}

// tryDeb takes the package through its life, in a root directory of its own.
func (w userDir) tryDeb(deb, commit string) {
	const dpkg = `dpkg --root="$PWD/root" --log="$PWD/dpkg.log" --force-script-chrootless --force-depends `
	w.sh(`mkdir -p root/etc root/var/lib/dpkg/updates root/var/lib/dpkg/info; cd root; touch var/lib/dpkg/status ` +
		`etc/passwd etc/group`)
	w.expect(w.sh("dpkg-deb --contents %s", deb), "doc/troupe/docs/monitoring.md", "doc/troupe/deploy/alerts.yml")
	w.sh(dpkg+"--install %s", deb)
	w.expectVersion("root/usr/bin/troupe", taggedVersion, commit)
	w.expect(w.sh("cat root/etc/passwd; stat -c '%%a %%n' root/etc/troupe/*"), "troupe:", "troupe-agent:",
		"600 root/etc/troupe/agent.env", "600 root/etc/troupe/server.env")
	w.expect(w.sh("cat root/usr/lib/systemd/system/*.service"), "=/usr/bin/troupe server", "=/usr/bin/troupe agent",
		"AmbientCapabilities=CAP_NET_BIND_SERVICE")
	w.sh("grep -x 'docker:.*:troupe-agent' root/etc/group")
	w.sh("cd root; md5sum -c var/lib/dpkg/info/troupe.md5sums; test -s usr/share/bash-completion/completions/troupe")

	w.sh("echo TROUPE_LABEL=a=b >>root/etc/troupe/agent.env; mkdir root/var/lib/troupe-server; echo state " +
		">root/var/lib/troupe-server/data")
	w.sh(dpkg+"--install %s; "+dpkg+
		"--remove troupe; test ! -e root/usr/bin/troupe; grep -q a=b root/etc/troupe/agent.env", deb)
	w.expect(w.sh(dpkg+"--purge troupe; test ! -e root/etc/troupe; grep -q state root/var/lib/troupe-server/data"),
		"/var/lib/troupe-server is kept")
}

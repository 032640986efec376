//go:build vm

// Package vm tests the Debian package on a real kernel, with systemd, cgroup v2, Docker and Podman.
//
// Each test boots a Debian guest under QEMU, with no network card and a disk that is thrown away.
// A boot is slow under emulation, so related checks are subtests that share one. `make test-vm` runs them.
package vm

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

var (
	packageFolder = flag.String("packages", "", "folder that has the .deb to test")
	upgradeFrom   = flag.String("upgrade-from", "", "the .deb of an earlier release (default: the one under test)")
	script        = flag.String("script", "", "shell script for TestScript to run in a guest")
)

// imageFolder has the guest's kernel and disk.
var imageFolder string

func TestMain(m *testing.M) {
	flag.Parse()
	var err error
	imageFolder, err = cachedImage()
	if err != nil {
		fmt.Fprintln(os.Stderr, "build the guest's image:", err)
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// cachedImage returns the folder that image.sh has filled, and runs it if that recipe is new.
func cachedImage() (string, error) {
	recipe, err := os.ReadFile("image.sh")
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "troupe", "vm")
	folder := filepath.Join(cache, fmt.Sprintf("%.8x", sha256.Sum256(recipe)))
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}

	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	unfinished, err := os.MkdirTemp(cache, "unfinished-")
	if err != nil {
		return "", err
	}
	began := time.Now()
	build := exec.Command("./image.sh", unfinished)
	build.Stdout = os.Stderr
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		// This fails if the script has left something, which may have mounts beneath it.
		_ = os.Remove(unfinished)
		return "", err
	}
	fmt.Fprintf(os.Stderr, "built %s in %s\n", folder, time.Since(began).Round(time.Second))
	return folder, os.Rename(unfinished, folder)
}

// TestScript is for trying things by hand. The script runs as root, beside a server and an agent.
func TestScript(t *testing.T) {
	if *script == "" {
		t.Skip("give SCRIPT=FILE")
	}
	text, err := os.ReadFile(*script)
	if err != nil {
		t.Fatal(err)
	}
	g := bootCluster(t)
	g.put("/root/script", string(text))
	t.Log(g.sh("bash /root/script 2>&1"))
}

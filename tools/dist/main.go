// Dist writes the archives, the Debian packages and their checksums. `make dist` runs it, in the repository's root.
//
// The same commit and the same Go give the same bytes: files have the commit's time and no owner.
package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/release"
)

const (
	program   = "./cmd/troupe"
	checksums = "SHA256SUMS"
)

var (
	platforms   = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	versionForm = regexp.MustCompile(`^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.]+)?$`)
)

// build is the program for one platform.
type build struct {
	version, os, arch string
	time              time.Time
	binary, notices   []byte
}

func main() {
	out := flag.String("out", "dist", "directory to write to")
	version := flag.String("version", "", "version, such as v1.2.3 (default: that of the checkout)")
	chosen := flag.String("platforms", "", "some of "+strings.Join(platforms, " ")+" (default: all)")
	flag.Parse()
	// This program is built from the same checkout, so what Go recorded of it holds for the packages.
	source := release.Running()
	source.Version = cmp.Or(*version, source.Version)
	if err := run(*out, source, strings.Fields(cmp.Or(*chosen, strings.Join(platforms, " ")))); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(out string, source release.Source, chosen []string) error {
	if !versionForm.MatchString(source.Version) {
		return fmt.Errorf("%q is not a version such as v1.2.3 or v1.2.3-rc.1", source.Version)
	}
	if source.Time.IsZero() {
		// Some programs take a time of zero for none.
		source.Time = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	files := map[string][]byte{}
	for _, platform := range chosen {
		if !slices.Contains(platforms, platform) {
			return fmt.Errorf("%q is not one of %s", platform, strings.Join(platforms, ", "))
		}
		fmt.Fprintln(os.Stderr, "building", source.Version, "for", platform)
		b := &build{version: source.Version, time: source.Time}
		b.os, b.arch, _ = strings.Cut(platform, "/")
		err := b.compile()
		if err == nil {
			files[b.name()+".tar.gz"], err = b.archive()
		}
		if err == nil && b.os == "linux" {
			files[b.debName()], err = b.deb()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
	}
	return publish(out, files)
}

func (b *build) name() string {
	return fmt.Sprintf("troupe_%s_%s_%s", strings.TrimPrefix(b.version, "v"), b.os, b.arch)
}

// goTool runs a command of Go's for the platform. Its flags take the place of those in GOFLAGS.
func (b *build) goTool(verb string, args ...string) ([]byte, error) {
	cmd := exec.Command(cmp.Or(os.Getenv("GO"), "go"), append([]string{verb, "-trimpath", "-gcflags=all=-dwarf=false", "-tags=", "-race=false"}, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+b.os, "GOARCH="+b.arch, "GOAMD64=v1", "GOARM64=v8.0")
	cmd.Stderr = os.Stderr
	return cmd.Output()
}

func (b *build) compile() error {
	dir, err := os.MkdirTemp("", "dist-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "troupe")
	if _, err := b.goTool("build", "-buildvcs=auto", "-ldflags=-s -w -X main.version="+b.version, "-o", path, program); err != nil {
		return err
	}
	if b.binary, err = os.ReadFile(path); err != nil {
		return err
	}
	b.notices, err = b.gatherNotices()
	return err
}

// publish replaces the packages in a directory, and leaves whatever else is there.
func publish(out string, files map[string][]byte) error {
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(out)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "troupe_") && (strings.HasSuffix(name, ".tar.gz") || strings.HasSuffix(name, ".deb")) {
			err = errors.Join(err, os.Remove(filepath.Join(out, name)))
		}
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(files[name]), name)
		err = errors.Join(err, os.WriteFile(filepath.Join(out, name), files[name], 0o644))
		fmt.Println(filepath.Join(out, name))
	}
	return errors.Join(err, os.WriteFile(filepath.Join(out, checksums), sums, 0o644))
}

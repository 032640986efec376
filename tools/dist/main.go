// Dist writes the archives, the Debian packages and their checksums. `make dist` runs it, in the repository's root.
// It is a module of its own, so that programs which embed Troupe do not depend on what it uses.
//
// The same commit and the same Go give the same bytes: files have the commit's time, and belong to root.
package main

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const checksums = "SHA256SUMS"

var (
	platforms   = []string{"linux/amd64", "linux/arm64", "darwin/amd64", "darwin/arm64"}
	versionForm = regexp.MustCompile(`^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.]+)?$`)
	packageName = regexp.MustCompile(`^troupe_.*\.(tar\.gz|deb)$`)
)

func main() {
	all := strings.Join(platforms, " ")
	out := flag.String("out", "dist", "directory to write to")
	version := flag.String("version", "", "version, such as v1.2.3 (default: that of the checkout)")
	chosen := flag.String("platforms", "", "some of "+all+" (default: all)")
	flag.Parse()
	if err := run(*out, *version, strings.Fields(cmp.Or(*chosen, all))); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(out, version string, chosen []string) error {
	if version != "" && !versionForm.MatchString(version) {
		return fmt.Errorf("%q is not a version such as v1.2.3 or v1.2.3-rc.1", version)
	}
	for _, platform := range chosen {
		if !slices.Contains(platforms, platform) {
			return fmt.Errorf("%q is not one of %s", platform, strings.Join(platforms, ", "))
		}
	}
	scratch, err := os.MkdirTemp("", "dist-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	source, err := describeSource(version, scratch)
	if err != nil {
		return err
	}
	files := map[string][]byte{}
	for _, platform := range chosen {
		fmt.Fprintln(os.Stderr, "building", source.version, "for", platform)
		if err := addPackages(files, source, platform); err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
	}
	return publish(out, files)
}

func addPackages(files map[string][]byte, s source, platform string) error {
	b, err := newBuild(s, platform)
	if err != nil {
		return err
	}
	if files[b.name()+".tar.gz"], err = b.archive(); err != nil {
		return err
	}
	if b.os == "linux" {
		files[b.debName()], err = b.deb()
	}
	return err
}

// publish replaces the packages in a directory, and leaves whatever else is there.
func publish(out string, files map[string][]byte) error {
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(out)
	for _, entry := range entries {
		if packageName.MatchString(entry.Name()) {
			err = errors.Join(err, os.Remove(filepath.Join(out, entry.Name())))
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

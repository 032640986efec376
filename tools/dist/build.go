package main

import (
	"cmp"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const program = "./cmd/troupe"

// source is what the packages of all platforms have in common.
type source struct {
	version string
	time    time.Time
	// completions has the script for each shell.
	completions map[string][]byte
	// scratch is a temporary directory.
	scratch string
}

// build is the program for one platform.
type build struct {
	source
	os, arch        string
	binary, notices []byte
}

// describeSource builds the program for this machine, and asks it. An empty version is that of the checkout.
func describeSource(version, scratch string) (source, error) {
	s := source{
		version: version,
		// This is for a checkout with no commit. Some programs take a time of zero for none.
		time:        time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		completions: map[string][]byte{},
		scratch:     scratch,
	}
	native := &build{source: s, os: runtime.GOOS, arch: runtime.GOARCH}
	path, err := native.compile()
	if err != nil {
		return s, err
	}
	for _, shell := range []string{"bash", "zsh", "fish"} {
		if s.completions[shell], err = exec.Command(path, "completion", shell).Output(); err != nil {
			return s, fmt.Errorf("troupe completion %s: %w", shell, err)
		}
	}

	output, err := exec.Command(path, "version", "-o", "json").Output()
	if err != nil {
		return s, fmt.Errorf("troupe version: %w", err)
	}
	var reported struct{ Version string }
	if err := json.Unmarshal(output, &reported); err != nil {
		return s, err
	}
	s.version = reported.Version

	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return s, err
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.time" {
			s.time, err = time.Parse(time.RFC3339, setting.Value)
		}
	}
	return s, err
}

// newBuild builds the program for a platform, such as linux/arm64.
func newBuild(s source, platform string) (*build, error) {
	b := &build{source: s}
	b.os, b.arch, _ = strings.Cut(platform, "/")
	path, err := b.compile()
	if err != nil {
		return nil, err
	}
	if b.binary, err = os.ReadFile(path); err != nil {
		return nil, err
	}
	b.notices, err = b.gatherNotices()
	return b, err
}

func (b *build) name() string {
	return fmt.Sprintf("troupe_%s_%s_%s", strings.TrimPrefix(b.version, "v"), b.os, b.arch)
}

func (b *build) compile() (path string, err error) {
	path = filepath.Join(b.scratch, "troupe")
	_, err = b.goTool("build", "-buildvcs=auto", "-ldflags=-s -w -X main.version="+b.version, "-o", path, program)
	return path, err
}

// goTool runs a command of Go's for the platform. Its flags take the place of those in GOFLAGS.
func (b *build) goTool(verb string, args ...string) ([]byte, error) {
	fixed := []string{verb, "-trimpath", "-gcflags=all=-dwarf=false", "-tags=", "-race=false"}
	cmd := exec.Command(cmp.Or(os.Getenv("GO"), "go"), append(fixed, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+b.os, "GOARCH="+b.arch, "GOAMD64=v1", "GOARM64=v8.0")
	cmd.Stderr = os.Stderr
	return cmd.Output()
}

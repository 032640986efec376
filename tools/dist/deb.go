package main

import (
	"bytes"
	"crypto/md5"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

const (
	debianDir = "deploy/debian/"
	docDir    = "usr/share/doc/troupe"
)

// debVersion sorts as the version does: in Debian, it is a tilde that puts a pre-release first.
func debVersion(version string) string {
	return strings.ReplaceAll(strings.Replace(strings.TrimPrefix(version, "v"), "-", "~", 1), "-", ".")
}

func (b *build) debName() string {
	return fmt.Sprintf("troupe_%s_%s.deb", debVersion(b.version), b.arch)
}

// deb returns the package, in the format of deb(5).
func (b *build) deb() ([]byte, error) {
	data, err := b.debData()
	if err != nil {
		return nil, err
	}
	control, err := b.debControl(data)
	if err != nil {
		return nil, err
	}
	packedControl, controlErr := control.pack(".", b.time)
	packedData, err := data.pack(".", b.time)

	archive := []byte("!<arch>\n")
	add := func(name string, data []byte) {
		archive = fmt.Appendf(archive, "%-16s%-12d%-6d%-6d%-8s%-10d`\n%s", name, b.time.Unix(), 0, 0, "100644", len(data), data)
		if len(data)%2 == 1 {
			archive = append(archive, '\n')
		}
	}
	add("debian-binary", []byte("2.0\n"))
	add("control.tar.gz", packedControl)
	add("data.tar.gz", packedData)
	return archive, errors.Join(controlErr, err)
}

func (b *build) debData() (tree, error) {
	data := tree{"usr/bin/troupe": {0o755, b.binary}, docDir + "/" + noticesFile: {0o644, b.notices}}
	err := errors.Join(
		data.copy(docDir, "README.md", "docs/*", "docs/*/*", "examples/*.yaml", "deploy/alerts.yml"),
		data.addCompletions("usr/share/bash-completion/completions/troupe",
			"usr/share/zsh/vendor-completions/_troupe", "usr/share/fish/vendor_completions.d/troupe.fish"),
		data.put(docDir+"/copyright", 0o644, debianDir+"copyright"),
		data.put("usr/lib/systemd/system/troupe-tasks@.service", 0o644, "deploy/troupe-tasks@.service"),
		data.put("usr/lib/systemd/system/libpod-.scope.d/troupe.conf", 0o644, "deploy/libpod-.scope.d/troupe.conf"),
	)
	for _, role := range []string{"server", "agent"} {
		unit := "troupe-" + role + ".service"
		// The settings may hold a token.
		err = errors.Join(err, data.put("etc/troupe/"+role+".env", 0o600, debianDir+role+".env"),
			data.put("usr/lib/systemd/system/"+unit, 0o644, "deploy/"+unit, "/usr/local/bin/", "/usr/bin/"))
	}
	return data, err
}

func (b *build) debControl(data tree) (tree, error) {
	var sums, conffiles []byte
	kib := 0
	for _, name := range slices.Sorted(maps.Keys(data)) {
		kib += (len(data[name].data) + 1023) / 1024
		if strings.HasPrefix(name, "etc/") {
			conffiles = fmt.Appendf(conffiles, "/%s\n", name)
		} else {
			sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(data[name].data), name)
		}
	}
	control := tree{"md5sums": {0o644, sums}, "conffiles": {0o644, conffiles}}
	err := control.put("control", 0o644, debianDir+"control", "@VERSION@", debVersion(b.version), "@ARCH@", b.arch, "@SIZE@", fmt.Sprint(kib))
	for _, script := range []string{"postinst", "prerm", "postrm"} {
		err = errors.Join(err, control.put(script, 0o755, debianDir+script))
	}
	return control, err
}

// put adds one of the repository's files under another name, with some texts replaced by others.
func (t tree) put(name string, mode int64, from string, oldAndNew ...string) error {
	data, err := os.ReadFile(from)
	for pair := range slices.Chunk(oldAndNew, 2) {
		data = bytes.ReplaceAll(data, []byte(pair[0]), []byte(pair[1]))
	}
	t[name] = file{mode, data}
	return err
}

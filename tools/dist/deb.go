package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
)

const (
	debianDir = "deploy/debian/"
	docDir    = "usr/share/doc/troupe/"
	unitDir   = "usr/lib/systemd/system/"
)

// debVersion sorts as the version does: in Debian, it is a tilde that puts a pre-release first.
func debVersion(version string) string {
	return strings.ReplaceAll(strings.Replace(strings.TrimPrefix(version, "v"), "-", "~", 1), "-", ".")
}

func (b *build) debName() string {
	return fmt.Sprintf("troupe_%s_%s.deb", debVersion(b.version), b.arch)
}

// deb returns the Debian package of a build.
func (b *build) deb() ([]byte, error) {
	config, err := nfpm.ParseFile(debianDir + "nfpm.yaml")
	if err != nil {
		return nil, err
	}
	contents, err := b.debFiles()
	if err != nil {
		return nil, err
	}
	info := &config.Info
	info.Version = debVersion(b.version)
	info.Arch = b.arch
	info.MTime = b.time
	for name, f := range contents {
		// nfpm reads each file from disk.
		content := &files.Content{
			Source:      filepath.Join(b.scratch, strconv.Itoa(len(info.Contents))),
			Destination: "/" + name,
			FileInfo:    &files.ContentFileInfo{Mode: f.mode, MTime: b.time},
		}
		if strings.HasPrefix(name, "etc/") {
			content.Type = files.TypeConfig
		}
		if err := os.WriteFile(content.Source, f.data, 0o600); err != nil {
			return nil, err
		}
		info.Contents = append(info.Contents, content)
	}
	var packed bytes.Buffer
	err = deb.Default.Package(info, &packed)
	return packed.Bytes(), err
}

func (b *build) debFiles() (tree, error) {
	contents := tree{
		"usr/bin/troupe":     {0o755, b.binary},
		docDir + noticesFile: {0o644, b.notices},

		"usr/share/bash-completion/completions/troupe":    {0o644, b.completions["bash"]},
		"usr/share/zsh/vendor-completions/_troupe":        {0o644, b.completions["zsh"]},
		"usr/share/fish/vendor_completions.d/troupe.fish": {0o644, b.completions["fish"]},
	}
	err := errors.Join(
		contents.addMatches(docDir, "README.md", "docs/*", "docs/*/*", "examples/*.yaml", "deploy/alerts.yml"),
		contents.add(docDir+"copyright", 0o644, debianDir+"copyright"),
		contents.add(unitDir+"troupe-tasks@.service", 0o644, "deploy/troupe-tasks@.service"),
		contents.add(unitDir+"libpod-.scope.d/troupe.conf", 0o644, "deploy/libpod-.scope.d/troupe.conf"),
	)
	for _, role := range []string{"server", "agent"} {
		unit := "troupe-" + role + ".service"
		err = errors.Join(err,
			// The settings may hold a token.
			contents.add("etc/troupe/"+role+".env", 0o600, debianDir+role+".env"),
			contents.add(unitDir+unit, 0o644, "deploy/"+unit),
		)
		contents.replace(unitDir+unit, "/usr/local/bin/", "/usr/bin/")
	}
	return contents, err
}

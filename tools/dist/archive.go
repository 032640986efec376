package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const noticesFile = "THIRD-PARTY-NOTICES"

type file struct {
	mode int64
	data []byte
}

// tree is files by their paths. Directories follow from those.
type tree map[string]file

func (b *build) archive() ([]byte, error) {
	files := tree{"troupe": {0o755, b.binary}, noticesFile: {0o644, b.notices}}
	err := errors.Join(
		files.copy("", "LICENSE", "README.md", "CONTRIBUTING.md", "docs/*", "docs/*/*", "examples/*.yaml", "examples/webapp/*"),
		files.addCompletions("completions/troupe.bash", "completions/_troupe", "completions/troupe.fish"),
	)
	if b.os == "linux" {
		err = errors.Join(err, files.copy("", "deploy/*", "deploy/*.d/*"))
	}
	if err != nil {
		return nil, err
	}
	return files.pack(b.name(), b.time)
}

// copy adds the repository's files that match some patterns, beneath a directory. It leaves hidden ones out.
func (t tree) copy(to string, patterns ...string) error {
	for _, pattern := range patterns {
		names, err := fs.Glob(os.DirFS("."), pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			if info, err := os.Lstat(name); err == nil && (!info.Mode().IsRegular() || strings.HasPrefix(info.Name(), ".")) {
				continue
			}
			data, err := os.ReadFile(name)
			if err != nil {
				return err
			}
			t[path.Join(to, name)] = file{0o644, data}
		}
	}
	return nil
}

// addCompletions adds what `troupe completion` prints. The scripts ask the program, and know only its name.
func (t tree) addCompletions(bash, zsh, fish string) error {
	var scripts [3]bytes.Buffer
	root := &cobra.Command{Use: "troupe"}
	err := errors.Join(root.GenBashCompletionV2(&scripts[0], true), root.GenZshCompletion(&scripts[1]), root.GenFishCompletion(&scripts[2], true))
	for i, name := range []string{bash, zsh, fish} {
		t[name] = file{0o644, scripts[i].Bytes()}
	}
	return err
}

// pack returns a compressed tar file, with everything in a directory.
func (t tree) pack(top string, at time.Time) ([]byte, error) {
	headers := map[string]tar.Header{top + "/": {Typeflag: tar.TypeDir, Mode: 0o755}}
	for name, f := range t {
		headers[top+"/"+name] = tar.Header{Typeflag: tar.TypeReg, Mode: f.mode, Size: int64(len(f.data))}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[top+"/"+dir+"/"] = headers[top+"/"]
		}
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	out := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		// dpkg does not read the PAX format.
		header.Name, header.ModTime, header.Uname, header.Gname, header.Format = name, at, "root", "root", tar.FormatGNU
		if err := out.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := out.Write(t[strings.TrimPrefix(name, top+"/")].data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(out.Close(), zipped.Close())
	return packed.Bytes(), err
}

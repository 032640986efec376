package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// archive returns the .tar.gz file of a build.
func (b *build) archive() ([]byte, error) {
	files := tree{
		"troupe":                  {0o755, b.binary},
		noticesFile:               {0o644, b.notices},
		"completions/troupe.bash": {0o644, b.completions["bash"]},
		"completions/_troupe":     {0o644, b.completions["zsh"]},
		"completions/troupe.fish": {0o644, b.completions["fish"]},
	}
	patterns := []string{
		"LICENSE", "README.md", "CONTRIBUTING.md", "docs/*", "docs/*/*", "examples/*.yaml", "examples/webapp/*",
	}
	if b.os == "linux" {
		patterns = append(patterns, "deploy/*", "deploy/*.d/*")
	}
	if err := files.addMatches("", patterns...); err != nil {
		return nil, err
	}
	return files.pack(b.name(), b.time)
}

// pack returns a compressed tar file, with everything in the directory top.
func (t tree) pack(top string, at time.Time) ([]byte, error) {
	directory := tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
	headers := map[string]tar.Header{top + "/": directory}
	for name, f := range t {
		headers[top+"/"+name] = tar.Header{Typeflag: tar.TypeReg, Mode: int64(f.mode), Size: int64(len(f.data))}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[top+"/"+dir+"/"] = directory
		}
	}
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	out := tar.NewWriter(zipped)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name = name
		header.ModTime = at
		header.Uname, header.Gname = "root", "root"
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

package main

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"strings"
)

const noticesFile = "THIRD-PARTY-NOTICES"

type file struct {
	mode fs.FileMode
	data []byte
}

// tree is the files of a package, by their paths. Directories follow from those.
type tree map[string]file

// addMatches adds the repository's files that match some patterns, beneath a directory. It leaves hidden ones out.
func (t tree) addMatches(dir string, patterns ...string) error {
	for _, pattern := range patterns {
		names, err := fs.Glob(os.DirFS("."), pattern)
		if err != nil {
			return err
		}
		for _, name := range names {
			info, err := os.Lstat(name)
			if err != nil {
				return err
			}
			if !info.Mode().IsRegular() || strings.HasPrefix(info.Name(), ".") {
				continue
			}
			if err := t.add(path.Join(dir, name), 0o644, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// add adds one of the repository's files under another name.
func (t tree) add(name string, mode fs.FileMode, source string) error {
	data, err := os.ReadFile(source)
	t[name] = file{mode, data}
	return err
}

// replace changes a text in one of the tree's files.
func (t tree) replace(name, old, replacement string) {
	t[name] = file{t[name].mode, bytes.ReplaceAll(t[name].data, []byte(old), []byte(replacement))}
}

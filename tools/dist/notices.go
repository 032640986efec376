package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const preamble = `Troupe is under the Apache License 2.0. Its binary also contains the software below, unchanged,
under the terms that follow each name. The source of each module is at the path and version given:
"go mod download PATH@VERSION" fetches it.
`

var noticeName = regexp.MustCompile(`(?i)^(licen[cs]e|copying|copyright|notice|patents)([-_.][a-z0-9.-]*)?$`)

// linked is a package as `go list` describes it.
type linked struct {
	ImportPath, Dir string
	Standard        bool
	Module          *struct {
		Path, Version, Dir string
		Main               bool
	}
}

// gatherNotices returns the licences and notices that cover a package of the program: those in its
// directory, and in each above it within its module.
func (b *build) gatherNotices() ([]byte, error) {
	listing, err := b.goTool("list", "-deps", "-json=ImportPath,Dir,Standard,Module", program)
	if err != nil {
		return nil, err
	}
	texts := map[string]map[string][]byte{}
	for packages := json.NewDecoder(bytes.NewReader(listing)); packages.More(); {
		var p linked
		if err := packages.Decode(&p); err != nil {
			return nil, err
		}
		// The Root that it gives is wrong for a package that Go vendors and a module has too.
		title := "Go's standard library and runtime"
		root := strings.TrimSuffix(filepath.ToSlash(p.Dir), "/src/"+p.ImportPath)
		if !p.Standard {
			if p.Module.Main {
				continue
			}
			title, root = p.Module.Path+"@"+p.Module.Version, p.Module.Dir
		}
		if texts[title] == nil {
			texts[title] = map[string][]byte{}
		}
		if err := readNotices(root, p.Dir, texts[title]); err != nil {
			return nil, err
		}
	}
	all := []byte(preamble)
	for _, title := range slices.Sorted(maps.Keys(texts)) {
		if len(texts[title]) == 0 {
			return nil, fmt.Errorf("%s has no licence file, so it cannot be shipped", title)
		}
		for _, name := range slices.Sorted(maps.Keys(texts[title])) {
			text := bytes.TrimRight(texts[title][name], "\r\n")
			all = fmt.Appendf(all, "\n%s\n%s: %s\n%[1]s\n\n%[4]s\n", strings.Repeat("=", 80), title, name, text)
		}
	}
	return all, nil
}

// readNotices adds those from a directory up to its root, by their paths within that.
func readNotices(root, dir string, texts map[string][]byte) error {
	below, err := filepath.Rel(root, dir)
	if err != nil || !filepath.IsLocal(below) {
		return fmt.Errorf("%s is not within %s", dir, root)
	}
	for ; ; below = filepath.Dir(below) {
		entries, err := os.ReadDir(filepath.Join(root, below))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			name := filepath.Join(below, entry.Name())
			isNotice := !entry.IsDir() && noticeName.MatchString(entry.Name()) && filepath.Ext(name) != ".go"
			if !isNotice || texts[name] != nil {
				continue
			}
			if texts[name], err = os.ReadFile(filepath.Join(root, name)); err != nil {
				return err
			}
		}
		if below == "." {
			return nil
		}
	}
}

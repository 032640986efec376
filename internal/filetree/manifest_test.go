package filetree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
)

var text = blob.New([]byte("text"))

func regular(path string) *messages.ManifestEntry {
	return &messages.ManifestEntry{Path: []byte(path), Mode: 0o6755, Size: 4, Blobs: [][]byte{text.ID[:]}}
}

func link(path, target string) *messages.ManifestEntry {
	return &messages.ManifestEntry{Path: []byte(path), LinkTarget: []byte(target)}
}

func manifest(entries ...*messages.ManifestEntry) []byte {
	data, _ := proto.Marshal(&messages.Manifest{Entries: entries})
	return data
}

func withParts(parts ...[]byte) []byte {
	var index messages.Manifest
	for _, part := range parts {
		id := blob.Sum(part)
		index.Parts = append(index.Parts, id[:])
	}
	data, _ := proto.Marshal(&index)
	return data
}

var (
	linkPart  = manifest(link("a", "."))
	filePart  = manifest(regular("a/b"))
	indexPart = withParts(filePart)

	badManifests = map[string][]byte{
		"a climbing path":          manifest(regular("../escaped")),
		"a path that climbs later": manifest(regular("a/../../escaped")),
		"an absolute path":         manifest(regular("/escaped")),
		"the top":                  manifest(regular(".")),
		"no path":                  manifest(regular("")),
		"a NUL":                    manifest(regular("a\x00b")),
		"a long path":              manifest(regular(strings.Repeat("a/", MaxPath) + "a")),
		"a repeat":                 manifest(link("a", "b"), regular("a")),
		"disorder":                 manifest(link("a", "."), regular("b"), link("a/up", "..")),
		"an absolute link":         manifest(link("a", "/")),
		"a climbing link":          manifest(link("a/b", "../..")),
		"a link through a link":    manifest(link("a", "."), link("b", "a/..")),
		"a link beneath a link":    manifest(link("a", "."), link("a/up", "..")),
		"the same, in parts":       withParts(linkPart, filePart),
		"a repeated part":          withParts(filePart, filePart),
		"a part with parts":        withParts(indexPart),
		"too few blobs":            manifest(&messages.ManifestEntry{Path: []byte("a"), Size: 1}),
		"too short a blob":         manifest(&messages.ManifestEntry{Path: []byte("a"), Size: 5, Blobs: [][]byte{text.ID[:]}}),
		"a negative size":          manifest(&messages.ManifestEntry{Path: []byte("a"), Size: -1}),
		"an unknown field":         appendField(nil, 9, nil),
		"a cut":                    filePart[:len(filePart)-1],
	}
)

// unpackManifest unpacks any bytes as a manifest, and fails the test if anything then is or leads outside.
func unpackManifest(t *testing.T, data []byte) error {
	var blobs blob.Memory
	top := blob.New(data)
	must(t, blobs.Put(t.Context(), []blob.Blob{top, text, blob.New(linkPart), blob.New(filePart), blob.New(indexPart)}))
	outer, err := filepath.EvalSymlinks(files{"escaped": "untouched"}.write(t))
	must(t, err)
	unpackErr := Unpack(t.Context(), &blobs, openRoot(t, outer), []Target{{Tree: top.ID, Dir: "inner"}}, UnpackOptions{})

	inner := outer + "/inner"
	must(t, filepath.Walk(outer, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == outer {
			return nil // A directory may be shut, or its path too long.
		}
		resolved, err := filepath.EvalSymlinks(path)
		if err == nil && path != outer+"/escaped" && !strings.HasPrefix(resolved+"/", inner+"/") {
			t.Errorf("%q leads to %q", path, resolved)
		}
		if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			t.Errorf("%q has the mode %v", path, info.Mode())
		}
		return nil
	}))
	if content, _ := os.ReadFile(outer + "/escaped"); string(content) != "untouched" {
		t.Errorf("the file outside has become %q", content)
	}
	return unpackErr
}

func TestBadManifestsAreRefused(t *testing.T) {
	for name, data := range badManifests {
		if err := unpackManifest(t, data); !errors.Is(err, ErrUnfit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	must(t, unpackManifest(t, indexPart))
}

func FuzzManifest(f *testing.F) {
	for _, data := range badManifests {
		f.Add(data)
	}
	f.Add(manifest(link("a/b", "../c"), link("a/c", "b/."), regular("c/d"), link("e", "a/b/d")))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = unpackManifest(t, data) // Any error will do.
	})
}

// FuzzLinks reaches chains of links sooner than bytes would.
func FuzzLinks(f *testing.F) {
	f.Add("a/b", "..", "a/c", "b/..")
	f.Add("a", ".", "b/c", "../a/a")
	f.Fuzz(func(t *testing.T, first, firstTarget, second, secondTarget string) {
		_ = unpackManifest(t, manifest(link(first, firstTarget), link(second, secondTarget))) // Any error will do.
	})
}

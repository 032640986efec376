package atomicfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/renameio/v2"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func checkNothingBeside(t *testing.T, path string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	must(t, err)
	if len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
}

func checkPrivateFile(t *testing.T, path, want string) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	info, err := os.Stat(path)
	must(t, err)
	if string(data) != want || info.Mode() != 0o600 {
		t.Errorf("the file holds %q with mode %v, want %q with 0600", data, info.Mode(), want)
	}
	checkNothingBeside(t, path)
}

func TestWriteReplacesAPublicFileWithAPrivateOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(path, []byte("old"), 0o644))
	must(t, Write(path, []byte("new")))
	checkPrivateFile(t, path, "new")
}

func TestWriteIfAbsentKeepsTheFirstContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	must(t, WriteIfAbsent(path, []byte("first")))
	must(t, WriteIfAbsent(path, []byte("second")))
	checkPrivateFile(t, path, "first")
}

func TestAFailedWriteLeavesNoTemporaryFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "directory")
	must(t, os.Mkdir(path, 0o700))
	if Write(path, []byte("new")) == nil {
		t.Error("a directory was replaced")
	}
	checkNothingBeside(t, path)
}

func TestTheLibrarysTemporaryFilesAreRecognised(t *testing.T) {
	dir := t.TempDir()
	file, err := renameio.NewPendingFile(filepath.Join(dir, "format"), renameio.WithTempDir(dir))
	must(t, err)
	defer file.Close()
	if name := filepath.Base(file.Name()); !IsTemporary(name, "format") {
		t.Errorf("%s is not taken for a temporary file", name)
	}
	for _, name := range []string{"format", ".format", ".formatter", ".format1x1", ".other1"} {
		if IsTemporary(name, "format") {
			t.Errorf("%s is taken for a temporary file", name)
		}
	}
}

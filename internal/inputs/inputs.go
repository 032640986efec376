// Package inputs sends the files that a request's specs name, and puts the IDs of their trees in the request.
package inputs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/messages"
)

// maxProblems is how many paths that cannot be sent are reported at once.
const maxProblems = 5

// Files are the files of one request, which have been found but not read.
type Files struct {
	request  *messages.ApplyRequest
	leaveOut []fs.FileInfo
	// cacheDir is the directory of the first spec that has any.
	cacheDir string

	listings []*filetree.Listing
	// fields has, for each listing, the fields of the request that get its tree.
	fields [][]*[]byte
	// indexes finds a listing by its directory and path, so that what several specs name is read once.
	indexes  map[[2]string]int
	problems []error
}

// List finds the files of a request: the inputs that have paths, and the items that are sent. It fails if any cannot
// be sent. The directories in leaveOut, which need not exist, are left out of those that hold them.
func List(request *messages.ApplyRequest, leaveOut ...string) (*Files, error) {
	f := &Files{request: request, indexes: map[[2]string]int{}}
	for _, dir := range leaveOut {
		if info, err := os.Stat(dir); err == nil {
			f.leaveOut = append(f.leaveOut, info)
		}
	}
	for _, service := range request.Services {
		if service.Spec.GetTemplate().SendsFiles() {
			f.addService(service)
		}
	}
	if more := len(f.problems) - maxProblems; more > 0 {
		f.problems = append(f.problems[:maxProblems], fmt.Errorf("and %d more cannot be sent", more))
	}
	return f, errors.Join(f.problems...)
}

func (f *Files) addService(service *messages.ServiceDeclaration) {
	template := service.Spec.Template
	dir, err := filepath.Abs(template.SourceDir)
	if err != nil {
		f.problems = append(f.problems, err)
		return
	}
	if f.cacheDir == "" {
		f.cacheDir = dir
	}
	// taken has the paths of the inputs, by their names in the task's directory.
	taken := map[string]string{}
	add := func(what, path string, field *[]byte) {
		var err error
		if other, found := taken[filetree.Name(path)]; found && resolve(dir, other) != resolve(dir, path) {
			err = fmt.Errorf("%q and %q would both be %q in the task's directory", other, path, filetree.Name(path))
		} else {
			err = f.add(dir, path, field)
		}
		if err != nil {
			f.problems = append(f.problems, fmt.Errorf("%s cannot be sent: %w", what, err))
		}
	}
	for _, input := range template.Inputs {
		if input.Path != "" {
			add("an input", input.Path, &input.Tree)
			taken[filetree.Name(input.Path)] = input.Path
		}
	}
	if template.SendItems {
		service.ItemFiles = make([][]byte, len(service.Items))
		for i, stored := range service.Items {
			add("an item", item.Value(template.ItemFormat, stored), &service.ItemFiles[i])
		}
	}
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

func (f *Files) add(dir, path string, field *[]byte) error {
	key := [2]string{dir, path}
	if index, found := f.indexes[key]; found {
		f.fields[index] = append(f.fields[index], field)
		return nil
	}
	listing, err := filetree.List(dir, path, f.leaveOut...)
	if err != nil {
		return err
	}
	f.indexes[key] = len(f.listings)
	f.listings = append(f.listings, listing)
	f.fields = append(f.fields, []*[]byte{field})
	return nil
}

// Empty reports whether there is nothing to send.
func (f *Files) Empty() bool { return len(f.listings) == 0 }

// Size returns the number of regular files, and their bytes.
func (f *Files) Size() (files int, bytes int64) {
	for _, listing := range f.listings {
		files += listing.Files()
		bytes += listing.Bytes()
	}
	return files, bytes
}

// Send puts in a store what it lacks of the files, and completes the request. With a nil store it only completes the
// request. The progress, which may be nil, is as for [filetree.StoreOptions].
func (f *Files) Send(ctx context.Context, store blob.Store, progress func(done, put int64)) error {
	if !f.Empty() {
		cache := filetree.OpenCache(f.cacheDir)
		defer cache.Save()
		trees, err := filetree.Store(ctx, store, f.listings, filetree.StoreOptions{Cache: cache, Progress: progress})
		if err != nil {
			return err
		}
		for i, fields := range f.fields {
			for _, field := range fields {
				*field = trees[i][:]
			}
		}
	}
	for _, service := range f.request.Services {
		// Such a task never starts in that directory, so the same files from another checkout are the same work.
		if template := service.Spec.GetTemplate(); template.HasFiles() && template.Workdir == "" {
			template.SourceDir = ""
		}
	}
	return nil
}

// MayProvide reports whether a template's inputs could put anything at a relative path in a task's directory.
func MayProvide(template *messages.TaskTemplate, path string) bool {
	if template.GetSendItems() && strings.Contains(path, "${") {
		return true
	}
	wanted := filetree.Name(path) + "/"
	for _, input := range template.GetInputs() {
		name := filetree.Name(input.Path+input.Job) + "/"
		if name == "./" || wanted == "./" || strings.HasPrefix(wanted, name) || strings.HasPrefix(name, wanted) {
			return true
		}
	}
	return false
}

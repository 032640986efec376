// Package jobfile reads job files, in YAML or JSON, and lists of items.
//
// A file goes through three steps: its bytes become text, the text becomes a tree in which aliases,
// merges and variables are resolved, and the tree becomes declarations. Scalars keep the text that
// was typed until a key says what they mean. Reading stops at the first fault, which is reported as
// "FILE:LINE: what is wrong". Defaults are left to the server.
package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/messages"
)

const (
	maxFileBytes = 16 << 20
	// maxRequestBytes leaves room for the rest of a request within the 64 MiB that the API takes.
	maxRequestBytes = 63 << 20
)

// Options are what the command line adds to the files.
type Options struct {
	// Namespace, if set, overrides that of every file.
	Namespace string
	// Vars are the values of ${var.NAME}.
	Vars map[string]string
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Format, if set, is that of every file.
	Format Format
	// State, if set, overrides that of every service and job.
	State State
	// Strict makes every warning an error.
	Strict bool
	// Secret is given each secret whose value the files supply, as a Compose file can. Without it, a warning
	// says how to store each.
	Secret func(*messages.SetSecretRequest)
}

// Warning is something that was accepted, but may not be what its author meant.
type Warning struct {
	at   position
	text string
}

// String returns the warning, after its file and line if it has them.
func (w Warning) String() string { return w.at.prefix() + w.text }

// position is a line of a file, a whole file if the line is zero, or nowhere.
type position struct {
	file string
	line int
}

func (p position) String() string {
	if p.line == 0 {
		return p.file
	}
	return fmt.Sprintf("%s:%d", p.file, p.line)
}

func (p position) prefix() string {
	if p.file == "" {
		return ""
	}
	return p.String() + ": "
}

func (p position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s%w", p.prefix(), fmt.Errorf(format, args...))
}

// reader gathers files into one request.
type reader struct {
	namespace string
	variables *variables
	request   *messages.ApplyRequest
	size      int
	warnings  []Warning
	// Where each pool and service of the request was declared, by its index and by its name.
	pools, services []field
	declared        map[string]position
	// native names a file in Troupe's own format, if any is. Those of other formats have sources, and are converted.
	native    string
	sources   map[string]source
	converted []*foreign.Workload
}

// source is the file that is being read.
type source struct {
	// path is for the record, and dir is where the tasks start. Both are absolute.
	path, dir string
	// base is dir as the user spells it, for messages about the files that this one names.
	base string
}

// Read reads the files as one request, which is valid as far as can be told without a cluster.
func Read(paths []string, options Options) (*messages.ApplyRequest, []Warning, error) {
	r, err := read(paths, options)
	if err != nil {
		return nil, nil, err
	}
	return r.request, r.warnings, nil
}

func read(paths []string, options Options) (*reader, error) {
	if err := options.check(paths); err != nil {
		return nil, err
	}
	r := &reader{
		namespace: options.Namespace,
		variables: &variables{values: options.Vars, used: map[string]bool{}},
		request:   &messages.ApplyRequest{},
		declared:  map[string]position{},
		sources:   map[string]source{},
	}
	if err := r.readAll(paths, options); err != nil {
		return nil, err
	}
	if len(r.declared) == 0 {
		return nil, position{file: displayName(paths[0])}.errorf("declares nothing: add services, jobs or pools")
	}
	r.override(options.State)
	if err := validate.ApplyRequest(r.request); err != nil {
		return nil, r.locate(err)
	}
	for _, name := range slices.Sorted(maps.Keys(options.Vars)) {
		if !r.variables.used[name] {
			r.warnings = append(r.warnings, Warning{text: fmt.Sprintf("--var %s is not used: no file has %s", name, r.spellVariable(name))})
		}
	}
	if options.Strict && len(r.warnings) > 0 {
		var faults []error
		for _, warning := range r.warnings {
			faults = append(faults, errors.New(warning.String()))
		}
		return nil, errors.Join(append(faults, errors.New("these are warnings, which --strict makes errors"))...)
	}
	return r, nil
}

func (o Options) check(paths []string) error {
	if len(paths) == 0 {
		return errors.New("no job file was given")
	}
	for i, path := range paths {
		if slices.Contains(paths[:i], path) {
			return position{file: displayName(path)}.errorf("is given twice: name each file once")
		}
	}
	if err := validate.Name(cmp.Or(o.Namespace, messages.DefaultNamespace)); err != nil {
		return fmt.Errorf("namespace: %w", err)
	}
	return nil
}

func (r *reader) readNative(name, text string, from source) error {
	r.native = name
	documents, err := parse(name, text, r.variables)
	if err != nil {
		return blamePasting(name, text, err)
	}
	if len(documents) == 0 {
		return position{file: name}.errorf(`is empty: a job file begins with "troupe: 1"`)
	}
	earlier := len(r.services)
	for _, root := range documents {
		if err := r.readDocument(field{node: root, at: position{name, root.line}}, from); err != nil {
			return blamePasting(name, text, err)
		}
	}
	for _, service := range r.services[earlier:] {
		r.warnOfReferences(service)
	}
	return nil
}

func sourceOf(path string) (source, error) {
	// A pipe, such as a shell's <(...), is in no directory that means anything.
	from := source{path: displayName(path), base: "."}
	var err error
	if info, missing := os.Stat(path); path != stdinPath && missing == nil && info.Mode().IsRegular() {
		from.base = filepath.Dir(path)
		from.path, err = filepath.Abs(path)
	}
	if err == nil {
		from.dir, err = filepath.Abs(from.base)
	}
	if err != nil {
		return source{}, fmt.Errorf("cannot tell which directory it is in: %w", err)
	}
	if !utf8.ValidString(from.path) || !utf8.ValidString(from.dir) {
		return source{}, errors.New("its path is not UTF-8: rename the file or its directory")
	}
	return from, nil
}

// declare takes note of a pool or service, under a key that must be unique in the request.
func (r *reader) declare(f field, key string, declaration proto.Message) error {
	if first, twice := r.declared[key]; twice {
		return f.errorf("the name is already declared at %s: rename or remove one of them", first)
	}
	r.declared[key] = f.at
	r.size += proto.Size(declaration)
	if r.size > maxRequestBytes {
		return f.errorf("takes the request past %d MiB: apply fewer services or items at once", maxRequestBytes>>20)
	}
	return nil
}

// locate gives an error of validation the place of the key that it is about.
func (r *reader) locate(err error) error {
	invalid, ok := errors.AsType[*validate.Error](err)
	if !ok || invalid.Kind == "" {
		return err
	}
	declarations := r.services
	if invalid.Kind == "pool" {
		declarations = r.pools
	}
	return declarations[invalid.Index].find(invalid.Key).errorf("%w", err)
}

// UnknownPools returns, in order, the pools that the request claims but does not declare. They may
// exist in the cluster.
func UnknownPools(request *messages.ApplyRequest) []string {
	unknown := map[string]bool{}
	for _, service := range request.GetServices() {
		for _, pool := range service.GetSpec().GetTemplate().GetClaims() {
			unknown[pool] = true
		}
	}
	for _, pool := range request.GetPools() {
		delete(unknown, pool.GetName())
	}
	return slices.Sorted(maps.Keys(unknown))
}

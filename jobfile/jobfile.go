// Package jobfile reads the files that the troupe command is given: job files, those of Compose, fleet and Nomad, lists
// of items, scenarios to simulate, and the daemons' config files.
//
// A job file goes through three packages under internal/:
//
//   - source turns its bytes into text.
//   - tree parses that as YAML or JSON, and resolves aliases, merges and variables.
//   - keys has a descriptor for each key, which stores the key's value in a spec.
//
// A file of another system is read by compose, fleet or nomad into specs. Package foreign prints those as a job file,
// and that text is read like any other, so applying a file and applying its conversion cannot differ.
//
// Reading a job file stops at the first fault, which is reported as "FILE:LINE: what is wrong". Defaults are left to
// the server. Begin with Read.
package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/itemlist"
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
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

// State is a value of the key state, which other formats lack.
type State string

// ParseState reads the name of a state.
func ParseState(text string) (State, error) {
	text = strings.ToLower(text)
	if _, known := keys.States[text]; !known {
		return "", errors.New("the states are running, loaded and stopped")
	}
	return State(text), nil
}

// Read reads the files as one request, which is valid as far as can be told without a cluster. A warning is about
// something that was accepted, but may not be what its author meant.
func Read(paths []string, options Options) (_ *messages.ApplyRequest, warnings []error, _ error) {
	r, err := read(paths, options)
	if err != nil {
		return nil, nil, err
	}
	return r.request, r.warnings, nil
}

// ListOptions say what kind of list a file of items is. The zero is one item on each line.
type ListOptions = itemlist.Options

// ReadItems reads a list of items, from stdin if the path is "-". Repeats are dropped, with a warning.
func ReadItems(path string, stdin io.Reader, options ListOptions) (itemlist.List, error) {
	return itemlist.Read(path, stdin, options)
}

// ParseDelimiter reads the character between a list's columns, or its name.
func ParseDelimiter(text string) (rune, error) { return itemlist.ParseDelimiter(text) }

// Schema returns the JSON Schema of a job file, for editors.
func Schema() ([]byte, error) { return keys.Schema() }

// reader gathers files into one request.
type reader struct {
	Options
	variables *tree.Variables
	request   *messages.ApplyRequest
	size      int
	warnings  []error
	// byNoun has a reader of services and one of jobs.
	byNoun map[string]*keys.ServiceReader
	// Where each pool and service of the request was declared, by its index and by its name.
	pools, services []tree.Field
	declared        map[string]source.Position
	// native names a file in Troupe's own format, if there is one. converted has what the other files declare.
	native    string
	converted []*foreign.Workload
}

func read(paths []string, options Options) (*reader, error) {
	if err := checkArguments(paths, options.Namespace); err != nil {
		return nil, err
	}
	r := &reader{
		Options:   options,
		variables: &tree.Variables{Values: options.Vars, Used: map[string]bool{}},
		request:   &messages.ApplyRequest{},
		declared:  map[string]source.Position{},
		byNoun: map[string]*keys.ServiceReader{
			"service": keys.NewServiceReader(false), "job": keys.NewServiceReader(true),
		},
	}
	if err := r.readAll(paths); err != nil {
		return nil, err
	}
	if len(r.declared) == 0 {
		return nil, fmt.Errorf("%s: declares nothing: add services, jobs or pools", source.Name(paths[0]))
	}
	if err := validate.ApplyRequest(r.request); err != nil {
		return nil, r.locate(err)
	}
	r.warnOfUnusedVariables()
	if r.Strict && len(r.warnings) > 0 {
		return nil, errors.Join(append(r.warnings, errors.New("these are warnings, which --strict makes errors"))...)
	}
	return r, nil
}

func checkArguments(paths []string, namespace string) error {
	if len(paths) == 0 {
		return errors.New("no job file was given")
	}
	for i, path := range paths {
		if slices.Contains(paths[:i], path) {
			return fmt.Errorf("%s: is given twice: name each file once", source.Name(path))
		}
	}
	if err := validate.Name(cmp.Or(namespace, messages.DefaultNamespace)); err != nil {
		return fmt.Errorf("namespace: %w", err)
	}
	return nil
}

func (r *reader) readNative(name, text string, origin source.Origin) error {
	r.native = name
	documents, err := tree.Parse(name, text, r.variables)
	if err != nil {
		return err
	}
	if len(documents) == 0 {
		return fmt.Errorf(`%s: is empty: a job file begins with "troupe: 1"`, name)
	}
	earlier := len(r.services)
	for _, root := range documents {
		if err := r.readDocument(root, origin); err != nil {
			return err
		}
	}
	for _, service := range r.services[earlier:] {
		r.warnOfReferences(service)
	}
	return nil
}

func (r *reader) readDocument(root tree.Field, origin source.Origin) error {
	document, err := keys.ReadDocument(root)
	if err != nil {
		return err
	}
	namespace := cmp.Or(r.Namespace, document.Namespace)
	for _, d := range document.Declarations {
		if d.Noun == "pool" {
			err = r.readPool(d.Body)
		} else {
			err = r.readService(d.Noun, namespace, d.Body, origin)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readPool(body tree.Field) error {
	pool, err := keys.ReadPool(body)
	if err != nil {
		return err
	}
	declaration := &messages.PoolDeclaration{Name: body.Name, Pool: pool}
	r.request.Pools = append(r.request.Pools, declaration)
	r.pools = append(r.pools, body)
	return r.declare(body, "pool "+body.Name, declaration)
}

func (r *reader) readService(noun, namespace string, body tree.Field, origin source.Origin) error {
	s, err := r.byNoun[noun].Read(namespace, body, origin)
	if err != nil {
		return err
	}
	r.overrideState(s)
	declaration := &messages.ServiceDeclaration{Spec: s.Spec, Items: s.Items, Source: origin.Path}
	r.request.Services = append(r.request.Services, declaration)
	r.services = append(r.services, body)
	r.warnings = append(r.warnings, s.Warnings...)
	return r.declare(body, "service "+cmp.Or(s.Spec.Namespace, messages.DefaultNamespace)+"/"+body.Name, declaration)
}

func (r *reader) overrideState(s *keys.Service) {
	if r.State != "" {
		s.SetState(keys.States[string(r.State)])
	}
}

// declare checks that a pool or service is unique in the request, and that the request is not too large with it.
func (r *reader) declare(body tree.Field, id string, declaration proto.Message) error {
	if first, twice := r.declared[id]; twice {
		return body.Errorf("the name is already declared at %s: rename or remove one of them", first)
	}
	r.declared[id] = body.At
	r.size += proto.Size(declaration)
	if r.size > source.MaxRequestBytes {
		return body.Errorf("takes the request past %d MiB: apply fewer services or items at once",
			source.MaxRequestBytes>>20)
	}
	return nil
}

// locate gives an error of validation the position of the key that it is about.
func (r *reader) locate(err error) error {
	invalid, ok := errors.AsType[*validate.Error](err)
	if !ok || invalid.Kind == "" {
		return err
	}
	declarations := r.services
	if invalid.Kind == "pool" {
		declarations = r.pools
	}
	return declarations[invalid.Index].Find(invalid.Key).Errorf("%w", err)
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

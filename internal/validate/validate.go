// Package validate checks requests, specs and what agents say of themselves, as far as that can be done without a
// cluster. The command line, the job file and the gateway all use it, so they refuse the same things in the same words.
// Begin with [ApplyRequest].
package validate

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const (
	maxDeclared    = 10_000
	maxSlots       = 1_000_000
	maxItemBytes   = 16 << 10
	maxSpecBytes   = 512 << 10
	maxPoolValues  = 10_000
	maxPort        = 65535
	maxRecordBytes = 1024
)

// Error says which part of an ApplyRequest is wrong.
type Error struct {
	// Kind is "service", "job" or "pool", and Index its place in the request's services or pools.
	// Kind is empty if the fault is in the request as a whole.
	Kind  string
	Index int
	Name  string
	// Key is the field as a job file spells it, such as "restart.delay". It may be empty.
	Key     string
	Problem string
}

func (e *Error) Error() string {
	text := e.Problem
	if e.Key != "" {
		text = e.Key + ": " + text
	}
	if e.Kind != "" {
		text = fmt.Sprintf("%s %q: %s", e.Kind, e.Name, text)
	}
	return text
}

func invalid(key, format string, args ...any) *Error {
	return &Error{Key: key, Problem: fmt.Sprintf(format, args...)}
}

// errorAt gives an error its key, and returns nil for none.
func errorAt(key string, err error) *Error {
	if err == nil {
		return nil
	}
	return &Error{Key: key, Problem: err.Error()}
}

const notTextProblem = "contains a NUL byte, or is not UTF-8"

// Name checks the name of a service, namespace, pool or node.
func Name(name string) error {
	if len(name) > syntax.MaxNameLength {
		return fmt.Errorf("a name has at most %d characters", syntax.MaxNameLength)
	}
	if !syntax.IsName(name) {
		return fmt.Errorf("%q is not a name: use letters, digits and -_.@, and begin with a letter, a digit or _", name)
	}
	return nil
}

// ApplyRequest checks all that can be checked without a cluster. Its error is an *Error.
func ApplyRequest(r *messages.ApplyRequest) error {
	switch {
	case len(r.GetPools())+len(r.GetServices()) > maxDeclared:
		return invalid("", "at most %d services and pools can be applied at once", maxDeclared)
	case len(r.GetRequestId()) > syntax.MaxNameLength:
		return invalid("", "a request ID has at most %d bytes", syntax.MaxNameLength)
	case len(r.GetAppliedBy()) > maxRecordBytes:
		return invalid("", "applied_by has at most %d bytes", maxRecordBytes)
	}
	if err := cmp.Or(validatePools(r.GetPools()), validateServices(r.GetServices())); err != nil {
		return err
	}
	return nil
}

func validatePools(pools []*messages.PoolDeclaration) *Error {
	seen := make(map[string]bool, len(pools))
	for i, declared := range pools {
		name := declared.GetName()
		err := validatePool(declared.GetPool())
		if problem := Name(name); problem != nil {
			err = errorAt("", problem)
		} else if seen[name] {
			err = invalid("", "declared twice")
		}
		if err != nil {
			err.Kind, err.Index, err.Name = "pool", i, name
			return err
		}
		seen[name] = true
	}
	return nil
}

func validatePool(p *messages.Pool) *Error {
	switch kind := p.GetKind().(type) {
	case *messages.Pool_Count:
		return nil
	case *messages.Pool_Cidr:
		prefix, err := netip.ParsePrefix(kind.Cidr)
		if err != nil {
			return invalid("cidr", "%q is not a network such as 192.0.2.0/24", kind.Cidr)
		}
		if prefix != prefix.Masked() {
			return invalid("cidr", "%s is an address inside a network: the network is %s", prefix, prefix.Masked())
		}
		return nil
	case *messages.Pool_Ports:
		first, last := kind.Ports.GetFirst(), kind.Ports.GetLast()
		if first == 0 || first > last || last > maxPort {
			return invalid("ports", "%d-%d is not a rising range within 1-%d", first, last, maxPort)
		}
		return nil
	case *messages.Pool_Values:
		return validateValues(kind.Values.GetValues())
	}
	return invalid("", "needs one of count, cidr, ports and values")
}

func validateValues(values []string) *Error {
	if len(values) > maxPoolValues {
		return invalid("values", "has %d values, and the limit is %d", len(values), maxPoolValues)
	}
	seen := make(map[string]bool, len(values))
	for _, value := range values {
		switch {
		case value == "" || len(value) > maxRecordBytes || syntax.NotText(value):
			return invalid("values", "a value has from 1 to %d bytes of UTF-8, and none is NUL", maxRecordBytes)
		case seen[value]:
			return invalid("values", "%q is listed twice", value)
		}
		seen[value] = true
	}
	return nil
}

func validateServices(services []*messages.ServiceDeclaration) *Error {
	index := make(map[string]int, len(services))
	specs := make([]*messages.ServiceSpec, len(services))
	locate := func(i int, err *Error) *Error {
		spec := services[i].GetSpec()
		err.Kind, err.Index, err.Name = spec.KindName(), i, spec.GetName()
		return err
	}
	for i, declared := range services {
		if err := validateDeclaration(declared); err != nil {
			return locate(i, err)
		}
		specs[i] = declared.Spec
		key := cmp.Or(specs[i].Namespace, messages.DefaultNamespace) + "/" + specs[i].Name
		if _, twice := index[key]; twice {
			return locate(i, invalid("", "declared twice: services and jobs share one set of names"))
		}
		index[key] = i
	}
	first, err := Relations(specs, func(namespace, name string) *messages.ServiceSpec {
		if i, ok := index[namespace+"/"+name]; ok {
			return specs[i]
		}
		return nil
	})
	if err != nil {
		return locate(slices.Index(specs, first), err)
	}
	return nil
}

func validateDeclaration(d *messages.ServiceDeclaration) *Error {
	spec := d.GetSpec()
	if err := validateSpec(spec); err != nil {
		return err
	}
	switch {
	case proto.Size(spec) > maxSpecBytes:
		return invalid("", "the spec is larger than %d KiB", maxSpecBytes>>10)
	case len(d.Source) > 4*maxRecordBytes:
		return invalid("", "the name of its source has at most %d bytes", 4*maxRecordBytes)
	case len(d.Items) > 0 && !spec.Itemised:
		return invalid("each", "items are given, but the spec is not itemised")
	case spec.Gang && len(d.Items) > MaxGang:
		return invalid("gang", "has %d slots, and the limit is %d", len(d.Items), MaxGang)
	case len(d.Items) > maxSlots:
		return invalid("each", "has %d items, and the limit is %d", len(d.Items), maxSlots)
	}
	return cmp.Or(validateItems(d.Items), validateItemsOf(d))
}

func validateItems(items []string) *Error {
	for i, item := range items {
		if item == "" || len(item) > maxItemBytes || syntax.NotText(item) {
			return invalid("each", "item %d: an item has from 1 to %d bytes of UTF-8, and none is NUL", i+1,
				maxItemBytes)
		}
	}
	return nil
}

// validateNameIn checks a name and its namespace, which may be left out.
func validateNameIn(namespace, name string) error {
	return cmp.Or(Name(cmp.Or(namespace, messages.DefaultNamespace)), Name(name))
}

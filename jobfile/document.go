package jobfile

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const formatVersion = 1

var portRange = regexp.MustCompile(`^([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?$`)

func (r *reader) readDocument(root field, from source) error {
	if err := checkVersion(root); err != nil {
		return err
	}
	// Keys that begin with x- are there to hold anchors.
	root.node = &node{kind: yaml.MappingNode, entries: slices.DeleteFunc(slices.Clone(root.node.entries), func(e entry) bool {
		return strings.HasPrefix(e.key, "x-")
	})}

	var namespace string
	var services []declaration
	gather := func(noun string) func(field) error {
		return func(f field) error {
			found, err := declarations(f, noun, "{NAME: {command: ...}}")
			services = append(services, found...)
			return err
		}
	}
	err := schema{keys: keys{
		"troupe":    func(field) error { return nil },
		"namespace": into(&namespace, readNamespace),
		"pools":     r.readPools,
		"services":  gather("service"),
		"jobs":      gather("job"),
	}}.read(root)
	if err != nil {
		return err
	}
	for _, service := range services {
		if err := r.readService(service, cmp.Or(r.namespace, namespace), from); err != nil {
			return err
		}
	}
	return nil
}

// checkVersion comes before all else, since a newer format may have keys that this one lacks.
func checkVersion(root field) error {
	if root.node.kind != yaml.MappingNode {
		return root.errorf(`this is not a job file, which is a map that begins with "troupe: 1"`)
	}
	f, marked := root.get("troupe")
	if !marked {
		for _, e := range root.node.entries {
			if _, near := nearestKey(e.key, []string{"troupe"}); near {
				return schema{keys: keys{"troupe": nil}}.refuse(root, e)
			}
		}
		return root.errorf(`"troupe: 1" is missing: begin each document of a job file with it`)
	}
	switch version, err := f.count(); {
	case err != nil || version < formatVersion:
		return f.want(strconv.Itoa(formatVersion))
	case version > formatVersion:
		return f.errorf("format %d is newer than this version of Troupe, which reads format %d: upgrade Troupe", version, formatVersion)
	}
	return nil
}

func readNamespace(f field) (string, error) {
	return parsed(f, "a name", func(text string) (string, error) {
		text = strings.TrimSpace(text)
		return text, validate.Name(text)
	})
}

// declaration is a pool, service or job that is yet to be read.
type declaration struct {
	noun, name string
	body       field
}

func declarations(f field, noun, example string) ([]declaration, error) {
	entries, err := f.entries(example)
	found := make([]declaration, len(entries))
	for i, e := range entries {
		body := field{node: e.value, at: position{f.at.file, e.line}, owner: noun + " " + quote(e.key)}
		found[i] = declaration{noun, e.key, body}
	}
	return found, err
}

func (r *reader) readPools(f field) error {
	pools, err := declarations(f, "pool", "{NAME: {count: 20}}")
	if err != nil {
		return err
	}
	for _, d := range pools {
		pool, err := readPool(d.body)
		if err != nil {
			return err
		}
		declared := &messages.PoolDeclaration{Name: d.name, Pool: pool}
		if err := r.declare(d.body, "pool "+d.name, declared); err != nil {
			return err
		}
		r.request.Pools = append(r.request.Pools, declared)
		r.pools = append(r.pools, d.body)
	}
	return nil
}

func readPool(f field) (*messages.Pool, error) {
	pool := &messages.Pool{}
	err := schema{example: "{count: 20}", keys: keys{
		"count": func(f field) error {
			count, err := f.count()
			pool.Kind = &messages.Pool_Count{Count: count}
			return err
		},
		"cidr": func(f field) error {
			cidr, err := f.word("a network such as 192.0.2.0/24")
			pool.Kind = &messages.Pool_Cidr{Cidr: cidr}
			return err
		},
		"ports": func(f field) error {
			ports, err := readPorts(f)
			pool.Kind = &messages.Pool_Ports{Ports: ports}
			return err
		},
		"values": func(f field) error {
			if f.node.kind != yaml.SequenceNode {
				return f.want("a list, such as [a, b]")
			}
			values, err := listOf(field.verbatim)(f)
			pool.Kind = &messages.Pool_Values{Values: &messages.ValueList{Values: values}}
			return err
		},
	}}.read(f)
	if entries := f.node.entries; err == nil && len(entries) > 1 {
		err = f.child(entries[1]).errorf("cannot be set with %s: a pool has one of count, cidr, ports and values", entries[0].key)
	}
	return pool, err
}

func readPorts(f field) (*messages.PortRange, error) {
	match := portRange.FindStringSubmatch(strings.TrimSpace(f.node.text))
	if match == nil {
		return nil, f.want("a range such as 9000-9099")
	}
	// The pattern admits only numbers that fit.
	first, _ := strconv.ParseUint(match[1], 10, 32)
	last, _ := strconv.ParseUint(cmp.Or(match[2], match[1]), 10, 32)
	return &messages.PortRange{First: uint32(first), Last: uint32(last)}, nil
}

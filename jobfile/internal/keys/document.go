package keys

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

// FormatVersion is the value of the key troupe.
const FormatVersion = 1

// Document is the top level of a job file.
type Document struct {
	Namespace string
	// Declarations are in the order of the file. They are read afterwards, since the namespace may come last.
	Declarations []Declaration
}

// Declaration is a pool, service or job that is yet to be read.
type Declaration struct {
	Noun string
	Body tree.Field
}

func documentKeys(d *Document) []descriptor {
	return []descriptor{
		key("troupe", new(uint32), count(FormatVersion, FormatVersion),
			"The format, `1`. Each document of a file needs it.").required(),
		key("namespace", &d.Namespace, namespace,
			"Where this document's services and jobs go. `-n` overrides it. Default: `default`."),
		d.section("service", "{NAME: {command: ...}}", func() shape { return serviceSchema(false) },
			"What keeps running, by name."),
		d.section("job", "{NAME: {command: ...}}", func() shape { return serviceSchema(true) },
			"What runs to an end, by name. Services and jobs share one set of names in a namespace."),
		d.section("pool", "{NAME: {count: 20}}", func() shape { return pool.schema().notNull() },
			"[Pools](#pools), by name. They belong to the cluster, not to a namespace."),
	}
}

// section describes the key under which pools, services or jobs are declared.
func (d *Document) section(noun, example string, item func() shape, doc string) descriptor {
	read := func(f tree.Field) error {
		for _, body := range f.Children() {
			body.Owner = noun + " " + units.Quote(body.Name)
			body.Path = ""
			d.Declarations = append(d.Declarations, Declaration{noun, body})
		}
		return f.CheckMap(example)
	}
	schema := func() shape { return openMap(item(), new(identifier.schema())) }
	return descriptor{name: noun + "s", doc: doc, read: read, schema: schema}
}

var namespace = scalar(defined("name"), func(f tree.Field) (string, error) {
	return parsed(f, "a name", func(text string) (string, error) {
		return strings.TrimSpace(text), validate.Name(strings.TrimSpace(text))
	})
})

// ReadDocument reads the top level of a job file.
func ReadDocument(root tree.Field) (*Document, error) {
	if err := checkVersion(root); err != nil {
		return nil, err
	}
	// Keys that begin with x- are there to hold anchors.
	root = root.Without(func(e tree.Entry) bool { return strings.HasPrefix(e.Key, "x-") })
	return record("", documentKeys).read(root)
}

// checkVersion comes before all else, since a newer format may have keys that this one lacks.
func checkVersion(root tree.Field) error {
	if !root.IsMap() {
		return root.Errorf(`this is not a job file, which is a map that begins with "troupe: 1"`)
	}
	given := root.Select("troupe")
	if len(given) == 0 {
		for _, child := range root.Children() {
			if _, near := nearestKey(child.Name, []string{"troupe"}); near {
				return unknownKey(root, child, []string{"troupe"})
			}
		}
		return root.Errorf(`"troupe: 1" is missing: begin each document of a job file with it`)
	}
	version, err := readCount(given[0], FormatVersion)
	switch {
	case err != nil:
		return given[0].Want(strconv.Itoa(FormatVersion))
	case version > FormatVersion:
		return given[0].Errorf("format %d is newer than this version of Troupe, which reads format %d: upgrade Troupe",
			version, FormatVersion)
	}
	return nil
}

var pool = record("{count: 20}", poolKeys).then(func(f tree.Field, _ *messages.Pool) error {
	if given := f.Children(); len(given) > 1 {
		return given[1].Errorf("cannot be set with %s: a pool has one of count, cidr, ports and values", given[0].Name)
	}
	return nil
})

// ReadPool reads the keys of a pool.
func ReadPool(body tree.Field) (*messages.Pool, error) { return pool.read(body) }

func poolKeys(p *messages.Pool) []descriptor {
	var size *uint32
	if counted, ok := p.GetKind().(*messages.Pool_Count); ok {
		size = &counted.Count
	}
	return []descriptor{
		computed("count", size, func(n *uint32) { p.Kind = &messages.Pool_Count{Count: *n} },
			optional(count(0, noLimit)), "This many numbers, from 0. With `20` they are 0 to 19."),
		computed("ports", p.GetPorts(), func(r *messages.PortRange) { p.Kind = &messages.Pool_Ports{Ports: r} },
			portRange, "A range within 1 to 65535, such as `9000-9099`. Both ends are included."),
		computed("cidr", p.GetCidr(), func(cidr string) { p.Kind = &messages.Pool_Cidr{Cidr: cidr} },
			word("a network such as 192.0.2.0/24", types("string").self),
			"The addresses of a network such as `192.0.2.0/24`, without the network's own and IPv4's broadcast "+
				"address. A network of one or two addresses keeps them all."),
		computed("values", p.GetValues().GetValues(),
			func(all []string) { p.Kind = &messages.Pool_Values{Values: &messages.ValueList{Values: all}} },
			poolValues, "A list of up to 10,000 different texts, of 1 to 1,024 bytes."),
	}
}

// poolValues must be a list. A single value is more likely a mistake than a pool of one.
var poolValues = kind[[]string]{
	read: func(f tree.Field) ([]string, error) {
		if !f.IsList() {
			return nil, f.Want("a list, such as [a, b]")
		}
		return listOf(verbatim).read(f)
	},
	write:  listOf(verbatim).write,
	schema: array(ref("text")).self,
}

var rangePattern = source.Pattern(`^([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?$`)

var portRange = kind[*messages.PortRange]{
	read: func(f tree.Field) (*messages.PortRange, error) {
		match := rangePattern().FindStringSubmatch(strings.TrimSpace(f.Text))
		if match == nil {
			return nil, f.Want("a range such as 9000-9099")
		}
		// The pattern admits only numbers that fit.
		first, _ := strconv.ParseUint(match[1], 10, 32)
		last, _ := strconv.ParseUint(cmp.Or(match[2], match[1]), 10, 32)
		return &messages.PortRange{First: uint32(first), Last: uint32(last)}, nil
	},
	write:  func(r *messages.PortRange, _ form) any { return literal(fmt.Sprintf("%d-%d", r.First, r.Last)) },
	schema: pattern(`[0-9]+(\s*-\s*[0-9]+)?`, "integer").self,
}

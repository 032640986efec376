package keys

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

// form is what a value is written for.
type form int

const (
	// forFile leaves out what is zero, and reads back as the same value.
	forFile form = iota
	// forPlan has one line for each key, and may abbreviate.
	forPlan
)

// literal is text that a plan shows without quotes.
type literal string

// summary stands in a plan for a key and its value together.
type summary string

// mapping is a map whose keys keep their order.
type mapping []pair

type pair struct {
	key   string
	value any
}

// MarshalYAML returns a struct with a field for each pair, since the library would sort the keys of a map.
func (m mapping) MarshalYAML() (any, error) {
	fields := make([]reflect.StructField, len(m))
	for i, p := range m {
		tag := reflect.StructTag(`yaml:"` + p.key + `"`)
		fields[i] = reflect.StructField{Name: "Key" + strconv.Itoa(i), Type: reflect.TypeFor[any](), Tag: tag}
	}
	ordered := reflect.New(reflect.StructOf(fields)).Elem()
	for i, p := range m {
		ordered.Field(i).Set(reflect.ValueOf(p.value))
	}
	return ordered.Interface(), nil
}

// Write returns the keys that are set, for package yaml to encode.
func (s *Service) Write() any { return writeKeys(serviceKeys(s), forFile) }

// FlattenSpec returns the values of a spec that has its defaults, as YAML, by paths such as "restart.delay".
func FlattenSpec(spec *messages.ServiceSpec) map[string]string {
	// A plan shows what takes effect, which differs from what is stored in two ways.
	spec = proto.CloneOf(spec)
	spec.Template = cmp.Or(spec.Template, &messages.TaskTemplate{})
	if p := spec.Update; !spec.IsJob() {
		// An update policy is stored without its defaults.
		spec.Update = &messages.UpdatePolicy{
			Order: p.GetOrder(), Parallelism: new(p.SlotsAtOnce()), OnFailure: p.FailureAction(),
			Deadline: durationpb.New(p.DeadlineTime()), MinHealthy: durationpb.New(p.MinHealthyTime()),
		}
		if spec.Template.Actor != nil && (p == nil || p.Parallelism == nil) {
			// The default for actors depends on how many there are.
			spec.Update.Parallelism = nil
		}
	}
	if spec.Template.CpuAssumed && spec.Template.Resources != nil {
		// A job's default differs from the same number in a file, which is a limit too.
		spec.Template.Resources.CpuMillis = 0
	}
	values := map[string]string{}
	flatten(values, "", writeKeys(serviceKeys(&Service{Spec: spec}), forPlan))
	// No key sets these two. The first is where the file is. The second differs after a rollback of an update that
	// the change of a secret began.
	if dir := spec.Template.SourceDir; dir != "" {
		values["(directory)"] = spell(dir)
	}
	// These come from the file of items.
	if columns := spec.Template.ItemFormat.GetColumns(); len(columns) > 0 {
		values["(columns)"] = spell(writeEach(verbatim, columns, forPlan))
	}
	if spec.Template.ItemFormat.GetAnyBytes() {
		values["each.zero"] = spell(true)
	}
	if changes := spec.Template.SecretChanges; changes > 0 {
		values["(changes of secrets)"] = spell(changes)
	}
	return values
}

// FlattenPool is FlattenSpec for a pool, which may be nil.
func FlattenPool(p *messages.Pool) map[string]string {
	values := map[string]string{}
	flatten(values, "", writeKeys(poolKeys(p), forPlan))
	return values
}

func flatten(into map[string]string, path string, value any) {
	switch value := value.(type) {
	case mapping:
		for _, p := range value {
			flatten(into, path+"."+p.key, p.value)
		}
	case map[string]any:
		for name, inner := range value {
			flatten(into, path+"."+name, inner)
		}
	default:
		into[path[len("."):]] = spell(value)
	}
}

// plainText is text that YAML takes without quotes, even inside a list.
var plainText = source.Pattern(`^(?:--?)?[\w./$](?:[\w./$=!*@+ -]*[\w./$=*@+-])?$`)

// spell returns a written value as YAML on one line.
func spell(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		if !plainText().MatchString(value) || strings.EqualFold(value, "null") {
			return strconv.Quote(value)
		}
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case []any:
		for _, item := range value {
			parts = append(parts, spell(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case mapping:
		for _, p := range value {
			if text, ok := p.value.(summary); ok {
				parts = append(parts, string(text))
			} else {
				parts = append(parts, p.key+": "+spell(p.value))
			}
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}

// FormatDuration writes a time exactly, without the units that are zero, as in 1m30s or 2h.
func FormatDuration(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}

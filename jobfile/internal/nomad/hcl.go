// Package nomad imports Nomad's job files, in HCL.
//
// A group becomes a workload (job.go). Its processes become one task with hooks and sidecars, and each further
// container a workload of its own. The keys that were not read are reported at the end. Begin with Read.
package nomad

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
	"github.com/zclconf/go-cty/cty/gocty"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
)

var (
	bareText = source.Pattern(`(?i)^(\d[\d.e+-]*|yes|no|on|off|true|false)$`)
	// spacedHeredoc has spaces at the end of a line where HCL allows none.
	spacedHeredoc = source.Pattern(`(?m)(<<-?[\w-]+)[ \t]+$`)
)

// file is what the blocks of one file share.
type file struct {
	*foreign.Import
	foreign.File
	scope *hcl.EvalContext
	// read has the start of each key and block that has been looked at.
	read map[hcl.Pos]bool
}

// block is a block of a file. One that is not there has no keys.
type block struct {
	*file
	kind, label string
	at          source.Position
	body        *hclsyntax.Body
}

// Read turns the jobs of the files into workloads.
func Read(im *foreign.Import, files []foreign.File) {
	for _, given := range files {
		f := &file{Import: im, File: given, read: map[hcl.Pos]bool{}}
		root, ok := f.parse()
		if !ok || !root.declare() {
			continue
		}
		jobs := root.all("job")
		if len(jobs) == 0 {
			im.Refuse(root.at, "has no job block")
		}
		for _, job := range jobs {
			readJob(job)
		}
		root.reportUnread()
	}
}

func (f *file) parse() (root block, ok bool) {
	parsed, problems := hclsyntax.ParseConfig([]byte(f.Text+"\n"), f.Name, hcl.InitialPos)
	if problems.HasErrors() && spacedHeredoc().MatchString(f.Text) {
		f.Text = spacedHeredoc().ReplaceAllString(f.Text, "$1")
		return f.parse()
	}
	if i := strings.Index(f.Text, "[["); i >= 0 && problems.HasErrors() && strings.Contains(f.Text, " ]]") {
		f.Refuse(source.LineAt(f.Name, f.Text, i),
			"has [[ ]], so it is a template for Levant or Nomad Pack: render it first")
		return root, false
	}
	body, ok := parsed.Body.(*hclsyntax.Body)
	return block{file: f, at: f.line(0), body: body}, !f.failed(problems) && ok
}

func (f *file) line(line int) source.Position { return source.Position{File: f.Name, Line: line} }

func (f *file) failed(problems hcl.Diagnostics) bool {
	if problems.HasErrors() {
		first := problems[0]
		at := f.line(cmp.Or(first.Subject, &hcl.Range{}).Start.Line)
		f.Refuse(at, "%s: %s", first.Summary, strings.Join(strings.Fields(first.Detail), " "))
	}
	return problems.HasErrors()
}

func (f *file) functions() map[string]function.Function {
	return map[string]function.Function{
		"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "chomp": stdlib.ChompFunc, "coalesce": stdlib.CoalesceFunc,
		"compact": stdlib.CompactFunc, "concat": stdlib.ConcatFunc, "contains": stdlib.ContainsFunc,
		"distinct": stdlib.DistinctFunc, "element": stdlib.ElementFunc, "flatten": stdlib.FlattenFunc,
		"floor": stdlib.FloorFunc, "format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc,
		"indent": stdlib.IndentFunc, "join": stdlib.JoinFunc, "jsondecode": stdlib.JSONDecodeFunc,
		"jsonencode": stdlib.JSONEncodeFunc, "keys": stdlib.KeysFunc, "length": stdlib.LengthFunc,
		"lookup": stdlib.LookupFunc, "lower": stdlib.LowerFunc, "max": stdlib.MaxFunc, "merge": stdlib.MergeFunc,
		"min": stdlib.MinFunc, "range": stdlib.RangeFunc, "regex_replace": stdlib.RegexReplaceFunc,
		"replace": stdlib.ReplaceFunc, "sort": stdlib.SortFunc, "split": stdlib.SplitFunc, "substr": stdlib.SubstrFunc,
		"trim": stdlib.TrimFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc,
		"trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc, "values": stdlib.ValuesFunc,
		"zipmap": stdlib.ZipmapFunc,
		"file": function.New(&function.Spec{
			Params: []function.Parameter{{Name: "path", Type: cty.String}},
			Type:   function.StaticReturnType(cty.String),
			Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
				text, err := foreign.ReadText(source.Resolve(f.Dir, args[0].AsString()))
				return cty.StringVal(text), err
			},
		}),
	}
}

// declare gives the variables and locals their values, and reports whether all have one.
func (b block) declare() (complete bool) {
	b.scope = &hcl.EvalContext{Variables: map[string]cty.Value{}, Functions: b.functions()}
	variables, locals := map[string]cty.Value{}, map[string]cty.Value{}
	for _, group := range b.all("variables") {
		for name := range group.body.Attributes {
			variables[name] = group.variable(name, name)
		}
	}
	for _, v := range b.all("variable") {
		variables[v.label] = v.variable(v.label, "default")
		v.skip("description")
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(variables)), cty.Value.IsNull) {
		return false
	}
	b.scope.Variables["var"] = cty.ObjectVal(variables)
	pending := hclsyntax.Attributes{}
	for _, group := range b.all("locals") {
		maps.Copy(pending, group.body.Attributes)
		group.skip(slices.Collect(maps.Keys(pending))...)
	}
	// Locals may name each other in any order.
	for range len(pending) {
		for name, attribute := range pending {
			if value, problems := b.evaluate(attribute.Expr); !problems.HasErrors() {
				locals[name] = value
				b.scope.Variables["local"] = cty.ObjectVal(locals)
				delete(pending, name)
			}
		}
	}
	for _, attribute := range pending {
		_, problems := b.evaluate(attribute.Expr)
		b.failed(problems)
	}
	return len(pending) == 0
}

func (b block) variable(name, key string) cty.Value {
	value, kind := b.value(key), cty.DynamicPseudoType
	if attribute := b.body.Attributes["type"]; attribute != nil && b.kind == "variable" {
		b.skip("type")
		if declared, problems := typeexpr.TypeConstraint(attribute.Expr); !b.failed(problems) {
			kind = declared
		}
	}
	given, ok := b.Variables.Lookup(name)
	if !ok {
		given, ok = os.LookupEnv("NOMAD_VAR_" + name)
	}
	if ok {
		value = cty.StringVal(given)
	}
	if ok && !kind.IsPrimitiveType() && kind != cty.DynamicPseudoType {
		expression, problems := hclsyntax.ParseExpression([]byte(given), name, hcl.InitialPos)
		if !problems.HasErrors() {
			value, _ = expression.Value(nil)
		}
	}
	value, err := convert.Convert(value, kind)
	switch {
	case err != nil || !value.IsWhollyKnown():
		b.Refuse(b.at, "the variable %s must be of the type %s", name, typeexpr.TypeString(kind))
		return cty.NullVal(kind)
	case value.IsNull():
		b.Refuse(b.at, "the variable %s has no value: give it one with --var %[1]s=VALUE", name)
	}
	return value
}

// evaluate leaves what only a node knows, such as ${attr.cpu.arch}, as that text.
func (f *file) evaluate(expression hclsyntax.Expression) (cty.Value, hcl.Diagnostics) {
	var paths [][]string
	for _, traversal := range expression.Variables() {
		path := []string{traversal.RootName()}
		for _, step := range traversal[1:] {
			if attribute, ok := step.(hcl.TraverseAttr); ok {
				path = append(path, attribute.Name)
			}
		}
		if path[0] != "var" && path[0] != "local" {
			paths = append(paths, path)
		}
	}
	scope := f.scope.NewChild()
	scope.Variables = placeholders(paths, 0)
	return expression.Value(scope)
}

func placeholders(paths [][]string, depth int) map[string]cty.Value {
	values, deeper := map[string]cty.Value{}, map[string][][]string{}
	for _, path := range paths {
		if len(path) == depth+1 {
			values[path[depth]] = cty.StringVal("${" + strings.Join(path, ".") + "}")
		} else {
			deeper[path[depth]] = append(deeper[path[depth]], path)
		}
	}
	for name, paths := range deeper {
		values[name] = cty.ObjectVal(placeholders(paths, depth+1))
	}
	return values
}

func (b block) all(kind string) (found []block) {
	for _, inner := range b.body.Blocks {
		if inner.Type == kind {
			b.read[inner.TypeRange.Start] = true
			at := b.line(inner.TypeRange.Start.Line)
			found = append(found, block{b.file, kind, strings.Join(inner.Labels, "."), at, inner.Body})
		}
	}
	return found
}

// one returns the last block of a kind, or an empty one.
func (b block) one(kind string) block {
	if all := b.all(kind); len(all) > 0 {
		return all[len(all)-1]
	}
	return block{file: b.file, at: b.at, body: &hclsyntax.Body{}}
}

func (b block) exists() bool { return b.kind != "" }

func (b block) has(key string) bool { return b.body.Attributes[key] != nil }

func (b block) position(key string) source.Position {
	if b.has(key) {
		return b.line(b.body.Attributes[key].NameRange.Start.Line)
	}
	return b.at
}

// skip marks keys as read. It is for those that change nothing about how a job runs.
func (b block) skip(keys ...string) {
	for _, key := range keys {
		if b.has(key) {
			b.read[b.body.Attributes[key].NameRange.Start] = true
		}
	}
}

func (b block) value(key string) cty.Value {
	b.skip(key)
	if b.has(key) {
		if value, problems := b.evaluate(b.body.Attributes[key].Expr); !b.failed(problems) {
			return value
		}
	}
	return cty.NullVal(cty.DynamicPseudoType)
}

// keepText turns a bare value such as 1.10 or yes into the text that was typed, also inside a list or a map.
func (f *file) keepText(expression *hclsyntax.Expression) {
	switch e := (*expression).(type) {
	case *hclsyntax.TupleConsExpr:
		for i := range e.Exprs {
			f.keepText(&e.Exprs[i])
		}
	case *hclsyntax.ObjectConsExpr:
		for i := range e.Items {
			f.keepText(&e.Items[i].ValueExpr)
		}
	case *hclsyntax.LiteralValueExpr, *hclsyntax.ScopeTraversalExpr:
		if typed := f.Text[e.Range().Start.Byte:e.Range().End.Byte]; bareText().MatchString(typed) {
			*expression = &hclsyntax.LiteralValueExpr{Val: cty.StringVal(typed), SrcRange: e.Range()}
		}
	}
}

func get[T any](b block, key string, kind cty.Type, otherwise T) (result T) {
	if b.has(key) && kind != cty.Number && kind != cty.Bool {
		b.keepText(&b.body.Attributes[key].Expr)
	}
	value := b.value(key)
	if value.IsNull() {
		return otherwise
	}
	value, err := convert.Convert(value, kind)
	if err == nil {
		err = gocty.FromCtyValue(value, &result)
	}
	if err != nil {
		b.Refuse(b.position(key), "%s: %v", key, err)
	}
	return result
}

func (b block) text(key string) string   { return get(b, key, cty.String, "") }
func (b block) word(key string) string   { return strings.ToLower(b.text(key)) }
func (b block) flag(key string) bool     { return get(b, key, cty.Bool, false) }
func (b block) list(key string) []string { return get[[]string](b, key, cty.List(cty.String), nil) }

func (b block) number(key string, otherwise int64) int64 { return get(b, key, cty.Number, otherwise) }

func (b block) count(key string, otherwise int64) uint32 {
	n := b.number(key, otherwise)
	if n < 0 {
		b.Refuse(b.position(key), "%s cannot be negative", key)
	}
	return foreign.Count(uint64(n))
}

func (b block) duration(key string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(b.text(key), "0"))
	if err != nil {
		b.Refuse(b.position(key), "%s must be a time such as 30s", key)
	}
	return d
}

// pairs reads a map, which may be written as a block or as a value.
func (b block) pairs(key string) map[string]string {
	pairs := map[string]string{}
	maps.Copy(pairs, get[map[string]string](b, key, cty.Map(cty.String), nil))
	for _, inner := range b.all(key) {
		for name := range inner.body.Attributes {
			pairs[name] = inner.text(name)
		}
	}
	return pairs
}

// reportUnread notes each key and block that nothing has looked at.
func (b block) reportUnread() {
	for name, attribute := range b.body.Attributes {
		if !b.read[attribute.NameRange.Start] {
			b.report(b.position(name), name)
		}
	}
	for _, inner := range b.body.Blocks {
		if b.read[inner.TypeRange.Start] {
			block{file: b.file, kind: inner.Type, body: inner.Body}.reportUnread()
		} else {
			b.report(b.line(inner.TypeRange.Start.Line), inner.Type)
		}
	}
}

func (b block) report(at source.Position, name string) {
	const remove = "remove it if the task works without it"
	remedy, essential := map[string]string{
		"artifact": "put the file in the image, or fetch it in a prestart task", "load": "pull the image",
		"connect": "publish the port instead", "parameterized": "use variables, and `troupe run` with --var",
		"dispatch_payload": "use a template", "dynamic": "write the blocks out", "port_map": "give each port a to",
		"vault": "use a Troupe secret", "secret": "use a Troupe secret", "csi_plugin": remove,
		"auth": "convert the file without it, and add registry_auth", "mount": "use volumes", "mounts": "use volumes",
		"privileged": remove, "cap_add": remove, "devices": remove, "pid_mode": remove, "ipc_mode": remove,
	}[name]
	switch {
	case essential:
		b.Refuse(at, "%s is not supported, and the job would not run as meant without it: %s", name, remedy)
	case name != strings.ToLower(name):
		b.Refuse(at, "%s must be in lower case", name)
	default:
		b.Warn(at, "%s is ignored: Troupe has nothing like it", strings.TrimPrefix(b.kind+"."+name, "."))
	}
}

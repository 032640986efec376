package foreign

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/jobfile/internal/keys"
)

// UnitLoader is the variable in which units get the script that reads their environment files.
const UnitLoader = "UNIT_LOADER"

type document struct {
	Troupe    int            `yaml:"troupe"`
	Namespace string         `yaml:"namespace,omitempty"`
	Services  map[string]any `yaml:"services,omitempty"`
	Jobs      map[string]any `yaml:"jobs,omitempty"`
}

// Print returns the workloads as a job file, with a document for each namespace.
func Print(workloads ...*Workload) (string, error) {
	var documents []document
	for _, w := range workloads {
		i := slices.IndexFunc(documents, func(d document) bool { return d.Namespace == w.Namespace })
		if i < 0 {
			i = len(documents)
			documents = append(documents, document{keys.FormatVersion, w.Namespace, map[string]any{}, map[string]any{}})
		}
		if w.IsJob() {
			documents[i].Jobs[w.Name] = w.Write()
		} else {
			documents[i].Services[w.Name] = w.Write()
		}
	}
	var out strings.Builder
	dumper, err := yaml.NewDumper(&out, yaml.WithV3Defaults(), yaml.WithIndent(2), yaml.WithLineWidth(-1))
	if err != nil {
		return "", err
	}
	for _, d := range documents {
		var root yaml.Node
		if err := root.Encode(d); err != nil {
			return "", err
		}
		setStyles(&root, 0)
		shareUnitLoader(&root)
		if err := dumper.Dump(&root); err != nil {
			return "", err
		}
	}
	err = dumper.Close()
	return out.String(), err
}

// setStyles puts short lists and maps inside a workload on one line, and writes a long script as a block so that it
// needs no second layer of quotes. It also keeps ${var. from being read as a variable.
func setStyles(n *yaml.Node, depth int) (width int) {
	const longest, insideWorkload = 60, 3
	if n.Kind == yaml.ScalarNode {
		n.Value = strings.ReplaceAll(n.Value, "${var.", "$${var.")
		if len(n.Value) > longest && strings.Contains(n.Value, "'") {
			n.Style = yaml.LiteralStyle
		}
		return len(n.Value) + longest*strings.Count(n.Value, "\n")
	}
	for _, child := range n.Content {
		width += setStyles(child, depth+1) + len(", ")
	}
	if depth >= insideWorkload && width <= longest {
		n.Style = yaml.FlowStyle
	}
	return cmp.Or(width, len("{}"))
}

// shareUnitLoader moves the value of UnitLoader to an anchor at the top, so that it is written only once.
func shareUnitLoader(root *yaml.Node) {
	const name = "unit-loader"
	var anchor *yaml.Node
	var visit func(*yaml.Node)
	visit = func(n *yaml.Node) {
		for i, child := range n.Content {
			visit(child)
			isLoader := n.Kind == yaml.MappingNode && i%2 == 1 && n.Content[i-1].Value == UnitLoader
			if isLoader && child.Style == yaml.LiteralStyle && (anchor == nil || anchor.Value == child.Value) {
				anchor = cmp.Or(anchor, child)
				n.Content[i] = &yaml.Node{Kind: yaml.AliasNode, Value: name, Alias: anchor}
			}
		}
	}
	visit(root)
	if anchor != nil {
		anchor.Anchor = name
		root.Content = slices.Insert(root.Content, 2, &yaml.Node{Kind: yaml.ScalarNode, Value: "x-" + name}, anchor)
	}
}

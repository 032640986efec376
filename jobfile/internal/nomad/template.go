package nomad

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/compose-spec/compose-go/v2/dotenv"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

const (
	maxRenderedBytes = 1 << 20
	maxLoop          = 10_000
	// dollar stands in for $ while a library that would expand it has the text.
	dollar = "\ue000"
	// remoteFunctions are the functions that ask another service.
	remoteFunctions = `key keyOrDefault keyExists ls safeLs tree safeTree service services connect
		datacenters node nodes caRoots caLeaf secret secrets pkiCert nomadService nomadServices nomadVar nomadVarList
		nomadVarListSafe nomadVarExists`
)

var (
	undefinedFunction = source.Pattern(`function "(\w+)" not defined`)
	templatePlace     = source.Pattern(`^template: data:(\d+)(?::\d+)?: (?:executing .*error calling \w+: )?`)
)

func (t *task) template(b block) {
	b.skip("change_mode", "change_signal", "splay", "once")
	destination := t.filled(b, "destination")
	asEnv, mode := b.flag("env"), b.text("perms")
	if b.text("source") != "" {
		t.Refuse(b.position("source"), `source is read on the node, which is not supported: use data = file("PATH")`)
	}
	text, ok := t.render(b)
	if !ok {
		return
	}
	fromNode := strings.Contains(text, "${TROUPE_")
	if asEnv {
		t.readVariables(b, text)
		// Few programs read the file too, so one that cannot be written is left out.
		if destination == "" || t.shared || fromNode && t.isContainer() {
			return
		}
	}
	t.warnOfUnset(b.at, text)
	name := path.Join("/", strings.TrimPrefix(destination, taskDir))
	if !t.isContainer() {
		name = name[1:]
	}
	t.rendered = append(t.rendered, name)
	file := &messages.File{Name: t.shipAs(name)}
	if bits, err := strconv.ParseUint(mode, 8, 9); err == nil {
		file.Mode = new(uint32(bits))
	} else if mode != "" {
		t.Refuse(b.position("perms"), "perms must be permissions in octal, such as 644")
	}
	switch {
	case !fromNode:
	case t.isContainer():
		t.Refuse(b.at, "the template has a value that only the node knows, "+
			"and a container's files are fixed when they are applied: pass it in env or args")
	default:
		// The file is made empty, with its mode, and filled as the task starts.
		write := "printf %s " + foreign.QuoteAround(text, "TROUPE_") + " >" + units.ShellWord(name)
		t.writes = append(t.writes, write+" || exit")
		text = ""
	}
	file.Source = &messages.File_Content{Content: []byte(text)}
	foreign.Put(&t.to.Files, file)
}

func (t *task) readVariables(b block, text string) {
	values, err := dotenv.UnmarshalWithLookup(strings.ReplaceAll(text, "$", dollar), nil)
	if err != nil {
		t.Refuse(b.at, "the template is not a list of NAME=VALUE")
	}
	for name, value := range values {
		t.to.Env[name] = strings.ReplaceAll(value, dollar, "$")
	}
}

// render runs a template. What only the node knows can be printed, as a variable of Troupe, but not computed with.
func (t *task) render(b block) (text string, ok bool) {
	left, right := cmp.Or(b.text("left_delimiter"), "{{"), cmp.Or(b.text("right_delimiter"), "}}")
	printed := regexp.MustCompile(
		`(` + regexp.QuoteMeta(left) + `-?\s*)(?:env|mustEnv)(\s+"[^"]*"\s*-?` + regexp.QuoteMeta(right) + `)`)
	parsed, err := template.New("data").Delims(left, right).Funcs(pureFunctions()).Funcs(t.envFunctions(b.at)).
		Parse(printed.ReplaceAllString(b.text("data"), "${1}printEnv${2}"))
	var out limitedBuilder
	if err == nil {
		err = parsed.Execute(&out, nil)
	}
	if err == nil {
		return out.String(), true
	}
	match := undefinedFunction().FindStringSubmatch(err.Error())
	switch {
	case match == nil:
		t.Refuse(b.at, "the template cannot be rendered: %s",
			templatePlace().ReplaceAllString(err.Error(), "in its line $1, "))
	case slices.Contains(strings.Fields(remoteFunctions), match[1]):
		t.Refuse(b.at, "the template uses %s, which needs Consul, Vault or Nomad: "+
			"use a variable, a Troupe secret or a published port", match[1])
	default:
		t.Refuse(b.at, "the template uses %s, which is not supported: use HCL's own variables and functions", match[1])
	}
	return "", false
}

type limitedBuilder struct{ strings.Builder }

func (b *limitedBuilder) Write(data []byte) (int, error) {
	if b.Len()+len(data) > maxRenderedBytes {
		return 0, fmt.Errorf("it has more than %d MiB", maxRenderedBytes>>20)
	}
	return b.Builder.Write(data)
}

func (t *task) envFunctions(at source.Position) template.FuncMap {
	printEnv := func(name string) (string, error) {
		value, ok := t.lookup(name)
		if !ok && belongsToNomad(name) {
			return "", fmt.Errorf("%s has no value in Troupe", name)
		} else if !ok {
			t.Warn(at, "%s is not in the task's env, so the template has it empty", name)
		}
		return value, nil
	}
	env := func(name string) (string, error) {
		value, err := printEnv(name)
		if strings.Contains(value, "${TROUPE_") {
			return "", fmt.Errorf("only the node knows %s, so it can be printed but not computed with", name)
		}
		return value, err
	}
	envOrDefault := func(name, otherwise string) (string, error) {
		if _, ok := t.lookup(name); !ok && !belongsToNomad(name) {
			return otherwise, nil
		}
		return env(name)
	}
	return template.FuncMap{"printEnv": printEnv, "env": env, "mustEnv": env, "envOrDefault": envOrDefault}
}

// pureFunctions take the value of a pipeline last, as those of consul-template do.
func pureFunctions() template.FuncMap {
	return template.FuncMap{
		"toUpper": strings.ToUpper, "toLower": strings.ToLower, "trimSpace": strings.TrimSpace,
		"parseInt": strconv.Atoi, "parseBool": strconv.ParseBool,
		"replaceAll": func(old, with, text string) string { return strings.ReplaceAll(text, old, with) },
		"join":       func(separator string, texts []string) string { return strings.Join(texts, separator) },
		"split": func(separator, text string) []string {
			text = strings.TrimSpace(text)
			if text == "" {
				return nil
			}
			return strings.Split(text, separator)
		},
		"base64Encode": func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
		"base64Decode": func(text string) (string, error) {
			data, err := base64.StdEncoding.DecodeString(text)
			return string(data), err
		},
		"add":      func(b, a int) int { return a + b },
		"subtract": func(b, a int) int { return a - b },
		"multiply": func(b, a int) int { return a * b },
		"divide":   func(b, a int) int { return a / b },
		"modulo":   func(b, a int) int { return a % b },
		"loop":     loop,
	}
}

// loop returns the numbers below an end, from zero or from a start that comes before it.
func loop(first int, rest ...int) (numbers []int, err error) {
	start, end := 0, first
	if len(rest) > 0 {
		start, end = first, rest[0]
	}
	for n := start; n < end; n++ {
		numbers = append(numbers, n)
		if len(numbers) > maxLoop {
			return nil, errors.New("it counts too far")
		}
	}
	return numbers, nil
}

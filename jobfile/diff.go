package jobfile

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// Difference is a key whose value changes, spelled as in a job file. A value that is not set is empty.
type Difference struct {
	Key, Old, New string
}

// DiffSpecs compares two specs that have their defaults. If there is no old one, it returns what the
// new one has beyond the defaults.
func DiffSpecs(before, after *messages.ServiceSpec) []Difference {
	if before != nil {
		return diff(spellSpec(before), spellSpec(after))
	}
	bare := &messages.ServiceSpec{Template: &messages.TaskTemplate{SourceDir: after.GetTemplate().GetSourceDir()}}
	if after.IsJob() {
		bare.Mode = messages.Mode_MODE_JOB
	}
	var set []Difference
	for _, d := range diff(spellSpec(bare.WithDefaults()), spellSpec(after)) {
		if d.New != "" {
			set = append(set, Difference{Key: d.Key, New: d.New})
		}
	}
	return set
}

// DiffPools compares two pools, of which the old one may be nil.
func DiffPools(before, after *messages.Pool) []Difference {
	return diff(spellPool(before), spellPool(after))
}

// spelling holds values as YAML, by keys such as "restart.delay".
type spelling map[string]string

func diff(before, after spelling) []Difference {
	either := spelling{}
	maps.Copy(either, before)
	maps.Copy(either, after)
	var differences []Difference
	for _, key := range slices.Sorted(maps.Keys(either)) {
		if before[key] != after[key] {
			differences = append(differences, Difference{key, before[key], after[key]})
		}
	}
	return differences
}

func spellPool(pool *messages.Pool) spelling {
	switch kind := pool.GetKind().(type) {
	case *messages.Pool_Count:
		return spelling{"count": fmt.Sprint(kind.Count)}
	case *messages.Pool_Cidr:
		return spelling{"cidr": spellText(kind.Cidr)}
	case *messages.Pool_Ports:
		return spelling{"ports": fmt.Sprintf("%d-%d", kind.Ports.GetFirst(), kind.Ports.GetLast())}
	case *messages.Pool_Values:
		return spelling{"values": spellList(kind.Values.GetValues(), spellText)}
	}
	return nil
}

func spellSpec(spec *messages.ServiceSpec) spelling {
	s := spelling{
		"global":       strconv.FormatBool(spec.IsGlobal()),
		"concurrency":  spellNumber(spec.Concurrency),
		"max_failures": spellNumber(spec.MaxFailures),
		"priority":     spellNumber(spec.Priority),
		"gang":         strconv.FormatBool(spec.Gang),
		"preempt":      strconv.FormatBool(spec.Preempt),
		"after":        spellList(spec.After, spellText),
		"state":        "running",
	}
	switch {
	case spec.Stopped:
		s["state"] = "stopped"
	case spec.Loaded:
		s["state"] = "loaded"
	}
	if spec.IsJob() {
		s["completions"] = spellOptional(spec.Count)
	} else {
		s["replicas"] = spellOptional(spec.Count)
	}
	if spec.Itemised {
		// The items are stored apart from the spec.
		s["each"] = "[…]"
	}
	s.addTexts("labels", spec.Labels)
	s.addRestart(spec.Restart)
	s.addPlacement(spec.Placement)
	s.addTemplate(spec.Template)
	s.addLifecycle(spec)
	return s
}

func (s spelling) addTexts(key string, values map[string]string) {
	for name, value := range values {
		s[key+"."+name] = spellText(value)
	}
}

func (s spelling) addRestart(policy *messages.RestartPolicy) {
	if policy == nil {
		return
	}
	s["restart.condition"] = spellChoice(conditions, policy.Condition)
	s["restart.delay"] = spellDuration(policy.Delay)
	s["restart.max_delay"] = spellDuration(policy.MaxDelay)
	s["restart.max_attempts"] = spellOptional(policy.MaxAttempts)
	s["restart.window"] = spellDuration(policy.Window)
	s["restart.fatal_exit_codes"] = spellList(policy.FatalExitCodes, func(code int32) string { return fmt.Sprint(code) })
}

func (s spelling) addPlacement(p *messages.Placement) {
	s["placement.strategy"] = spellChoice(strategies, p.GetStrategy())
	s["placement.constraints"] = spellList(p.GetConstraints(), func(c *messages.Constraint) string { return spellText(c.Text()) })
	s["placement.node"] = spellFilled(p.GetNode())
	s["placement.with"] = spellList(p.GetWith(), spellText)
	s["placement.conflicts"] = spellList(p.GetConflicts(), spellText)
	s["placement.avoid"] = spellList(p.GetAvoid(), spellText)
	s["placement.replaces"] = spellList(p.GetReplaces(), spellText)
	s["placement.spread"] = spellFilled(p.GetSpread())
}

func (s spelling) addTemplate(t *messages.TaskTemplate) {
	// A template has only one of the two.
	s["command"] = spellFilled(t.GetShell()) + spellList(t.GetArgv(), spellText)
	s["workdir"] = spellFilled(t.GetWorkdir())
	// No key sets this one: it is where the file is.
	s["(directory)"] = spellFilled(t.GetSourceDir())
	s["claims"] = spellList(t.GetClaims(), spellText)
	s["timeout"] = spellDuration(t.GetTimeout())
	s["on_disconnect"] = spellChoice(disconnects, t.GetLeased())
	s["volumes"] = spellList(t.Mounts(), spellMount)
	s["stop.signal"] = t.GetStop().GetSignal()
	s["stop.grace"] = spellDuration(t.GetStop().GetGrace())
	s["stop.drain"] = spellDuration(t.GetStop().GetDrain())
	s["resources.cpu"] = spellThousandths(t.GetResources().GetCpuMillis())
	if t.GetCpuAssumed() && s["resources.cpu"] == "1" {
		// A job's default differs from the same number in a file, which is a limit too.
		s["resources.cpu"] = ""
	}
	s["resources.processes"] = spellNumber(t.GetResources().GetProcesses())
	s["resources.memory"] = spellBytes(t.GetResources().GetMemoryBytes())
	for kind, millis := range t.GetResources().GetDeviceMillis() {
		s["resources.devices."+kind] = spellThousandths(millis)
	}
	for _, port := range t.GetPorts() {
		s["ports."+port.Name] = spellPort(port)
	}
	s.addContainer(t.GetContainer())
	s.addHosted(t)
	s.addTexts("env", t.GetEnv())
	s["user"] = spellFilled(t.GetUser())
	s.addFiles(t)
	s.addHooks(t)
}

// plainText is text that YAML takes without quotes, even inside a list.
var plainText = regexp.MustCompile(`^(?:--?)?[\w./$](?:[\w./$=!*@+ -]*[\w./$=*@+-])?$`)

func spellText(text string) string {
	if plainText.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}

// spellFilled is for a key that is not set if it is empty.
func spellFilled(text string) string {
	if text == "" {
		return ""
	}
	return spellText(text)
}

func spellList[T any](list []T, spell func(T) string) string {
	if len(list) == 0 {
		return ""
	}
	words := make([]string, len(list))
	for i, element := range list {
		words[i] = spell(element)
	}
	return "[" + strings.Join(words, ", ") + "]"
}

func spellChoice[T comparable](words map[string]T, value T) string {
	for word, meaning := range words {
		if meaning == value {
			return word
		}
	}
	return ""
}

func spellNumber(n uint32) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}

func spellOptional(n *uint32) string {
	if n == nil {
		return ""
	}
	return fmt.Sprint(*n)
}

func spellThousandths(millis int64) string {
	if millis == 0 {
		return ""
	}
	return strconv.FormatFloat(float64(millis)/1000, 'f', -1, 64)
}

// spellBytes never rounds, or two sizes that differ could look the same.
func spellBytes(size int64) string {
	if size == 0 {
		return ""
	}
	names := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for size%1024 == 0 && len(names) > 1 {
		size, names = size/1024, names[1:]
	}
	return fmt.Sprint(size, names[0])
}

// zeroUnits are those that Go writes after a whole number of minutes or hours.
var zeroUnits = strings.NewReplacer("h0m0s", "h", "m0s", "m")

func spellDuration(d *durationpb.Duration) string {
	if d == nil {
		return ""
	}
	return zeroUnits.Replace(d.AsDuration().String())
}

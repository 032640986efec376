package jobfile_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/jobfile"
)

func TestScenarioIsReadHoweverItWasSaved(t *testing.T) {
	text := "\ufeff" + `{"name": "${var.x} 1", "resources": {"cpu": 0, "memory": "1GiB", "devices": {"gpu": 0.25}}}` +
		"\r\n\r\n  \r\n" + `{"name": 7, "resources": null, "placement": {"constraints": ["labels.a == b"]}}`
	tasks, err := jobfile.ReadTasks("-", strings.NewReader(text))
	if err != nil || len(tasks) != 2 {
		t.Fatalf("got %v and %v", tasks, err)
	}
	r := tasks[0].Spec.WithDefaults().Template.Resources
	if tasks[0].Name != "${var.x} 1" || r.CpuMillis != 0 ||
		r.MemoryBytes != 1<<30 || r.DeviceMillis["gpu"] != 250 {
		t.Errorf("the first is %v", tasks[0])
	}
	spec := tasks[1].Spec.WithDefaults()
	if tasks[1].At != "standard input:4" || spec.Name != "7" ||
		spec.Template.Resources.CpuMillis != 1000 || len(spec.Placement.Constraints) != 1 {
		t.Errorf("the second is %v", tasks[1])
	}
}

func TestScenarioFaultsNameTheirLine(t *testing.T) {
	nodes := func(text string) error { _, err := jobfile.ReadNodes("-", strings.NewReader(text)); return err }
	tasks := func(text string) error { _, err := jobfile.ReadTasks("-", strings.NewReader(text)); return err }
	for _, tc := range []struct {
		read       func(string) error
		line, want string
	}{
		{tasks, `{"name": "a",`, "each line must be one whole JSON object"},
		{tasks, `{"name": "a"} {"name": "b"}`, "each line must be one whole JSON object"},
		{tasks, `"a"`, "is no object"},
		{tasks, `[{"name": "a"}]`, "begins an array"},
		{tasks, `{"resources": {}}`, "needs a name"},
		{tasks, `{"Name": "a"}`, "keys are in lower case"},
		{tasks, `{"name": "a", "name": "b"}`, "is already on line 3"},
		{tasks, `{"name": "a", "cpu": 1}`, "cpu: belongs under resources"},
		{tasks, `{"name": "a", "resorces": {}}`, `did you mean "resources"?`},
		{tasks, `{"name": "a", "resources": {"memory": "lots"}}`, "resources.memory: "},
		{tasks, `{"name": "a", "resources": {"devices": {"gpu": 1.5}}}`, "resources.devices.gpu: "},
		{tasks, `{"name": "a", "placement": {"with": "b", "conflicts": "b*"}}`, "placement.with: b is ruled out"},
		{tasks, `{"name": "a", "placement": {"replaces": "b"}}`, "nothing moves in a simulation"},
		{nodes, `{"name": "first"}`, "the node first is already on line 1"},
		{nodes, `{"name": "a b"}`, "is not a name"},
		{nodes, `{"name": "a", "resources": {"devices": {"gpu": 0.5}}}`, "a whole number of each kind"},
	} {
		err := tc.read(`{"name": "first"}` + "\n\n" + tc.line)
		if err == nil || !strings.HasPrefix(err.Error(), "standard input:3: ") ||
			!strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.line, err, tc.want)
		}
	}
	if err := nodes("\n"); err == nil || !strings.Contains(err.Error(), "has no nodes") {
		t.Errorf("an empty file of nodes: %v", err)
	}
}

package jobfile

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v4"
)

// conversion says what a file of another system must convert to.
type conversion struct {
	name, text string
	// want has values in YAML by their paths, such as web.health.retries. A key that must be absent is ~.
	want map[string]string
	// warning and refusal are parts of what must be said.
	warning, refusal string
}

// check saves the text under a name, beside other files, and converts the first of those or else the text.
func (m conversion) check(t *testing.T, name string, others ...string) {
	t.Run(m.name, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "shop")
		path := filepath.Join(dir, name)
		save(t, path, m.text)
		if len(others) > 0 {
			path = filepath.Join(dir, others[0])
			save(t, path, others[1])
		}
		text, warnings, err := Convert([]string{path}, Options{})
		if err != nil || m.refusal != "" {
			if err == nil || m.refusal == "" || !strings.Contains(err.Error(), m.refusal) {
				t.Fatalf("got the error %v, want %q", err, m.refusal)
			}
			return
		}
		said := ""
		for _, warning := range warnings {
			said += warning.Error() + "\n"
		}
		if !strings.Contains(said, m.warning) {
			t.Errorf("no warning has %q:\n%s", m.warning, said)
		}
		for key, spelled := range m.want {
			if diff := cmp.Diff(fromYAML(t, spelled), valueAt(fromYAML(t, text), key)); diff != "" {
				t.Errorf("%s (-want +got):\n%s", key, diff)
			}
		}
		roundTrip(t, Options{}, path)
	})
}

func fromYAML(t *testing.T, text string) (value any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// valueAt follows a path that begins with the name of a service or job.
func valueAt(document any, path string) any {
	for _, section := range []string{"services", "jobs"} {
		value := document
		for key := range strings.SplitSeq(section+"."+path, ".") {
			keys, _ := value.(map[string]any)
			value = keys[key]
		}
		if value != nil {
			return value
		}
	}
	return nil
}

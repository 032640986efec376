package messages

import (
	"maps"
	"slices"
)

// SecretNames returns, in order, the secrets that a task needs.
func (t *TaskTemplate) SecretNames() []string {
	var names []string
	if len(t.GetSecretEnv()) > 0 {
		names = slices.Collect(maps.Values(t.SecretEnv))
	}
	for _, file := range t.GetFiles() {
		if name := file.GetSecret(); name != "" {
			names = append(names, name)
		}
	}
	if name := t.GetContainer().GetRegistryAuth(); name != "" {
		names = append(names, name)
	}
	return sortedSet(names)
}

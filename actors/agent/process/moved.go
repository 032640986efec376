package process

import "github.com/troupe/troupe/internal/remove"

// RemoveEphemeral is remove.Ephemeral.
func RemoveEphemeral(ephemeral, volumes string) (bool, error) {
	return remove.Ephemeral(ephemeral, volumes)
}

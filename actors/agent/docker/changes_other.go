//go:build !linux

package docker

import (
	"context"
	"errors"
)

// awaitChanges fails, since only Linux has cgroups.
func awaitChanges(context.Context, string, func() bool) error { return errors.ErrUnsupported }

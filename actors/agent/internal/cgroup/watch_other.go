//go:build !linux

package cgroup

import (
	"context"
	"errors"
)

// watch fails, since only Linux has cgroups.
func watch(context.Context, string, func() bool) error { return errors.ErrUnsupported }

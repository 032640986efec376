// Package datadir forwards to clientconfig.
package datadir

import "github.com/troupe/troupe/internal/clientconfig"

// Default forwards.
func Default() (string, error) { return clientconfig.DefaultDataDir("dev") }

// DefaultFor forwards.
func DefaultFor(command string) (string, error) { return clientconfig.DefaultDataDir(command) }

//go:build !linux

package idle

// ShedStartup does nothing on this system.
func ShedStartup() {}

//go:build !linux

package bolt

// reserveBlocks does nothing on this system.
func reserveBlocks(string, int64) {}

package builtin

// VolumeRefuser is a process driver that at times cannot give tasks their volumes. It is also a driver.Prober.
type VolumeRefuser interface {
	// RefusesVolumes does not block. The agent asks at its start, and after each probe.
	RefusesVolumes() bool
}

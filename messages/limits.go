package messages

// Limits bound all the processes of a task together. Zero is no limit.
type Limits struct{ CPUMillis, MemoryBytes, Processes int64 }

// Limits returns those that a driver enforces. The CPU that a job gets by default is not among them.
func (t *TaskTemplate) Limits() Limits {
	resources := t.GetResources()
	limits := Limits{MemoryBytes: resources.GetMemoryBytes(), Processes: int64(resources.GetProcesses())}
	if !t.GetCpuAssumed() {
		limits.CPUMillis = resources.GetCpuMillis()
	}
	return limits
}

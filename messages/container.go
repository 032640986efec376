package messages

// The names of Troupe's own drivers.
const (
	ProcessDriver = "process"
	DockerDriver  = "docker"
)

// Driver names the driver that runs the template's tasks.
func (t *TaskTemplate) Driver() string {
	switch {
	case t.GetContainer() != nil:
		return DockerDriver
	case t.GetActor() != nil:
		return ActorDriver
	case t.GetCustom() != nil:
		return t.Custom.Name
	}
	return ProcessDriver
}

// DeclaredPort returns the template's port of a name, or nil.
func (t *TaskTemplate) DeclaredPort(name string) *Port {
	for _, port := range t.GetPorts() {
		if port.Name == name {
			return port
		}
	}
	return nil
}

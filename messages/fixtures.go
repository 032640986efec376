package messages

import (
	"slices"

	"github.com/troupe/troupe/internal/syntax"
)

// WholeDevice is one device, in the thousandths that are asked for and granted.
const WholeDevice = 1000

const (
	maxDeviceKinds = 16
	maxDevices     = 1024
	maxPorts       = 64
)

// Variable returns the name of the environment variable in which a task finds the grant.
func (g *Grant) Variable() string {
	if g.GetVoter() != "" {
		return syntax.Variable("TROUPE_GRANT_", g.Voter)
	}
	return syntax.Variable("TROUPE_CLAIM_", g.GetPool())
}

// Variable returns the name of the environment variable in which a task finds the port.
func (p *Port) Variable() string { return syntax.Variable("TROUPE_PORT_", p.GetName()) }

// Variable returns the name of the environment variable that lists a task's devices of this kind.
func (d *DeviceGrant) Variable() string { return syntax.Variable("TROUPE_DEVICES_", d.GetKind()) }

// SharedPort returns a static port that both templates ask for, or zero.
func (t *TaskTemplate) SharedPort(other *TaskTemplate) uint32 {
	for _, port := range t.GetPorts() {
		if port.GetNumber() != 0 && slices.ContainsFunc(other.GetPorts(), func(p *Port) bool { return p.GetNumber() == port.Number }) {
			return port.Number
		}
	}
	return 0
}

// validateVariables checks names that each become part of the name of a variable.
func validateVariables(key, prefix string, names []string) *InvalidError {
	variables := make(map[string]string, len(names))
	for _, name := range names {
		if err := ValidateName(name); err != nil {
			return invalid(key, "%v", err)
		}
		passedAs := syntax.Variable(prefix, name)
		switch other, taken := variables[passedAs]; {
		case other == name:
			return invalid(key, "%s is listed twice, but a task holds one of each", name)
		case taken:
			return invalid(key, "%s and %s would both be passed as %s", other, name, passedAs)
		}
		variables[passedAs] = name
	}
	return nil
}

func validatePorts(ports []*Port) *InvalidError {
	if len(ports) > maxPorts {
		return invalid("ports", "a task has at most %d", maxPorts)
	}
	names := make([]string, len(ports))
	for i, port := range ports {
		names[i] = port.GetName()
		if port.GetNumber() > maxPort {
			return invalid("ports."+port.Name+".static", "a port is from 1 to %d, not %d", maxPort, port.Number)
		}
		for _, earlier := range ports[:i] {
			if port.GetNumber() != 0 && earlier.GetNumber() == port.Number {
				return invalid("ports."+port.Name+".static", "%d is taken by %s", port.Number, earlier.Name)
			}
		}
	}
	return validateVariables("ports", "TROUPE_PORT_", names)
}

// ValidateDevices checks thousandths of devices, by kind.
func ValidateDevices(devices map[string]int64) *InvalidError {
	if len(devices) > maxDeviceKinds {
		return invalid("resources.devices", "has more than %d kinds", maxDeviceKinds)
	}
	kinds := sortedKeys(devices)
	for _, kind := range kinds {
		switch millis := devices[kind]; {
		case millis < 0 || millis > maxDevices*WholeDevice:
			return invalid("resources.devices."+kind, "must be from 0 to %d", maxDevices)
		case millis > WholeDevice && millis%WholeDevice != 0:
			return invalid("resources.devices."+kind, "must be a whole number, or less than 1 for a share of one device")
		}
	}
	return validateVariables("resources.devices", "TROUPE_DEVICES_", kinds)
}

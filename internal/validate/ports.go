package validate

import (
	"slices"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const (
	maxDeviceKinds = 16
	maxDevices     = 1024
	maxPorts       = 64
)

// validateVariables checks names that each become part of the name of a variable.
func validateVariables(key, prefix string, names []string) *Error {
	variables := make(map[string]string, len(names))
	for _, name := range names {
		if err := Name(name); err != nil {
			return errorAt(key, err)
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

func validatePorts(ports []*messages.Port) *Error {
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

// Devices checks thousandths of devices, by kind.
func Devices(devices map[string]int64) *Error {
	if len(devices) > maxDeviceKinds {
		return invalid("resources.devices", "has more than %d kinds", maxDeviceKinds)
	}
	kinds := sortedKeys(devices)
	for _, kind := range kinds {
		switch millis := devices[kind]; {
		case millis < 0 || millis > maxDevices*messages.WholeDevice:
			return invalid("resources.devices."+kind, "must be from 0 to %d", maxDevices)
		case millis > messages.WholeDevice && millis%messages.WholeDevice != 0:
			return invalid("resources.devices."+kind,
				"must be a whole number, or less than 1 for a share of one device")
		}
	}
	return validateVariables("resources.devices", "TROUPE_DEVICES_", kinds)
}

const maxPublications = 64

func validatePublications(t *messages.TaskTemplate) *Error {
	type socket struct {
		number uint32
		udp    bool
	}
	taken, total := make(map[socket]string), 0
	for _, port := range t.Ports {
		key := "ports." + port.GetName()
		switch {
		case port.GetTarget() > maxPort:
			return invalid(key+".target", "a port is from 1 to %d, not %d", maxPort, port.Target)
		case port.GetTarget() != 0 && t.Container == nil:
			return invalid(key+".target",
				"is only for containers: a process listens on $%s, or on the port that static gives", port.Variable())
		}
		for _, p := range port.GetPublications() {
			_, known := messages.Protocol_name[int32(p.GetProtocol())]
			at := socket{p.GetNumber(), p.GetProtocol() == messages.Protocol_PROTOCOL_UDP}
			static := slices.IndexFunc(t.Ports, func(other *messages.Port) bool {
				return other.GetNumber() == at.number
			})
			total++
			switch {
			case p == nil || !known:
				return invalid(key+".protocol", "must be tcp or udp")
			case total > maxPublications:
				return invalid(key+".publish", "a service publishes at most %d ports", maxPublications)
			case p.Number > maxPort:
				return invalid(key+".publish", "a port is from 1 to %d, not %d", maxPort, p.Number)
			case p.Number == 0:
			case static >= 0:
				return invalid(key+".publish",
					"%d is the static port of %s, and every node's forwarder needs it for itself: "+
						"remove one of the two", p.Number, t.Ports[static].Name)
			case taken[at] != "":
				return invalid(key+".publish", "%d/%s is published by %s already", p.Number,
					p.Protocol.Text(), taken[at])
			}
			taken[at] = port.Name
		}
	}
	return validateDuration("stop.drain", t.Stop.GetDrain())
}

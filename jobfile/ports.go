package jobfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages"
)

var (
	protocols = map[string]messages.Protocol{"tcp": messages.Protocol_PROTOCOL_TCP, "udp": messages.Protocol_PROTOCOL_UDP}
	scopes    = map[string]bool{"cluster": false, "public": true}
)

func readTaskPorts(f field) ([]*messages.Port, error) {
	entries, err := f.entries("{http: {publish: 8080}, admin: {}}")
	if err != nil {
		return nil, err
	}
	var ports []*messages.Port
	for _, e := range entries {
		port, err := readPort(f.child(e), e.key)
		if err != nil {
			return nil, err
		}
		ports = append(ports, port)
	}
	return ports, nil
}

func readPort(f field, name string) (*messages.Port, error) {
	var (
		port      = &messages.Port{Name: name}
		published []*messages.Publication
		over      []messages.Protocol
		public    bool
	)
	err := schema{example: "{publish: 8080}, {static: 8080}, or {} for any free port", keys: keys{
		"static":   into(&port.Number, field.positive),
		"target":   into(&port.Target, field.positive),
		"publish":  into(&published, listOf(readPublication)),
		"protocol": into(&over, listOf(func(f field) (messages.Protocol, error) { return choice(f, protocols) })),
		"scope":    into(&public, func(f field) (bool, error) { return choice(f, scopes) }),
	}}.read(f)
	if err != nil {
		return nil, err
	}
	for _, key := range []string{"scope", "protocol"} {
		if given, ok := f.get(key); ok && len(published) == 0 {
			return nil, given.errorf("is only for a published port: add publish, with a number or auto")
		}
	}
	over = slices.Compact(over)
	if len(over) == 0 {
		over = append(over, messages.Protocol_PROTOCOL_TCP)
	}
	for _, p := range published {
		each := over
		if p.Protocol != messages.Protocol_PROTOCOL_UNSPECIFIED {
			each = []messages.Protocol{p.Protocol}
		}
		for _, protocol := range each {
			port.Publications = append(port.Publications, &messages.Publication{Number: p.Number, Protocol: protocol, Public: public})
		}
	}
	return port, nil
}

func readPublication(f field) (*messages.Publication, error) {
	const expected = "a port from 1 to 65535 or auto, such as 8080 or 53/udp"
	text, err := f.word(expected)
	if err != nil {
		return nil, err
	}
	if strings.Contains(text, ":") {
		return nil, f.errorf("is only the port that nodes forward: give a container's own port as target")
	}
	which, suffix, slashed := strings.Cut(strings.ToLower(text), "/")
	protocol, known := protocols[suffix]
	number, bad := strconv.ParseUint(which, 10, 16)
	if slashed && !known || bad != nil && which != "auto" && which != "true" {
		return nil, f.want(expected)
	}
	return &messages.Publication{Number: uint32(number), Protocol: protocol}, nil
}

func spellPort(port *messages.Port) string {
	var parts []string
	if port.Number != 0 {
		parts = append(parts, fmt.Sprint("static: ", port.Number))
	}
	if port.Target != 0 {
		parts = append(parts, fmt.Sprint("target: ", port.Target))
	}
	switch len(port.Publications) {
	case 0:
	case 1:
		parts = append(parts, "publish: "+spellPublication(port.Publications[0]))
	default:
		parts = append(parts, "publish: "+spellList(port.Publications, spellPublication))
	}
	if slices.ContainsFunc(port.Publications, (*messages.Publication).GetPublic) {
		parts = append(parts, "scope: public")
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func spellPublication(p *messages.Publication) string {
	text := "auto"
	if p.Number != 0 {
		text = fmt.Sprint(p.Number)
	}
	if p.Protocol == messages.Protocol_PROTOCOL_UDP {
		text += "/udp"
	}
	return text
}

package keys

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

const maxPort = 65535

var protocols = map[string]messages.Protocol{
	"tcp": messages.Protocol_PROTOCOL_TCP,
	"udp": messages.Protocol_PROTOCOL_UDP,
}

// filePort is a port as a file has it. In a spec, each publication has its own protocol and scope.
type filePort struct {
	static, target uint32
	publish        []*messages.Publication
	protocols      []messages.Protocol
	public         *bool
}

func portKeys(p *filePort) []descriptor {
	return []descriptor{
		key("static", &p.static, count(1, maxPort), "This port of the node. Default: any free one."),
		key("target", &p.target, count(1, maxPort), "The port inside the container."),
		key("publish", &p.publish, publications(),
			"Ports that every node [forwards](networking.md) to it, such as `8080`, `53/udp` or `auto`."),
		key("protocol", &p.protocols, listOf(choice(protocols)), "What the published ports carry. Default: `tcp`."),
		key("scope", &p.public, optional(toggle("cluster", "public")),
			"Who can reach the published ports: the nodes and their tasks, or with `public` anyone. "+
				"Default: `cluster`."),
	}
}

var (
	portRecord = record("{publish: 8080}, {static: 8080}, or {} for any free port", portKeys).inline()
	port       = kind[*messages.Port]{read: readPort, write: writePort, schema: portRecord.schema}
)

func readPort(f tree.Field) (*messages.Port, error) {
	p, err := portRecord.read(f)
	if err != nil {
		return nil, err
	}
	if given := append(f.Select("scope"), f.Select("protocol")...); len(given) > 0 && len(p.publish) == 0 {
		return nil, given[0].Errorf("is only for a published port: add publish, with a number or auto")
	}
	if len(p.protocols) == 0 {
		p.protocols = []messages.Protocol{messages.Protocol_PROTOCOL_TCP}
	}
	p.protocols = slices.Compact(p.protocols)
	public := p.public != nil && *p.public
	result := &messages.Port{Name: f.Name, Number: p.static, Target: p.target}
	for _, published := range p.publish {
		over := p.protocols
		if published.Protocol != messages.Protocol_PROTOCOL_UNSPECIFIED {
			over = []messages.Protocol{published.Protocol}
		}
		for _, protocol := range over {
			one := &messages.Publication{Number: published.Number, Protocol: protocol, Public: public}
			result.Publications = append(result.Publications, one)
		}
	}
	return result, nil
}

func writePort(p *messages.Port, as form) any {
	written := &filePort{static: p.Number, target: p.Target, publish: p.Publications}
	public := slices.ContainsFunc(p.Publications, (*messages.Publication).GetPublic)
	// A converted file names even the default scope, since that of other systems is public.
	if public || as == forFile && len(p.Publications) > 0 {
		written.public = &public
	}
	return portRecord.write(written, as)
}

func publications() kind[[]*messages.Publication] {
	one := kind[*messages.Publication]{read: readPublication, write: writePublication, schema: defined("publication")}
	k := listOf(one)
	writeList := k.write
	k.write = func(all []*messages.Publication, as form) any {
		if as == forPlan && len(all) == 1 {
			return one.write(all[0], as)
		}
		return writeList(all, as)
	}
	return k
}

func readPublication(f tree.Field) (*messages.Publication, error) {
	if strings.Contains(f.Text, ":") {
		return nil, f.Errorf("is only the port that nodes forward: give a container's own port as target")
	}
	if p, ok := ParsePublication(strings.TrimSpace(f.Text)); ok {
		return p, nil
	}
	return nil, f.Want("a port from 1 to 65535 or auto, such as 8080 or 53/udp")
}

// ParsePublication reads a port to publish, such as 8080, 53/udp or auto.
func ParsePublication(text string) (_ *messages.Publication, ok bool) {
	which, suffix, hasProtocol := strings.Cut(strings.ToLower(text), "/")
	protocol, known := protocols[suffix]
	number, err := strconv.ParseUint(which, 10, 16)
	ok = (known || !hasProtocol) && (err == nil || which == "auto" || which == "true")
	return &messages.Publication{Number: uint32(number), Protocol: protocol}, ok
}

func writePublication(p *messages.Publication, _ form) any {
	text := "auto"
	if p.Number != 0 {
		text = fmt.Sprint(p.Number)
	}
	if p.Protocol == messages.Protocol_PROTOCOL_UDP {
		text += "/udp"
	}
	return literal(text)
}

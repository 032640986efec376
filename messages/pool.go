package messages

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strconv"
)

// maxHostBits caps how much of a network a pool uses, so that a position fits an integer.
const maxHostBits = 32

// Size returns how many values the pool has.
func (p *Pool) Size() uint64 {
	switch kind := p.GetKind().(type) {
	case *Pool_Count:
		return uint64(kind.Count)
	case *Pool_Ports:
		return uint64(kind.Ports.GetLast()-kind.Ports.GetFirst()) + 1
	case *Pool_Values:
		return uint64(len(kind.Values.GetValues()))
	case *Pool_Cidr:
		_, size := hosts(kind.Cidr)
		return size
	}
	return 0
}

// Value returns the value at a position below Size.
func (p *Pool) Value(i uint64) string {
	switch kind := p.GetKind().(type) {
	case *Pool_Ports:
		return strconv.FormatUint(uint64(kind.Ports.GetFirst())+i, 10)
	case *Pool_Values:
		return kind.Values.GetValues()[i]
	case *Pool_Cidr:
		first, _ := hosts(kind.Cidr)
		address := first.AsSlice()
		low := address[len(address)-4:]
		binary.BigEndian.PutUint32(low, binary.BigEndian.Uint32(low)+uint32(i))
		value, _ := netip.AddrFromSlice(address)
		return value.String()
	}
	return strconv.FormatUint(i, 10)
}

// Has reports whether the value is one of the pool's, spelled as Value spells it.
func (p *Pool) Has(value string) bool {
	var position uint64
	switch kind := p.GetKind().(type) {
	case *Pool_Values:
		return slices.Contains(kind.Values.GetValues(), value)
	case *Pool_Cidr:
		first, size := hosts(kind.Cidr)
		address, err := netip.ParseAddr(value)
		if err != nil || size == 0 {
			return false
		}
		position = uint64(lowBits(address) - lowBits(first))
	default:
		number, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			return false
		}
		position = number - uint64(p.GetPorts().GetFirst())
	}
	return position < p.Size() && p.Value(position) == value
}

// hosts returns the first host address of a network, and how many there are. The network's own
// address, and in IPv4 its broadcast address, are left out unless they are all that it has.
func hosts(cidr string) (netip.Addr, uint64) {
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return netip.Addr{}, 0
	}
	first := prefix.Masked().Addr()
	size := uint64(1) << min(first.BitLen()-prefix.Bits(), maxHostBits)
	switch {
	case size <= 2:
		return first, size
	case first.Is4():
		return first.Next(), size - 2
	}
	return first.Next(), size - 1
}

func lowBits(address netip.Addr) uint32 {
	bytes := address.As16()
	return binary.BigEndian.Uint32(bytes[12:])
}

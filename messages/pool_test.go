package messages_test

import (
	"testing"

	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/messages"
)

func TestPoolSizeValueAndHasAgree(t *testing.T) {
	for _, test := range []struct {
		pool        string
		size        uint64
		first, last string
		outside     []string
	}{
		{``, 0, "", "", []string{"0"}},
		{`count: 0`, 0, "", "", []string{"0"}},
		{`count: 20`, 20, "0", "19", []string{"20", "-1", "01", "+1"}},
		{`ports {first: 9000 last: 9099}`, 100, "9000", "9099", []string{"8999", "9100", "0", "09000"}},
		{`ports {first: 65535 last: 65535}`, 1, "65535", "65535", []string{"65534", "65536"}},
		{`values {values: ["b", "a"]}`, 2, "b", "a", []string{"c", "0"}},
		{`cidr: "192.0.2.0/23"`, 510, "192.0.2.1", "192.0.3.254", []string{
			"192.0.2.0", "192.0.3.255", "::ffff:192.0.2.1", "::c000:201",
		}},
		{`cidr: "192.0.2.4/31"`, 2, "192.0.2.4", "192.0.2.5", []string{"192.0.2.3", "192.0.2.6"}},
		{`cidr: "192.0.2.4/32"`, 1, "192.0.2.4", "192.0.2.4", []string{"192.0.2.5"}},
		{`cidr: "0.0.0.0/0"`, 1<<32 - 2, "0.0.0.1", "255.255.255.254", []string{"0.0.0.0", "255.255.255.255"}},
		{`cidr: "2001:db8::/120"`, 255, "2001:db8::1", "2001:db8::ff", []string{
			"2001:db8::", "2001:db9::1", "2001:DB8::1", "0.0.0.1",
		}},
		{`cidr: "2001:db8::/48"`, 1<<32 - 1, "2001:db8::1", "2001:db8::ffff:ffff", []string{"2001:db8::1:0:1"}},
	} {
		t.Run(test.pool, func(t *testing.T) {
			pool := prototest.Parse[messages.Pool](t, test.pool)
			size := pool.Size()
			if size != test.size {
				t.Fatalf("size %d, want %d", size, test.size)
			}
			if size > 0 && (pool.Value(0) != test.first || pool.Value(size-1) != test.last || !pool.Has(test.last)) {
				t.Errorf("from %s to %s, want from %s to %s", pool.Value(0), pool.Value(size-1), test.first, test.last)
			}
			seen := make(map[string]bool)
			for i := range min(size, 1000) {
				value := pool.Value(i)
				if seen[value] || !pool.Has(value) {
					t.Fatalf("value %d, %s, is a repeat or is not the pool's", i, value)
				}
				seen[value] = true
			}
			for _, value := range append(test.outside, "") {
				if pool.Has(value) {
					t.Errorf("has %q", value)
				}
			}
		})
	}
}

package daemon

import (
	"strings"
	"testing"
)

func TestAdvertisedAddress(t *testing.T) {
	one, two := []string{"192.0.2.1"}, []string{"192.0.2.1", "192.0.2.2"}
	for _, test := range []struct {
		given Addresses
		own   []string
		want  string
	}{
		{Addresses{Listen: "127.0.0.1:0"}, two, "127.0.0.1:9"},
		{Addresses{Listen: ":9"}, one, "192.0.2.1:9"},
		{Addresses{Listen: "[::]:9"}, two, ""},
		{Addresses{Listen: "0.0.0.0:9"}, nil, ""},
		{Addresses{Listen: ":9", Advertise: "a.example"}, two, "a.example:9"},
		{Addresses{Listen: ":9", Advertise: "2001:db8::1"}, two, "[2001:db8::1]:9"},
		{Addresses{Listen: ":9", Advertise: "a.example:443"}, two, "a.example:443"},
	} {
		if got, err := advertised(test.given, 9, test.own); got != test.want || (err != nil) != (got == "") {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
	for _, text := range []string{"", ":9", "0.0.0.0", "a.example:0", "https://a.example", "a b"} {
		if _, err := ParseAdvertise(text); err == nil {
			t.Errorf("%q can be advertised", text)
		}
	}
}

func TestStartMayNotContradictAnEarlierOne(t *testing.T) {
	outside := Etcd{Endpoints: []string{"a:1"}, Prefix: "/a/"}
	for _, test := range []struct {
		before    state
		config    Config
		complaint string
	}{
		{state{Role: Agent}, Config{Role: Server}, ""},
		{state{Role: Agent, Member: true}, Config{Role: Agent}, ""},
		{state{Role: Agent}, Config{Role: Agent}, "--join"},
		{state{Role: Dev, Member: true}, Config{Role: Server}, "directory of `troupe dev`"},
		{state{Role: Server, Restoring: true}, Config{Role: Server}, "cut short"},
		{state{Role: Server, Member: true, Removed: true}, Config{Role: Server}, "removed"},
		{state{Role: Server, Member: true}, Config{Role: Server, Etcd: outside}, "its own etcd"},
		{state{Role: Server, Member: true, Etcd: outside}, Config{Role: Server, Etcd: Etcd{Prefix: "/a"}}, ""},
		{state{Role: Server, Member: true, Etcd: outside}, Config{Role: Server, Etcd: Etcd{Prefix: "/b"}},
			"prefix /a/"},
		{state{}, Config{Role: Server, Etcd: Etcd{CAFile: "ca.pem"}}, "need --etcd"},
	} {
		err := test.config.inherit(test.before, "data")
		if (err == nil) != (test.complaint == "") || err != nil && !strings.Contains(err.Error(), test.complaint) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestRestartWithoutFlagsKeepsItsAddressesAndItsEtcd(t *testing.T) {
	before := state{
		Role: Server, Member: true, Addresses: Addresses{Listen: ":0", Advertise: "a.example"},
		Etcd: Etcd{Endpoints: []string{"a:1"}, Prefix: "/a/", CAFile: "/ca.pem"},
	}
	config := Config{Role: Server}
	err := config.inherit(before, "data")
	if err != nil || config.Addresses != before.Addresses || !config.Etcd.outside() || config.Etcd.CAFile != "/ca.pem" {
		t.Errorf("got %+v, %v", config, err)
	}
}

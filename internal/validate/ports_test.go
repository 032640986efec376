package validate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func TestVariablesOfWhatATaskHolds(t *testing.T) {
	for want, got := range map[string]string{
		"TROUPE_CLAIM_A_B":          (&messages.Grant{Pool: "a@b"}).Variable(),
		"TROUPE_PORT_ADMIN_HTTP":    (&messages.Port{Name: "admin-http"}).Variable(),
		"TROUPE_DEVICES_XILINX_U50": (&messages.DeviceGrant{Kind: "xilinx.u50"}).Variable(),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOnlyStaticPortsAreShared(t *testing.T) {
	template := prototest.Parse[messages.TaskTemplate](t, `ports [{name: "free"}, {name: "http" number: 80}]`)
	for other, want := range map[string]uint32{
		``: 0, `ports {name: "free"}`: 0, `ports {name: "http" number: 81}`: 0,
		`ports [{name: "free"}, {name: "web" number: 80}]`: 80,
	} {
		if got := template.SharedPort(prototest.Parse[messages.TaskTemplate](t, other)); got != want {
			t.Errorf("%s: got %d, want %d", other, got, want)
		}
	}
}

func TestPortAndDeviceValidation(t *testing.T) {
	gpu := func(millis int) string {
		return fmt.Sprintf(`resources {device_millis {key: "gpu" value: %d}}`, millis)
	}
	var kinds strings.Builder
	for i := range 17 {
		fmt.Fprintf(&kinds, `device_millis {key: "k%d" value: 1} `, i)
	}
	for template, want := range map[string]string{
		`ports [{name: "a"}, {name: "b"}, {name: "c" number: 65535}]`: "",
		`ports {}`:                        "ports: ",
		`ports {name: "a" number: 65536}`: "ports.a.static: a port is from 1 to 65535",
		`ports [{name: "a" number: 80}, {name: "b" number: 80}]`: "ports.b.static: 80 is taken by a",
		`ports [{name: "a"}, {name: "a"}]`:                       "a is listed twice",
		`ports [{name: "a"}, {name: "A"}]`:                       "would both be passed as TROUPE_PORT_A",
		strings.Repeat(`ports {} `, 65):                          "at most 64",

		gpu(1): "", gpu(999): "", gpu(1000): "", gpu(1_024_000): "",
		gpu(-1):                              "resources.devices.gpu: must be from 0 to 1024",
		gpu(1_025_000):                       "resources.devices.gpu: must be from 0 to 1024",
		gpu(1500):                            "resources.devices.gpu: must be a whole number",
		`resources {` + kinds.String() + `}`: "more than 16 kinds",
		`resources {device_millis {key: "a b" value: 1}}`: "resources.devices: ",
	} {
		checkApply(t, service("s", "", `shell: "true" `+template), want)
	}
}

func TestANodeOffersWholeDevices(t *testing.T) {
	for millis, want := range map[int]string{2000: "", 500: "a whole number of each kind"} {
		hello := fmt.Sprintf(`name: "n" resources {device_millis {key: "gpu" value: %d}}`, millis)
		expectError(t, hello, validate.Hello(prototest.Parse[plumbing.Hello](t, hello)), want)
	}
}

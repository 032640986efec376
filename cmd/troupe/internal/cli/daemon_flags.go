package cli

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/actors/agent/network/forward"
	"github.com/troupe/troupe/cmd/troupe/internal/settings"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const settingsHelp = `A flag that is not given is read from its variable, such as TROUPE_DATA_DIR, and then from the
config file.`

// daemonFlags are those of the commands that start a daemon: dev, server, agent and run --local. Each
// declares the ones that it takes. Most are parsed straight into the daemon's config.
type daemonFlags struct {
	daemon.Config
	node        daemon.Node
	cpu, memory int64
	devices     deviceFlag
	dockerHost  string
	logLevel    hclog.Level
	logJSON     bool
}

// nodeOnlyFlags mean nothing to a daemon that runs no tasks.
var nodeOnlyFlags = []string{"cpu", "memory", "device", "label", "docker-host", "task-user", "cache-size"}

// addNodeFlags declares those that all four commands take.
func (d *daemonFlags) addNodeFlags(flags *pflag.FlagSet, dataDirUsage string, logLevel hclog.Level) {
	d.logLevel = logLevel
	parseSize := within(units.ParseBytes, 1, math.MaxInt64, "it must be more than zero")
	flags.Var(textFlag(&d.DataDir, "DIR"), "data-dir", dataDirUsage)
	flags.Var(flagOf(&d.cpu, "CPUS", units.ParseCPU), "cpu", "CPUs to offer (default: all that this process may use)")
	flags.Var(flagOf(&d.memory, "SIZE", parseSize), "memory",
		"memory to offer (default: all that this process may use)")
	flags.Var(&d.devices, "device",
		"devices to offer, such as gpu=2; can be repeated (default: the NVIDIA cards, as gpu)")
	flags.Var(flagOf(&d.dockerHost, "SOCKET", daemon.ParseDockerHost), "docker-host",
		"socket of Docker or Podman, or off (default: DOCKER_HOST, or the usual ones)")
	flags.Var(textFlag(&d.node.User, "USER"), "task-user",
		"user, or user:group, for the processes whose spec names none (default: this one)")
	flags.Var(flagOf(&d.node.CacheBytes, "SIZE", parseSize), "cache-size",
		"room for the inputs that tasks have had (default: 10GiB, or a tenth of the disk if that is less)")
	flags.Var(flagOf(&d.node.OutputBudget, "SIZE", parseSize), "output-budget",
		"room for the output of jobs, beyond which their tasks wait (default: what the disk holds)")
	flags.Var((*settings.Pairs)(&d.node.Labels), "label", "label of the node; can be repeated")
	flags.Var(flagOf(&d.logLevel, "LEVEL", parseLogLevel), "log-level",
		fmt.Sprintf("trace, debug, info, warn, error or off (default: %s)", logLevel))
}

// addCommonFlags declares those of dev, server and agent. The noun says what --name names.
func (d *daemonFlags) addCommonFlags(flags *pflag.FlagSet, role daemon.Role, noun string) {
	d.addNodeFlags(flags, fmt.Sprintf("where the state is kept (default: ~/.local/state/troupe/%s)", role), hclog.Info)
	flags.Var(nameFlag(&d.Name), "name", "name of the "+noun+" (default: the one it had, or the host's)")
	flags.String(settings.FileFlag, "", "YAML `FILE` with values for these flags")
	flags.Var(jsonFlag(&d.logJSON, "text"), "log-format", "text or json (default: text)")
	flags.Var(textFlag(&d.HealthListen, "HOST:PORT"), "health-listen",
		"address at which to answer /healthz and /readyz in plain HTTP (default: none)")
	flags.Var(flagOf(&d.node.Forward.Address, "IP", parseForwardAddress), "forward-address",
		"the one address for public ports; a loopback one takes cluster ports and DNS too "+
			"(default: all, and 127.0.0.1)")
	flags.Var(flagOf(&d.node.Forward.RelayPort, "PORT", parsePort), "relay-port", fmt.Sprintf(
		"where other nodes reach this one's tasks (default: %d, or any if that is taken)", forward.DefaultRelayPort))
	flags.Var(flagOf(&d.node.Forward.DNSPort, "PORT", parsePort), "dns-port",
		fmt.Sprintf("port of the DNS on loopback (default: %d)", forward.DefaultDNSPort))
}

// addServerFlags declares those of dev and server.
func (d *daemonFlags) addServerFlags(flags *pflag.FlagSet) {
	d.NodeTimeout = 15 * time.Second
	// This refuses what the server would, but before anything is created.
	parseTimeout := within(units.ParseDuration, 100*time.Millisecond, math.MaxInt64, "it must be at least 100ms")
	flags.Var(textFlag(&d.Listen, "HOST:PORT"), "listen", "address of the API (default: "+daemon.DefaultListen+")")
	flags.Var(flagOf(&d.NodeTimeout, "TIME", parseTimeout), "node-timeout",
		"silence after which a node is unreachable (default: "+d.NodeTimeout.String()+")")
	// The daemon parses this, since the refusal of a flag would repeat any secret in it.
	flags.Var(textFlag(&d.Blobs, "URL"), "blobs",
		"S3 bucket for inputs and outputs, as s3://BUCKET/PREFIX or https://HOST/BUCKET/PREFIX (default: disks)")
	addActorStateFlag(flags, &d.ActorState)
}

// addActorStateFlag leaves the parsing to the daemon, as the URL may have a password.
func addActorStateFlag(flags *pflag.FlagSet, url *string) {
	flags.Var(textFlag(url, "URL"), "actor-state", "PostgreSQL database for the state of actors, as "+
		"postgres://USER@HOST/DATABASE; put one with a password in TROUPE_ACTOR_STATE "+
		"(default: the cluster's own store)")
}

// addJoinFlags declares those of server and agent.
func (d *daemonFlags) addJoinFlags(flags *pflag.FlagSet, role daemon.Role) {
	flags.Var(textFlag(&d.Join, "TOKEN"), "join",
		fmt.Sprintf("from troupe token create --role %s; ignored after the first start", role))
	flags.Var(flagOf(&d.Advertise, "HOST[:PORT]", daemon.ParseAdvertise), "advertise",
		"how other machines reach this one (default: detected)")
}

func (d *daemonFlags) addEmbeddedEtcdFlags(flags *pflag.FlagSet) {
	// An election can take two timeouts, and clients wait ten seconds for a leader.
	parseTimeout := within(units.ParseDuration, 500*time.Millisecond, 5*time.Second, "it must be from 500ms to 5s")
	flags.Var(textFlag(&d.PeerListen, "HOST:PORT"), "peer-listen",
		"address for the other servers' etcd (default: the port after --listen)")
	flags.Var(flagOf(&d.Etcd.ElectionTimeout, "TIME", parseTimeout), "election-timeout",
		"silence of the leader after which the servers elect another; at least ten round trips (default: 500ms)")
	addEtcdQuotaFlag(flags, &d.Etcd)
}

func addEtcdQuotaFlag(flags *pflag.FlagSet, etcd *daemon.Etcd) {
	// The log alone grows to 4 MiB between checkpoints.
	parseQuota := within(units.ParseBytes, 16<<20, math.MaxInt64, "it must be at least 16MiB")
	flags.Var(flagOf(&etcd.Quota, "SIZE", parseQuota), "etcd-quota",
		"size at which the built-in etcd is full (default: 8GiB)")
}

func addOutsideEtcdFlags(flags *pflag.FlagSet, etcd *daemon.Etcd) {
	flags.StringSliceVar(&etcd.Endpoints, "etcd", nil,
		"client `URLS` of an outside etcd, to use in place of the built-in one")
	flags.Var(textFlag(&etcd.Prefix, "PREFIX"), "etcd-prefix",
		"what the keys in that etcd begin with (default: /troupe/)")
	flags.Var(textFlag(&etcd.CAFile, "FILE"), "etcd-ca", "certificate authority of that etcd (default: the system's)")
	flags.Var(textFlag(&etcd.CertFile, "FILE"), "etcd-cert", "certificate to show to that etcd")
	flags.Var(textFlag(&etcd.KeyFile, "FILE"), "etcd-key", "key of that certificate")
	flags.Var(textFlag(&etcd.User, "NAME"), "etcd-user", "user to be in that etcd")
	flags.Var(textFlag(&etcd.PasswordFile, "FILE"), "etcd-password-file", "file that holds that user's password")
}

// fillDefaults completes the flags from variables, the config file and the role's defaults.
func (d *daemonFlags) fillDefaults(flags *pflag.FlagSet, role daemon.Role) error {
	err := settings.Fill(flags, os.Getenv)
	if err != nil || d.DataDir != "" {
		return exit.Usage.Wrap(err)
	}
	d.DataDir, err = clientconfig.DefaultDataDir(string(role))
	if err != nil {
		return exit.Usage.Errorf("%w: give --data-dir", err)
	}
	return nil
}

// daemonConfig completes the flags with what this machine has.
func (a *app) daemonConfig(flags *daemonFlags, role daemon.Role) (config daemon.Config, err error) {
	config = flags.Config
	config.Role = role
	config.Node = &flags.node
	config.Logger = a.newLogger(flags.logLevel)
	if flags.logJSON {
		config.Logger = a.switchToJSONLogs(flags.logLevel)
	}
	config.Node.Engines, err = daemon.EngineSockets(flags.dockerHost, os.Getenv)
	if err != nil {
		return config, exit.Usage.Wrap(err)
	}
	config.Node.Resources, err = machine.Resources(flags.cpu, flags.memory, flags.devices.millis)
	return config, err
}

// deviceFlag is given once for each kind of device.
type deviceFlag struct {
	settings.Pairs
	millis map[string]int64
}

func (*deviceFlag) Type() string { return "KIND=N" }

func (d *deviceFlag) Set(text string) error {
	kind, number, ok := strings.Cut(text, "=")
	if !ok {
		return errors.New("write it as KIND=N, such as gpu=2")
	}
	count, err := parseCount(strings.TrimSpace(number))
	if err != nil {
		return err
	}
	if d.millis == nil {
		d.millis = map[string]int64{}
	}
	d.millis[strings.TrimSpace(kind)] = int64(count) * messages.WholeDevice
	if invalid := validate.Devices(d.millis); invalid != nil {
		return errors.New(invalid.Problem)
	}
	return d.Pairs.Set(text)
}

func parseLogLevel(text string) (hclog.Level, error) {
	level := hclog.LevelFromString(text)
	if level == hclog.NoLevel {
		return level, errors.New("it is trace, debug, info, warn, error or off")
	}
	return level, nil
}

func parseForwardAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	address = address.Unmap()
	switch {
	case err != nil || address.IsUnspecified() || address.IsMulticast():
		return address, errors.New("it must be one IP address of this machine, such as 127.0.0.2")
	case address.IsLoopback() && !address.Is4():
		return address, errors.New("a loopback address must be IPv4, such as 127.0.0.2")
	}
	return address, nil
}

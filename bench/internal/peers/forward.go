//go:build linux

package peers

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// TargetArgument makes this program the task that the forwarder's benchmark connects to.
const TargetArgument = "forward-target"

// A connection's first byte says what the target does with the rest.
const (
	echoes = 'e'
	counts = 'c'
)

// Target serves the task's port until it is killed.
func Target() error {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("TROUPE_PORT_TARGET"))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go answer(conn)
		}
	}
	return err
}

// answer serves one connection. It ignores errors, since the client notices them.
func answer(conn net.Conn) {
	defer conn.Close()
	buffer := make([]byte, 64<<10)
	_, err := conn.Read(buffer[:1])
	echoing, total := buffer[0] == echoes, uint64(0)
	for err == nil {
		var n int
		n, err = conn.Read(buffer)
		if echoing && n > 0 {
			_, err = conn.Write(buffer[:n])
		}
		total += uint64(n)
	}
	if !echoing {
		_, _ = conn.Write(binary.BigEndian.AppendUint64(nil, total))
	}
}

// forwarder measures a published port from the task's own node and from another, beside the task's own port.
func forwarder(ctx context.Context, l *lab.Lab) (rows []lab.Row, err error) {
	addresses, err := publishTarget(ctx, l)
	if err != nil {
		return nil, err
	}
	for _, measure := range []struct {
		name, unit string
		sample     func(address string) (float64, error)
	}{
		{"throughput", "MiB/s", func(address string) (float64, error) {
			return measureThroughput(address, l.Size(256, 2))
		}},
		{"round_trip", "µs", func(address string) (float64, error) { return roundTrips(address, 1, l.Size(2001, 11)) }},
		{"connect", "µs", func(address string) (float64, error) { return roundTrips(address, l.Size(201, 3), 1) }},
	} {
		// The three addresses are measured in turn, so that noise affects them equally.
		var samples [3][]float64
		for range l.Size(5, 1) {
			for i, address := range addresses {
				figure, err := measure.sample(address)
				if err = errors.Join(err, ctx.Err()); err != nil {
					return nil, fmt.Errorf("%s to %s: %w", measure.name, address, err)
				}
				samples[i] = append(samples[i], figure)
			}
		}
		direct := median(samples[0])
		rows = append(rows,
			lab.Row{Name: "forward_" + measure.name, Unit: measure.unit, Troupe: median(samples[1]), Peer: &direct},
			lab.Row{Name: "relay_" + measure.name, Unit: measure.unit, Troupe: median(samples[2]), Peer: &direct})
	}
	return rows, nil
}

// publishTarget returns the addresses of the task itself, of its node's forwarder, and of another node's.
func publishTarget(ctx context.Context, l *lab.Lab) (addresses [3]string, _ error) {
	server, err := l.Server(ctx, "server")
	if err != nil {
		return addresses, err
	}
	token, err := server.JoinToken(ctx, messages.Role_ROLE_AGENT)
	self, lost := os.Executable()
	if err = errors.Join(err, lost); err != nil {
		return addresses, err
	}
	network := fmt.Sprintf("127.%d.%d.", 1+rand.N(250), rand.N(250))
	for _, name := range []string{"1", "2"} {
		command := exec.Command(l.Troupe, "agent", "--name", name, "--data-dir", filepath.Join(l.Dir, name),
			"--advertise", network+name)
		command.Env = append(os.Environ(), "TROUPE_JOIN="+token)
		if _, err := l.Start("agent"+name, command); err != nil {
			return addresses, err
		}
	}
	err = apply(ctx, server.Client, &messages.ServiceSpec{Name: "target", Placement: &messages.Placement{Node: "1"},
		Template: &messages.TaskTemplate{
			Argv:  []string{self, TargetArgument},
			Ports: []*messages.Port{{Name: "target", Publications: []*messages.Publication{{}}}},
		}})
	if err != nil {
		return addresses, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = lab.Until(ctx, 10*time.Millisecond, "the published port", func() (bool, error) {
		listing, err := server.ListEndpoints(ctx, &messages.ListEndpointsRequest{Name: "target"})
		if len(listing.GetServices()) == 0 || len(listing.Services[0].Endpoints) == 0 {
			return false, err
		}
		target := listing.Services[0]
		published := fmt.Sprint(":", target.Published[0].Number)
		addresses = [3]string{
			fmt.Sprint("127.0.0.1:", target.Endpoints[0].Ports[0].Number), network + "1" + published,
			network + "2" + published,
		}
		for _, address := range addresses {
			if _, err := roundTrips(address, 1, 1); err != nil {
				return false, nil
			}
		}
		return true, nil
	})
	return addresses, err
}

func call(address string, kind byte) (*net.TCPConn, error) {
	conn, err := net.DialTimeout("tcp", address, time.Minute)
	if err != nil {
		return nil, err
	}
	_, err = conn.Write([]byte{kind})
	if err = errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))); err != nil {
		conn.Close()
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// measureThroughput sends data to the target, and returns the MiB a second that the target confirms.
func measureThroughput(address string, mebibytes int) (float64, error) {
	conn, err := call(address, counts)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	began, block := time.Now(), make([]byte, 1<<20)
	for i := 0; i < mebibytes && err == nil; i++ {
		_, err = conn.Write(block)
	}
	var arrived uint64
	err = errors.Join(err, conn.CloseWrite(), binary.Read(conn, binary.BigEndian, &arrived))
	if err == nil && arrived != uint64(mebibytes)<<20 {
		err = fmt.Errorf("%d bytes of %d MiB arrived", arrived, mebibytes)
	}
	return float64(mebibytes) / time.Since(began).Seconds(), err
}

// roundTrips returns the median time of an exchange in microseconds. A connection's first includes opening it.
func roundTrips(address string, connections, exchanges int) (float64, error) {
	var times []float64
	question, echo := bytes.Repeat([]byte("?"), 64), make([]byte, 64)
	for range connections {
		began := time.Now()
		conn, err := call(address, echoes)
		if err != nil {
			return 0, err
		}
		for i := 0; i < exchanges && err == nil; i++ {
			clear(echo)
			if _, err = conn.Write(question); err == nil {
				_, err = io.ReadFull(conn, echo)
			}
			if err == nil && !bytes.Equal(echo, question) {
				err = errors.New("the echo differs")
			}
			times, began = append(times, float64(time.Since(began))/float64(time.Microsecond)), time.Now()
		}
		if err = errors.Join(err, conn.Close()); err != nil {
			return 0, err
		}
	}
	return median(times), nil
}

//go:build linux

package byname

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

const redisProgram = "redis-server"

// redisConfig syncs each write before its answer. The password keeps the machine's other users out.
const redisConfig = `bind 127.0.0.1
port %d
requirepass %s
save ""
appendonly yes
appendfsync always
`

// startRedis returns once a new Redis listens on loopback, with its data in the lab.
func startRedis(ctx context.Context, l *lab.Lab) (address, password string, _ error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", "", err
	}
	if err := free.Close(); err != nil {
		return "", "", err
	}
	address, password = free.Addr().String(), rand.Text()
	command := exec.Command(redisProgram, "-")
	command.Dir = l.Dir
	command.Stdin = strings.NewReader(fmt.Sprintf(redisConfig, free.Addr().(*net.TCPAddr).Port, password))
	process, err := l.Start("redis", command)
	if err != nil {
		return "", "", err
	}
	return address, password, lab.Until(ctx, 5*time.Millisecond, "Redis", func() (bool, error) {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return false, process.Alive()
		}
		return true, conn.Close()
	})
}

//go:build system

// Package postgrestest starts a PostgreSQL server of a test's own, which listens only on a socket in a temporary
// directory.
package postgrestest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// Password is that of the server's one user.
const Password = "password-of-the-test"

const startTimeout = 2 * time.Minute

// Server is a PostgreSQL server, which ends with its test.
type Server struct {
	t testing.TB
	// programs is the directory of initdb and postgres.
	programs, dir string
	owner         *syscall.Credential
	running       *exec.Cmd
	databases     atomic.Int32
}

// Start makes a server, and starts it with settings such as "fsync=off".
func Start(t testing.TB, settings ...string) *Server {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // The pattern is valid.
	if len(found) == 0 {
		t.Fatal("this test needs Debian's package postgresql")
	}
	s := &Server{t: t, programs: filepath.Dir(found[len(found)-1])}
	// The server's user could not enter the test's own directory, whose path may also be too long for a socket.
	dir, err := os.MkdirTemp("", "postgres")
	s.must(err)
	s.dir = dir
	t.Cleanup(func() {
		s.Crash()
		_ = os.RemoveAll(dir)
	})
	s.chooseOwner()
	s.must(os.WriteFile(filepath.Join(dir, "password"), []byte(Password), 0o644))
	initialize := s.command("initdb", "--pgdata=data", "--username=troupe", "--pwfile=password", "--auth=scram-sha-256",
		"--no-sync", "--no-locale", "--encoding=UTF8")
	if output, err := initialize.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	s.Restart(settings...)
	return s
}

// chooseOwner gives the directory to the package's user if the test is root, as which PostgreSQL will not run.
func (s *Server) chooseOwner() {
	if os.Geteuid() != 0 {
		return
	}
	account, err := user.Lookup("postgres")
	s.must(err)
	uid, err := strconv.Atoi(account.Uid)
	s.must(err)
	gid, err := strconv.Atoi(account.Gid)
	s.must(err)
	s.must(os.Chown(s.dir, uid, gid))
	s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(s.programs, program), args...)
	command.Dir = s.dir
	command.Env = []string{}
	command.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner}
	return command
}

// Restart crashes the server if it runs, and returns once it answers again.
func (s *Server) Restart(settings ...string) {
	s.Crash()
	args := []string{"-D", "data", "-k", s.dir, "-c", "listen_addresses="}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.must(err)
	defer log.Close()
	server := s.command("postgres", args...)
	server.Stderr = log
	s.must(server.Start())
	s.running = server
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		err := Exec(s.URL("postgres"), "select")
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			s.t.Fatalf("PostgreSQL has not started: %v\n%s", err, text)
		}
	}
}

// Crash ends the server at once. What it has only in memory is lost.
func (s *Server) Crash() {
	if s.running != nil {
		_ = s.running.Process.Signal(syscall.SIGQUIT) // It may have ended.
		_ = s.running.Wait()
		s.running = nil
	}
}

// URL is that of a database.
func (s *Server) URL(database string) string {
	return fmt.Sprintf("postgres://troupe:%s@/%s?sslmode=disable&port=5432&host=%s",
		Password, database, url.QueryEscape(s.dir))
}

// NewDatabase returns the URL of an empty database. It is a schema, which is far quicker to make than a real one.
func (s *Server) NewDatabase() string {
	schema := fmt.Sprint("schema", s.databases.Add(1))
	s.must(Exec(s.URL("postgres"), "create schema "+schema))
	return s.URL("postgres") + "&search_path=" + schema
}

// Exec runs a statement, and scans the row that it returns if it is given where to.
func Exec(databaseURL, statement string, into ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	connection, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer connection.Close(ctx)
	if len(into) > 0 {
		return connection.QueryRow(ctx, statement).Scan(into...)
	}
	_, err = connection.Exec(ctx, statement)
	return err
}

func (s *Server) must(err error) {
	if err != nil {
		s.t.Helper()
		s.t.Fatal(err)
	}
}

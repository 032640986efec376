package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

const defaultPrefix = "/troupe/"

// Etcd says how to reach an outside etcd or, without endpoints, how a server runs its own.
type Etcd struct {
	Endpoints []string `json:"endpoints"`
	Prefix    string   `json:"prefix"`
	CAFile    string   `json:"ca,omitempty"`
	CertFile  string   `json:"cert,omitempty"`
	KeyFile   string   `json:"key,omitempty"`
	User      string   `json:"user,omitempty"`
	// The password stays in its file, and so out of the server's state and its command line.
	PasswordFile string `json:"password_file,omitempty"`

	// These are for an embedded etcd. Zero is the default.
	ElectionTimeout time.Duration `json:"election_timeout_ns,omitempty"`
	Quota           int64         `json:"quota,omitempty"`
}

func (e Etcd) outside() bool { return len(e.Endpoints) > 0 }

// inherit fills in what was left out from an earlier start. How a registry is reached may change, but not which
// registry it is.
func (e Etcd) inherit(before state) (Etcd, error) {
	was := before.Etcd
	if !e.outside() {
		e.Endpoints = was.Endpoints
	}
	if !e.outside() {
		if e.Prefix+e.CAFile+e.CertFile+e.KeyFile+e.User+e.PasswordFile != "" {
			return e, errors.New("--etcd-prefix, --etcd-ca, --etcd-cert, --etcd-key, " +
				"--etcd-user and --etcd-password-file need --etcd")
		}
		e.ElectionTimeout = cmp.Or(e.ElectionTimeout, was.ElectionTimeout)
		e.Quota = cmp.Or(e.Quota, was.Quota)
		return e, nil
	}
	e.Prefix = strings.TrimSuffix(cmp.Or(e.Prefix, was.Prefix, defaultPrefix), "/") + "/"
	e.User = cmp.Or(e.User, was.User)
	e.PasswordFile = cmp.Or(e.PasswordFile, was.PasswordFile)
	e.CAFile = cmp.Or(e.CAFile, was.CAFile)
	e.CertFile = cmp.Or(e.CertFile, was.CertFile)
	e.KeyFile = cmp.Or(e.KeyFile, was.KeyFile)
	switch {
	case e.ElectionTimeout != 0 || e.Quota != 0:
		return e, errors.New("--election-timeout and --etcd-quota are for the built-in etcd: " +
			"an outside one has settings of its own")
	case strings.Contains(strings.Join(e.Endpoints, ","), "@"):
		return e, errors.New("--etcd cannot hold a user or a password: give --etcd-user and --etcd-password-file")
	case strings.Contains(e.User, ":"):
		return e, errors.New("--etcd-user takes only the name: " +
			"put the password in a file, and give --etcd-password-file")
	case (e.User == "") != (e.PasswordFile == ""):
		return e, errors.New("--etcd-user and --etcd-password-file go together: give both")
	case before.Member && !was.outside():
		return e, errors.New("this server runs its own etcd: " +
			"leave out --etcd, or move the cluster with `troupe backup` and `troupe restore`")
	case before.Member && e.Prefix != was.Prefix:
		return e, fmt.Errorf("this server's cluster is under the prefix %s: leave out --etcd-prefix", was.Prefix)
	}
	for _, file := range []*string{&e.CAFile, &e.CertFile, &e.KeyFile, &e.PasswordFile} {
		if *file == "" {
			continue
		}
		// The next start may be from another directory.
		absolute, err := filepath.Abs(*file)
		if err != nil {
			return e, err
		}
		*file = absolute
	}
	return e, nil
}

// password reads the password from its file. It is empty if there is no user.
func (e Etcd) password() (string, error) {
	if e.PasswordFile == "" {
		return "", nil
	}
	text, err := os.ReadFile(e.PasswordFile)
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		// The path is left out, in case it is the password itself.
		return "", exit.Usage.Errorf("cannot read --etcd-password-file (%w): give it a file that holds the password",
			pathError.Err)
	}
	password := strings.TrimSuffix(strings.TrimSuffix(string(text), "\n"), "\r")
	if err == nil && password == "" {
		err = exit.Usage.Errorf("%s is empty: put the password of the etcd user %s in it", e.PasswordFile, e.User)
	}
	return password, err
}

// connect waits for the outside etcd, and says whether there is nothing under the prefix.
func (e Etcd) connect(ctx context.Context, logger hclog.Logger) (client *etcd.Client, empty bool, err error) {
	password, err := e.password()
	if err != nil {
		return nil, false, err
	}
	client, err = etcd.Connect(ctx, etcd.ClientConfig{
		Endpoints: e.Endpoints, Prefix: e.Prefix, CAFile: e.CAFile, CertFile: e.CertFile, KeyFile: e.KeyFile,
		User: e.User, Password: password, Logger: logger.Named("etcd"),
	})
	if err != nil {
		return nil, false, err
	}
	head, err := client.Head(ctx)
	if err != nil {
		return nil, false, errors.Join(err, client.Close())
	}
	return client, head.Version == 0, nil
}

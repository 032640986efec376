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

const (
	etcdDir       = "etcd"
	defaultPrefix = "/troupe/"
)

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

	// These are for a server's own. Zero is the default.
	ElectionTimeout time.Duration `json:"election_timeout_ns,omitempty"`
	Quota           int64         `json:"quota,omitempty"`
}

func (e Etcd) electionTimeout() time.Duration {
	return cmp.Or(e.ElectionTimeout, etcd.DefaultElectionTimeout)
}

func (e Etcd) outside() bool { return len(e.Endpoints) > 0 }

// complete fills in what was left out from an earlier start. The way to a registry may change, but
// not which registry it is.
func (e Etcd) complete(before state) (Etcd, error) {
	was := before.Etcd
	if !e.outside() {
		e.Endpoints = was.Endpoints
	}
	if !e.outside() {
		if e.Prefix+e.CAFile+e.CertFile+e.KeyFile+e.User+e.PasswordFile != "" {
			return e, errors.New("--etcd-prefix, --etcd-ca, --etcd-cert, --etcd-key, " +
				"--etcd-user and --etcd-password-file need --etcd")
		}
		return Etcd{ElectionTimeout: cmp.Or(e.ElectionTimeout, was.ElectionTimeout), Quota: cmp.Or(e.Quota, was.Quota)}, nil
	}
	e.Prefix = strings.TrimSuffix(cmp.Or(e.Prefix, was.Prefix, defaultPrefix), "/") + "/"
	e.User, e.PasswordFile = cmp.Or(e.User, was.User), cmp.Or(e.PasswordFile, was.PasswordFile)
	switch {
	case e.ElectionTimeout != 0 || e.Quota != 0:
		return e, errors.New("--election-timeout and --etcd-quota are for the built-in etcd: " +
			"an outside one has settings of its own")
	case strings.Contains(strings.Join(e.Endpoints, ","), "@"):
		return e, errors.New("--etcd cannot hold a user or a password: give --etcd-user and --etcd-password-file")
	case strings.Contains(e.User, ":"):
		return e, errors.New("--etcd-user takes only the name: put the password in a file, and give --etcd-password-file")
	case (e.User == "") != (e.PasswordFile == ""):
		return e, errors.New("--etcd-user and --etcd-password-file go together: give both")
	case before.Member && !was.outside():
		return e, errors.New("this server runs its own etcd: leave out --etcd, or move the cluster with `troupe backup` and `troupe restore`")
	case before.Member && e.Prefix != was.Prefix:
		return e, fmt.Errorf("this server's cluster is under the prefix %s: leave out --etcd-prefix", was.Prefix)
	}
	e.CAFile, e.CertFile, e.KeyFile = cmp.Or(e.CAFile, was.CAFile), cmp.Or(e.CertFile, was.CertFile), cmp.Or(e.KeyFile, was.KeyFile)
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

// password is empty if there is no user.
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

// connectOutside gives the server its outside etcd, if that holds what the server expects.
func (s *server) connectOutside(ctx context.Context) error {
	config, member := s.config.Etcd, s.memory.get().Member
	client, empty, err := config.connect(ctx, s.log)
	if err != nil {
		return err
	}
	s.onClose(client.Close)
	s.storage, s.election = client, client
	s.fullness.watch(client.Full)
	switch joining := s.config.Join != ""; {
	case !member && joining && empty:
		return fmt.Errorf("that etcd has no cluster under %s to join: give the --etcd and --etcd-prefix of the other servers, or none if they have none", config.Prefix)
	case !member && !joining && !empty:
		return fmt.Errorf("that etcd already has a cluster under %s: give --join a token of it, or --etcd-prefix another prefix", config.Prefix)
	case member && empty && s.memory.get().Registered:
		return fmt.Errorf("that etcd has nothing under %s, where this server's cluster was: check --etcd, or use `troupe restore`", config.Prefix)
	}
	return s.memory.change(func(now *state) {
		if member {
			now.Etcd = config
		}
	})
}

// startEtcd gives the server its own etcd member, which has no listener if peer is nil.
func (s *server) startEtcd(ctx context.Context, peer *etcd.Peer) error {
	s.releasePeerPort()
	before := s.memory.get()
	store, err := etcd.Start(ctx, etcd.Config{
		Dir: s.path(etcdDir), Name: s.Name, Peer: peer, Join: before.Admission, Established: before.Registered,
		ElectionTimeout: s.config.Etcd.ElectionTimeout, Quota: s.config.Etcd.Quota,
		Broken: s.exitForEtcd, Logger: s.log.Named("etcd"),
	})
	if err != nil {
		return fmt.Errorf("open the registry: %w", s.adviseOnRegistry(err))
	}
	s.onClose(store.Close)
	s.embedded, s.storage, s.election = store, store, store
	s.fullness.watch(s.embeddedFull)
	s.background.Go(func() {
		select {
		case <-store.Removed():
			s.end(errRemoved)
		case <-s.life.Done():
		}
	})
	return s.memory.change(func(now *state) { now.Etcd = s.config.Etcd })
}

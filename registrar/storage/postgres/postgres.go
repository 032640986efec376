// Package postgres keeps the state of actors in a PostgreSQL database, for clusters that outgrow their own store.
//
// A database belongs to one cluster, and has an ID that says which. Each request checks that ID in its own
// transaction, so a database that is empty or another's gives an error and never an empty state. A commit, a load and
// a list of wakes each take one round trip. The rules of a commit are in schema.sql.
//
// A program that embeds a server calls [Open], and gives the store as supervisor.ServerConfig.ActorState.
package postgres

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// format is that of the tables and functions in schema.
const format = 1

//go:embed schema.sql
var schema string

// ErrUnfit is in the error about a database that answers, but cannot be used as it is.
var ErrUnfit = errors.New("cannot be used")

// Store is the state of actors in a database. It is safe for concurrent use, also by several servers.
type Store struct {
	pool  *pgxpool.Pool
	place string
	// id is nil until Use is called.
	id atomic.Pointer[string]
	// instance is set by Open.
	instance string
}

var _ actorstate.Store = (*Store)(nil)

// Open returns the store at a URL such as postgres://USER:PASSWORD@HOST/DATABASE. The ID is any name for the cluster.
// An empty database is given the tables and that ID, and one that has another is refused.
func Open(ctx context.Context, url, id string) (*Store, error) {
	s, err := New(url)
	if err != nil {
		return nil, err
	}
	err = s.Create(ctx, id)
	if err == nil {
		err = s.explain(s.pool.QueryRow(ctx, "select instance from troupe_store").Scan(&s.instance))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Use(id)
	return s, nil
}

// Instance tells the database that [Open] found from any other that was given the same ID. It is empty after [New].
func (s *Store) Instance() string { return s.instance }

// New is the first step of Open. It connects only once there is a request, and again whenever it has to.
func New(url string) (*Store, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	config.AfterConnect = checkDurable
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	return &Store{pool: pool, place: placeOf(&config.ConnConfig.Config)}, nil
}

// checkDurable refuses the one setting that loses commits and that a session cannot override.
func checkDurable(ctx context.Context, connection *pgx.Conn) error {
	var fsync string
	err := connection.QueryRow(ctx, "show fsync").Scan(&fsync)
	if err == nil && fsync != "on" {
		return fmt.Errorf("%w: its server has fsync off, and would lose replies in a power cut", ErrUnfit)
	}
	return err
}

// String names the database, without its credentials.
func (s *Store) String() string { return s.place }

// Close closes the connections, once the requests that use them have ended.
func (s *Store) Close() error {
	s.pool.Close()
	return nil
}

// ID returns that of the database, or nothing if it has none of Troupe's tables.
func (s *Store) ID(ctx context.Context) (string, error) {
	id, err := readID(ctx, s.pool)
	return id, s.explain(err)
}

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

func readID(ctx context.Context, database querier) (id string, err error) {
	var exists bool
	err = database.QueryRow(ctx, "select to_regclass('troupe_store') is not null").Scan(&exists)
	if err != nil || !exists {
		return "", err
	}
	var stored int
	err = database.QueryRow(ctx, "select id, format from troupe_store").Scan(&id, &stored)
	if err == nil && stored != format {
		return "", errFormat
	}
	return id, err
}

// Create gives an empty database the tables and an ID. It does nothing to one that has that ID.
func (s *Store) Create(ctx context.Context, id string) error {
	if id == "" {
		return errors.New("a database needs an ID")
	}
	return s.explain(pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "select pg_advisory_xact_lock(hashtext('troupe_store'))"); err != nil {
			return err
		}
		switch found, err := readID(ctx, tx); {
		case err != nil || found == id:
			return err
		case found != "":
			return errOtherCluster
		}
		if _, err := tx.Exec(ctx, schema); err != nil {
			return err
		}
		const insert = "insert into troupe_store (format, id, instance) values ($1, $2, $3)"
		_, err := tx.Exec(ctx, insert, format, id, rand.Text())
		return err
	}))
}

// Use has the store serve requests, for as long as the database has this ID.
func (s *Store) Use(id string) { s.id.Store(&id) }

// Drop undoes Create. It is for a database that no server has used.
func (s *Store) Drop(ctx context.Context) error {
	return s.inTransaction(ctx, true, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `drop function troupe_commit, troupe_fence, troupe_lock, troupe_check;
			drop table troupe_actors, troupe_shards, troupe_services, troupe_store`)
		return err
	})
}

const checkStatement = "select troupe_check($1, $2, $3)"

// query runs one statement after the check, in one transaction and one round trip. It returns once that has committed.
func (s *Store) query(ctx context.Context, read func(pgx.Rows) error, statement string, args ...any) error {
	id := s.id.Load()
	if id == nil {
		return s.explain(errNotInUse)
	}
	var batch pgx.Batch
	batch.Queue(checkStatement, *id, format, false)
	batch.Queue(statement, args...).Query(read)
	return s.explain(s.pool.SendBatch(ctx, &batch).Close())
}

// inTransaction does some work after the check. It may take as long as its context lasts.
func (s *Store) inTransaction(ctx context.Context, whileImporting bool, work func(pgx.Tx) error) error {
	id := s.id.Load()
	if id == nil {
		return s.explain(errNotInUse)
	}
	return s.explain(pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		var batch pgx.Batch
		batch.Queue("set local statement_timeout = 0")
		batch.Queue("set local idle_in_transaction_session_timeout = 0")
		batch.Queue(checkStatement, *id, format, whileImporting)
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		return work(tx)
	}))
}

var (
	errNotInUse     = errors.New("this server is starting, and has yet to check it")
	errOtherCluster = fmt.Errorf("%w: it has the state of another cluster", ErrUnfit)
	errFormat       = fmt.Errorf("%w: its tables are of a newer Troupe", ErrUnfit)
	errNoTables     = fmt.Errorf("%w: it does not have the tables with this cluster's state", ErrUnfit)
)

// errorOfCode has the codes that troupe_check raises, and those of an undefined table and an undefined function.
var errorOfCode = map[string]error{
	"TR001": errOtherCluster, "TR002": errFormat, "TR003": actorstate.ErrImporting,
	"42P01": errNoTables, "42883": errNoTables,
}

// explain names the database in an error, and keeps that to one line.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && errorOfCode[refusal.Code] != nil {
		err = errorOfCode[refusal.Code]
	}
	if errors.Is(err, ErrUnfit) {
		return fmt.Errorf("%s %w", s.place, err)
	}
	if failed, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		// It has a line for each address, and for each way of using TLS.
		reason, _, _ := strings.Cut(failed.Unwrap().Error(), "\n")
		return fmt.Errorf("cannot connect to %s: %s", s.place, reason)
	}
	return fmt.Errorf("%s: %w", s.place, err)
}

// keyBytes of a hash are too many to collide.
const keyBytes = 16

// hashKey returns the key of a list of names. It is part of the format.
func hashKey(names ...string) []byte {
	var text []byte
	for _, name := range names {
		text = binary.AppendUvarint(text, uint64(len(name)))
		text = append(text, name...)
	}
	sum := sha256.Sum256(text)
	return sum[:keyBytes]
}

func shardKey(key *plumbing.ShardKey) []byte { return hashKey(key.Namespace, key.Service, key.Shard) }

// bytesOf never returns nil, which would be null.
func bytesOf(text string) []byte { return append([]byte{}, text...) }

package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	defaultConnectTimeout = 5 * time.Second
	defaultConnections    = 16
)

// sessionSettings override those of the server, the role, the database and the URL.
var sessionSettings = map[string]string{
	// A commit is answered once it is on disk, and on that of any synchronous standby.
	"synchronous_commit": "on",
	// Each statement of a commit must see what was stored while an earlier one waited for a lock.
	"default_transaction_isolation": "read committed",
	// The locks of a Troupe server that has vanished are freed within half a minute.
	"idle_in_transaction_session_timeout": "30s",
	"tcp_keepalives_idle":                 "10",
	"tcp_keepalives_interval":             "5",
	"tcp_keepalives_count":                "3",
	// A plan lasts as long as its connection. One that was made for empty tables must not scan full ones.
	"enable_seqscan": "off",
	"jit":            "off",
}

// parseURL returns the settings of the connections. No error has any part of the URL that could be a password.
func parseURL(text string) (*pgxpool.Config, error) {
	if !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") {
		return nil, errors.New("write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	parsed, err := url.Parse(text)
	// A password that has / ? # or @ would be read in part as the host or the database, which errors name.
	if err != nil || strings.Count(text, "@") > 1 || strings.Contains(text, "@") != (parsed.User != nil) {
		return nil, errors.New("the URL is not valid: percent-encode any of @ / ? # % and spaces within its parts")
	}
	config, err := pgxpool.ParseConfig(text)
	if err != nil {
		return nil, describeBadURL(err)
	}
	if !parsed.Query().Has("pool_max_conns") {
		config.MaxConns = defaultConnections
	}
	connection := config.ConnConfig
	connection.ConnectTimeout = cmp.Or(connection.ConnectTimeout, defaultConnectTimeout)
	// A standby may lack the latest fence.
	connection.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	maps.DeleteFunc(connection.RuntimeParams, func(name, _ string) bool {
		return sessionSettings[strings.ToLower(name)] != ""
	})
	maps.Copy(connection.RuntimeParams, sessionSettings)
	connection.RuntimeParams["application_name"] = cmp.Or(connection.RuntimeParams["application_name"], "troupe")
	return config, nil
}

// describeBadURL leaves out the URL, which the error of pgx has.
func describeBadURL(err error) error {
	if invalid, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		withoutURL := *invalid
		withoutURL.ConnString = "the URL"
		return errors.New(strings.Replace(withoutURL.Error(), "`the URL`", "the URL", 1))
	}
	return errors.New("the URL has a setting that is not valid")
}

// placeOf names a database for people, without its credentials.
func placeOf(config *pgconn.Config) string {
	address := net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port)))
	return fmt.Sprintf("the PostgreSQL database %s at %s", cmp.Or(config.Database, config.User), address)
}

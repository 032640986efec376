// Package clientconfig is the client config: which servers to call, and with what token.
package clientconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/troupe/troupe/daemon/datadir"
	"github.com/troupe/troupe/internal/exit"
)

// AdminFile is the config that a server writes to its data directory.
const AdminFile = "admin.yaml"

// TokenVariable holds a token that takes the place of a config.
const TokenVariable = "TROUPE_TOKEN"

// Config is what a client needs.
type Config struct {
	// Servers, if there are any, take the place of those in the token.
	Servers []string `yaml:"servers"`
	Token   string   `yaml:"token"`
	// Dev says that the cluster is that of `troupe dev`, where tasks start in their job file's directory.
	Dev bool `yaml:"dev,omitempty"`
}

// Encode returns the config as a file.
func (c Config) Encode() ([]byte, error) { return yaml.Marshal(c) }

// Replace writes the config in place of a file, whole or not at all, with mode 0600.
func (c Config) Replace(path string) error {
	text, err := c.Encode()
	if err != nil {
		return err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(text)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

// Read reads a config file.
func Read(path string) (Config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return Config{}, err
	}
	var config Config
	// The parser's error would quote the file, and so the token.
	if yaml.Unmarshal(text, &config) != nil || config.Token == "" {
		return Config{}, fmt.Errorf("%s is not a client config: it should be YAML with a token, like the %s in a data directory", path, AdminFile)
	}
	return config, nil
}

// Find returns the first there is of: the file given, the file in TROUPE_CONFIG, TROUPE_TOKEN, and
// the config of `troupe dev`. It also says where that came from.
func Find(given string) (config Config, source string, err error) {
	path := cmp.Or(given, os.Getenv("TROUPE_CONFIG"))
	if token := strings.TrimSpace(os.Getenv(TokenVariable)); path == "" && token != "" {
		return Config{Token: token}, TokenVariable, nil
	}
	const advice = "start one with `troupe dev`, or name one with --config, TROUPE_CONFIG or TROUPE_TOKEN"
	if path == "" {
		dir := os.Getenv("TROUPE_DATA_DIR")
		if dir == "" {
			if dir, err = datadir.Default(); err != nil {
				return Config{}, "", exit.NoAnswer.Errorf("no cluster found: %s", advice)
			}
		}
		path = filepath.Join(dir, AdminFile)
	}
	config, err = Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, "", exit.NoAnswer.Errorf("no cluster found, as %s does not exist: %s", path, advice)
	}
	return config, path, exit.Usage.Wrap(err)
}

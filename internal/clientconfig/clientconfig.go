// Package clientconfig finds, reads and writes a client's config: which servers to call, and with what token.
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

	"github.com/troupe/troupe/internal/atomicfile"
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

// Write writes the config as a file with mode 0600, whole or not at all.
func (c Config) Write(path string) error {
	text, err := yaml.Marshal(c)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text)
}

// Replace is Write for a file that exists, which may be behind a symbolic link.
func (c Config) Replace(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	return c.Write(path)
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
		return Config{}, fmt.Errorf("%s is not a client config: "+
			"it should be YAML with a token, like the %s in a data directory", path, AdminFile)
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
			if dir, err = DefaultDataDir("dev"); err != nil {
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

// DefaultDataDir is where a command keeps its data. Clients look for their config in that of "dev".
func DefaultDataDir(command string) (string, error) {
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		return filepath.Join(state, "troupe", command), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no default data directory: %w", err)
	}
	return filepath.Join(home, ".local", "state", "troupe", command), nil
}

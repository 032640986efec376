package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// progressInterval is the least time between two reports of a pull, each of which a server stores.
	progressInterval = time.Second
	// stallTimeout is how long a pull may go without any message from the engine.
	stallTimeout = 5 * time.Minute
	dockerHub    = "docker.io"
)

var errStalled = errors.New("nothing has arrived for " + units.Duration(stallTimeout))

// ensureImage describes the task's image, which it pulls if need be.
func (t *task) ensureImage(ctx context.Context, launch *driver.Launch, out *output) (engine.Image, error) {
	container := launch.Spec.Template.Container
	if !container.AlwaysPull {
		image, err := t.engine.Image(ctx, container.Image)
		if !engine.IsNotFound(err) {
			return image, err
		}
	}
	if err := t.pull(ctx, launch, out); err != nil {
		return engine.Image{}, err
	}
	return t.engine.Image(ctx, container.Image)
}

// pull reports its progress as the reason of a starting task.
func (t *task) pull(ctx context.Context, launch *driver.Launch, out *output) error {
	container := launch.Spec.Template.Container
	image := container.Image
	var credentials *engine.Credentials
	if container.RegistryAuth != "" {
		credentials = credentialsIn(launch.Secrets[container.RegistryAuth], registryOf(image))
		if credentials == nil {
			return permanentErrorf("secret %s is neither USER:PASSWORD nor a Docker config.json with a password for %s",
				container.RegistryAuth, registryOf(image))
		}
	}

	pull, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer stall.Stop()
	t.publishStarting("pulling " + image)
	began := time.Now()
	var reportedAt time.Time
	err := t.engine.Pull(pull, image, credentials, func(p engine.Progress) {
		stall.Reset(stallTimeout)
		if p.Total > 0 && time.Since(reportedAt) >= progressInterval {
			reportedAt = time.Now()
			t.publishStarting(fmt.Sprintf("pulling %s: %s of %s, %d of %s done",
				image, units.Bytes(p.Bytes), units.Bytes(p.Total), p.LayersDone, units.Count(p.Layers, "layer")))
		}
	})
	switch {
	case errors.Is(context.Cause(pull), errStalled):
		return permanentErrorf("cannot pull %s: %v", image, errStalled)
	case engine.IsRefusal(err):
		return permanentErrorf("cannot pull %s: %v%s", image, err, loginAdvice(err, container))
	case err == nil:
		t.publishStarting("pulled " + image)
		out.notice(fmt.Sprintf("pulled %s in %s", image, units.Duration(time.Since(began).Round(time.Millisecond))))
	}
	return err
}

func loginAdvice(err error, container *messages.Container) string {
	text := strings.ToLower(err.Error())
	switch {
	case !strings.Contains(text, "auth") && !strings.Contains(text, "denied"):
		return ""
	case container.RegistryAuth == "":
		return "; if the image is private, set registry_auth"
	}
	return "; check secret " + container.RegistryAuth
}

// registryOf returns the host that an image is pulled from.
func registryOf(image string) string {
	host, _, nested := strings.Cut(image, "/")
	if !nested || !strings.ContainsAny(host, ".:") && host != "localhost" {
		return dockerHub
	}
	return hostOf(host)
}

// hostOf reads a registry as a config.json names it.
func hostOf(address string) string {
	if _, rest, found := strings.Cut(address, "://"); found {
		address = rest
	}
	host, _, _ := strings.Cut(address, "/")
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return dockerHub
	}
	return host
}

// credentialsIn returns nil if a secret has none for the registry.
func credentialsIn(secret []byte, registry string) *engine.Credentials {
	login := strings.TrimRight(string(secret), "\r\n")
	if bytes.HasPrefix(bytes.TrimSpace(secret), []byte("{")) {
		var config struct {
			Auths map[string]struct{ Auth, Username, Password string }
		}
		login = ""
		if err := json.Unmarshal(secret, &config); err != nil {
			return nil
		}
		for address, entry := range config.Auths {
			decoded, err := base64.StdEncoding.DecodeString(entry.Auth)
			if err == nil && hostOf(address) == registry {
				login = cmp.Or(string(decoded), entry.Username+":"+entry.Password)
			}
		}
	}
	user, password, _ := strings.Cut(login, ":")
	if user == "" || password == "" {
		return nil
	}
	if registry == dockerHub {
		registry = "https://index.docker.io/v1/"
	}
	return &engine.Credentials{Username: user, Password: password, Server: registry}
}

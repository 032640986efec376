package docker

import (
	"archive/tar"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
)

// fake is an engine whose containers do only what a test says.
type fake struct {
	t        *testing.T
	socket   string
	server   *http.Server
	listener net.Listener

	sync.Mutex
	changed    *sync.Cond
	containers map[string]*container
	networks   map[string]engine.Network
	volumes    map[string]engine.Volume
	images     map[string]bool
	// image is what every image says.
	image engine.Image
	// starts counts the requests to start a container, and login is what the registry wants.
	starts, created int
	login           string
	// onStart, if set, is called in place of starting a container, and pulling is waited for in a pull.
	onStart func(*container, http.ResponseWriter)
	pulling chan struct{}
	// podman is its version if it is Podman. warnings come with each new container.
	podman   string
	info     engine.Info
	warnings []string
	// frozen, if set, holds up every request until it is closed.
	frozen chan struct{}
	execs  []*execution
	// noShell is set if no image has a /bin/sh.
	noShell bool
	// onExec, if set, is called as a command starts.
	onExec func()
}

// execution is a command in a container.
type execution struct {
	engine.Exec
	engine.ExecState
}

type container struct {
	engine.Container
	engine.Inspection
	id, name string
	files    map[string]string
	pieces   []piece
	signals  []string
	awaited  bool
	// stoppedByUser is what Podman says of it.
	stoppedByUser bool
}

type piece struct {
	stream byte
	at     time.Time
	text   string
	// unlogged is set if only those who are attached get it.
	unlogged bool
}

func newFake(t *testing.T) *fake {
	// The path of a socket must be short.
	dir, err := os.MkdirTemp("", "engine")
	if err != nil {
		t.Fatal(err)
	}
	f := &fake{
		t: t, socket: filepath.Join(dir, "sock"), containers: map[string]*container{},
		networks: map[string]engine.Network{},
		volumes:  map[string]engine.Volume{}, images: map[string]bool{"app:1": true},
	}
	f.info = engine.Info{MemoryLimit: true, PidsLimit: true, CPUCfsQuota: true}
	f.changed = sync.NewCond(f)
	f.up()
	t.Cleanup(func() {
		f.down()
		os.RemoveAll(dir)
	})
	return f
}

func (f *fake) up() {
	listener, err := net.Listen("unix", f.socket)
	if err != nil {
		f.t.Fatal(err)
	}
	f.listener, f.server = listener, &http.Server{Handler: f.routes()}
	go f.server.Serve(listener) //nolint:errcheck // It ends when it is closed.
}

func (f *fake) down() {
	f.listener.Close()
	f.server.Close()
	f.do(func() {})
}

// do runs a change, or a look, with the engine to itself.
func (f *fake) do(change func()) {
	f.Lock()
	defer f.Unlock()
	change()
	f.changed.Broadcast()
}

// only runs a change on the one container that there is.
func (f *fake) only(change func(*container)) {
	f.t.Helper()
	f.do(func() {
		if len(f.containers) != 1 {
			f.t.Fatalf("there are %d containers", len(f.containers))
		}
		for _, c := range f.containers {
			change(c)
		}
	})
}

func (f *fake) volumeNames() []string { return slices.Sorted(maps.Keys(f.volumes)) }

func (c *container) run() { c.State.Running, c.State.StartedAt = true, time.Now() }

func (c *container) exit(code int32) {
	c.State.Running = false
	c.State.ExitCode = code
	c.State.FinishedAt = time.Now()
}

func (c *container) say(stream byte, text string) {
	c.pieces = append(c.pieces, piece{stream: stream, at: time.Now(), text: text})
}

func frame(w io.Writer, stream byte, text string) {
	fmt.Fprintf(w, "%s%s", binary.BigEndian.AppendUint32([]byte{stream, 0, 0, 0}, uint32(len(text))), text)
}

func upgrade(w http.ResponseWriter) (net.Conn, io.Reader) {
	conn, buffered, _ := w.(http.Hijacker).Hijack()
	fmt.Fprint(conn, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
	return conn, buffered
}

func refuse(w http.ResponseWriter, status int, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"message": %q}`, message)
}

func (f *fake) routes() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, serve http.HandlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var frozen chan struct{}
			f.do(func() { frozen = f.frozen })
			if frozen != nil {
				<-frozen
			}
			f.do(func() { serve(w, r) })
		})
	}
	handle := func(pattern string, serve http.HandlerFunc) {
		route(strings.Replace(pattern, " ", " /v1.41", 1), serve)
	}
	route("GET /_ping", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		w.Header().Set("Libpod-Api-Version", f.podman)
	})
	route("GET /v4.0.0/libpod/info", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"host": {"cgroupControllers": ["memory", "pids"]}}`)
	})
	route("GET /v4.0.0/libpod/containers/{id}/json", f.on(func(c *container, w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"State": {"StoppedByUser": %v}}`, c.stoppedByUser)
	}))
	handle("GET /info", func(w http.ResponseWriter, _ *http.Request) { encode(w, f.info) })
	handle("GET /events", func(w http.ResponseWriter, r *http.Request) {
		for _, c := range f.containers {
			for _, signal := range c.signals {
				if strings.Contains(r.FormValue("filters"), strconv.Quote(c.id)) {
					fmt.Fprintf(w, `{"Actor": {"Attributes": {"signal": "%d"}}}`, signalNumber(signal))
				}
			}
		}
	})
	f.routeCommands(handle)
	f.routeContainers(handle)
	f.routeContainerFiles(handle)
	found := func(w http.ResponseWriter, ok bool) bool {
		if !ok {
			refuse(w, http.StatusNotFound, "no such thing")
		}
		return ok
	}
	handle("GET /images/{name...}", func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimSuffix(r.PathValue("name"), "/json")
		if found(w, f.images[name] || f.images[name+":latest"]) {
			encode(w, f.image)
		}
	})
	handle("POST /images/create", f.pull)
	handle("GET /volumes/{name}", func(w http.ResponseWriter, r *http.Request) {
		found(w, f.volumes[r.PathValue("name")].Name != "")
	})
	handle("DELETE /volumes/{name}", func(_ http.ResponseWriter, r *http.Request) {
		delete(f.volumes, r.PathValue("name"))
	})
	handle("GET /volumes", func(w http.ResponseWriter, _ *http.Request) {
		encode(w, struct{ Volumes []engine.Volume }{slices.Collect(maps.Values(f.volumes))})
	})
	handle("POST /volumes/create", func(_ http.ResponseWriter, r *http.Request) {
		volume := decode[engine.Volume](f, r)
		f.volumes[volume.Name] = volume
	})
	handle("GET /networks/{name}", func(w http.ResponseWriter, r *http.Request) {
		if network, ok := f.networks[r.PathValue("name")]; found(w, ok) {
			encode(w, network)
		}
	})
	handle("POST /networks/create", func(_ http.ResponseWriter, r *http.Request) {
		network := decode[engine.Network](f, r)
		subnet := fmt.Sprintf("172.%d.0.0/16", 18+len(f.networks))
		network.IPAM.Config = append(network.IPAM.Config, struct{ Subnet, Gateway string }{Subnet: subnet})
		f.networks[network.Name] = network
	})
	handle("DELETE /networks/{name}", func(_ http.ResponseWriter, r *http.Request) {
		delete(f.networks, r.PathValue("name"))
	})
	handle("GET /networks", func(w http.ResponseWriter, r *http.Request) {
		var listed []engine.Network
		for _, network := range f.networks {
			if selects(r, network.Labels) {
				listed = append(listed, network)
			}
		}
		encode(w, listed)
	})
	return mux
}

func selects(r *http.Request, labels map[string]string) bool {
	return r.FormValue("filters") == fmt.Sprintf(`{"label":["%s=%s"]}`, ownerLabel, labels[ownerLabel])
}

func decode[T any](f *fake, r *http.Request) (body T) {
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		f.t.Logf("%s: %v", r.URL, err)
	}
	return body
}

func encode[T any](w io.Writer, body T) { _ = json.NewEncoder(w).Encode(body) }

func (f *fake) pull(w http.ResponseWriter, r *http.Request) {
	if sent, _ := base64.URLEncoding.DecodeString(r.Header.Get("X-Registry-Auth")); string(sent) != f.login {
		fmt.Fprintln(w, `{"error": "unauthorized"}`)
		return
	}
	fmt.Fprintln(w, `{"status": "Pulling from app", "id": "2"} {"status": "Already exists", "id": "a"}`)
	fmt.Fprintln(w, `{"status": "Downloading", "id": "b", "progressDetail": {"current": 1048576, "total": 4194304}}`)
	w.(http.Flusher).Flush()
	if pulling := f.pulling; pulling != nil {
		f.Unlock()
		select {
		case <-pulling:
		case <-r.Context().Done():
		}
		f.Lock()
	}
	f.images[r.FormValue("fromImage")] = true
}

// on serves a request about one container, by ID or by name.
func (f *fake) on(serve func(*container, http.ResponseWriter, *http.Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, c := range f.containers {
			if c.id == r.PathValue("id") || c.name == r.PathValue("id") {
				serve(c, w, r)
				return
			}
		}
		refuse(w, http.StatusNotFound, "no such container")
	}
}

// await waits for the next change, and reports whether the container still runs and the client still listens.
func (f *fake) await(c *container, w http.ResponseWriter, r *http.Request) bool {
	w.(http.Flusher).Flush()
	if !c.State.Running || r.Context().Err() != nil {
		return false
	}
	f.changed.Wait()
	return true
}

func (f *fake) routeContainers(handle func(string, http.HandlerFunc)) {
	handle("POST /containers/create", func(w http.ResponseWriter, r *http.Request) {
		f.created++
		c := &container{
			Container: decode[engine.Container](f, r), id: fmt.Sprint("id", f.created), name: r.FormValue("name"),
			files: map[string]string{},
		}
		for _, other := range f.containers {
			if other.name == c.name {
				refuse(w, http.StatusConflict, "the name is in use")
				return
			}
		}
		c.Config.User = c.User
		c.Config.WorkingDir = "/app"
		f.containers[c.id] = c
		c.Config.StopSignal = c.StopSignal
		encode(w, engine.Created{ID: c.id, Warnings: f.warnings})
	})
	handle("GET /containers/json", func(w http.ResponseWriter, r *http.Request) {
		var listed []engine.ContainerSummary
		for _, c := range f.containers {
			mounted := slices.ContainsFunc(c.HostConfig.Mounts, func(mount engine.Mount) bool {
				return r.FormValue("filters") == fmt.Sprintf(`{"volume":[%q]}`, mount.Source)
			})
			if selects(r, c.Labels) || mounted && c.State.Running {
				listed = append(listed, engine.ContainerSummary{ID: c.id, Labels: c.Labels})
			}
		}
		encode(w, listed)
	})
	handle("GET /containers/{id}/json", f.on(func(c *container, w http.ResponseWriter, _ *http.Request) {
		encode(w, c.Inspection)
	}))
	handle("POST /containers/{id}/start", f.on(func(c *container, w http.ResponseWriter, _ *http.Request) {
		f.starts++
		if f.onStart == nil {
			c.run()
			return
		}
		f.onStart(c, w)
	}))
	handle("POST /containers/{id}/wait", f.on(func(c *container, w http.ResponseWriter, r *http.Request) {
		for c.awaited = true; f.await(c, w, r); {
			continue
		}
	}))
	handle("POST /containers/{id}/kill", f.on(func(c *container, _ http.ResponseWriter, r *http.Request) {
		c.signals = append(c.signals, r.FormValue("signal"))
		if r.FormValue("signal") == "KILL" {
			c.exit(137)
		}
	}))
	for action, paused := range map[string]bool{"pause": true, "unpause": false} {
		handle("POST /containers/{id}/"+action, f.on(func(c *container, _ http.ResponseWriter, _ *http.Request) {
			c.State.Paused = paused
		}))
	}
	handle("POST /containers/{id}/update", f.on(func(c *container, w http.ResponseWriter, r *http.Request) {
		c.HostConfig.Limits = decode[engine.Limits](f, r)
		encode(w, engine.Created{})
	}))
	handle("DELETE /containers/{id}", f.on(func(c *container, _ http.ResponseWriter, r *http.Request) {
		c.exit(137)
		for _, mount := range c.Mounts {
			if r.FormValue("v") == "1" && len(mount.Name) == 64 {
				delete(f.volumes, mount.Name)
			}
		}
		delete(f.containers, c.id)
	}))
}

func (f *fake) routeContainerFiles(handle func(string, http.HandlerFunc)) {
	handle("GET /containers/{id}/logs", f.on(func(c *container, w http.ResponseWriter, r *http.Request) {
		seconds, nanos, _ := strings.Cut(r.FormValue("since"), ".")
		since, _ := strconv.ParseInt(seconds+nanos, 10, 64)
		for sent, more := 0, true; more; more = r.FormValue("follow") == "true" && f.await(c, w, r) {
			for ; sent < len(c.pieces); sent++ {
				if p := c.pieces[sent]; p.at.UnixNano() >= since && !p.unlogged {
					frame(w, p.stream, p.at.Format(time.RFC3339Nano)+" "+p.text)
				}
			}
		}
	}))
	handle("POST /containers/{id}/attach", f.on(func(c *container, w http.ResponseWriter, _ *http.Request) {
		conn, _ := upgrade(w)
		go f.do(func() {
			defer conn.Close()
			for c.State.FinishedAt.IsZero() && f.t.Context().Err() == nil {
				f.changed.Wait()
			}
			for _, p := range c.pieces {
				frame(conn, p.stream, p.text)
			}
		})
	}))
	handle("PUT /containers/{id}/archive", f.on(func(c *container, _ http.ResponseWriter, r *http.Request) {
		archive := tar.NewReader(r.Body)
		for header, err := archive.Next(); err == nil; header, err = archive.Next() {
			content, _ := io.ReadAll(archive)
			c.files[header.Name] = fmt.Sprintf("%d:%d %o %s", header.Uid, header.Gid, header.Mode, content)
		}
	}))
	handle("HEAD /containers/{id}/archive", func(w http.ResponseWriter, r *http.Request) {
		target := map[string]string{"/var/run": "/run", "/etc/app": "/data/conf"}[r.FormValue("path")]
		stat := fmt.Appendf(nil, `{"linkTarget": %q}`, target)
		w.Header().Set("X-Docker-Container-Path-Stat", base64.StdEncoding.EncodeToString(stat))
	})
	handle("GET /containers/{id}/archive", f.on(func(_ *container, w http.ResponseWriter, r *http.Request) {
		content := map[string]string{
			"/etc/passwd": "root:x:0:0::/:\nweb:x:70:71::/:\n", "/etc/group": "staff:x:50:\n",
		}[r.FormValue("path")]
		archive := tar.NewWriter(w)
		_ = archive.WriteHeader(&tar.Header{Name: "file", Size: int64(len(content))})
		fmt.Fprint(archive, content)
		archive.Close()
	}))
}

// routeCommands has every command shout its input, name itself on standard error, and exit 7.
// The exceptions are "hang", which runs until it is killed, and a shell, which kills what has a given mark.
func (f *fake) routeCommands(handle func(string, http.HandlerFunc)) {
	named := func(r *http.Request) *execution {
		index, _ := strconv.Atoi(r.PathValue("id"))
		return f.execs[index]
	}
	handle("POST /containers/{id}/exec", f.on(func(_ *container, w http.ResponseWriter, r *http.Request) {
		encode(w, engine.ContainerSummary{ID: strconv.Itoa(len(f.execs))})
		f.execs = append(f.execs, &execution{Exec: decode[engine.Exec](f, r)})
	}))
	handle("GET /exec/{id}/json", func(w http.ResponseWriter, r *http.Request) { encode(w, named(r).ExecState) })
	handle("POST /exec/{id}/start", func(w http.ResponseWriter, r *http.Request) {
		decode[engine.Exec](f, r)
		exec := named(r)
		if f.onExec != nil {
			f.onExec()
		}
		conn, buffered := upgrade(w)
		switch {
		case slices.Contains(exec.Cmd, "hang"):
			exec.Running, exec.Pid = true, 1<<30
			f.t.Cleanup(func() { conn.Close() })
		case slices.Contains(exec.Cmd, "/bin/sh") && f.noShell:
			exec.ExitCode = 126
			conn.Close()
		case slices.Contains(exec.Cmd, "/bin/sh"):
			for _, other := range f.execs {
				other.Running = other.Running && !slices.Contains(other.Env, exec.Cmd[4])
			}
			conn.Close()
		default:
			exec.ExitCode = 7
			go func() {
				defer conn.Close()
				input, _ := io.ReadAll(buffered)
				frame(conn, 1, strings.ToUpper(string(input)))
				frame(conn, 2, strings.Join(exec.Cmd, " "))
			}()
		}
	})
}

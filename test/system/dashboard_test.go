//go:build system

package system

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/api/dashboard"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/test/internal/browser"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

// markup would change the page's title if it were ever taken for HTML.
const markup = "<img src=x onerror=document.title=1>"

const shop = `troupe: 1
pools:
  seats: {count: 9}
services:
  web:
    command: printf '%[1]s \033[2J v%[2]d\n'; while [ ! -e $LAB/more ]; do sleep 0.1; done; echo later; exec sleep 600
    replicas: 2
    claims: [seats]
jobs:
  render: {command: exit 4, each: ["%[1]s\u202e"]}
  large: {command: 'true', resources: {memory: 3GiB}}
`

// newDesktop returns a machine of their own for the browser and troupe ui. Chromium aborts its requests whenever an
// address on its network comes or goes. Other tests' addresses do that, and so does an IPv6 address, which appears a
// moment late.
func newDesktop(l *lab.Lab) (*lab.Machine, *browser.Browser) {
	desktop := l.Machine("desktop")
	desktop.Command("sh", "-c",
		"f=/proc/sys/net/ipv6/conf/eth0/disable_ipv6; [ ! -e $f ] || echo 1 >$f").Start().Exits(0)
	return desktop, browser.Launch(l.T, desktop.Command)
}

func serveOn(desktop *lab.Machine, handler http.Handler) *httptest.Server {
	server := &httptest.Server{Listener: desktop.Listen(), Config: &http.Server{Handler: handler}}
	server.Start()
	return server
}

// startUI runs troupe ui, and returns the link that it prints and the address of the page.
func startUI(desktop *lab.Machine, env ...string) (process *program.Process, link, page string) {
	process = desktop.Command(lab.Binary(), "ui")
	process.Cmd.Env = slices.Concat(process.Cmd.Env, env)
	link, _, _ = strings.Cut(process.Start().Prints("\n").Stdout.String(), "\n")
	page, _, _ = strings.Cut(link, "#")
	return process, link, page
}

// choose opens an action's dialog with the keyboard.
func choose(b *browser.Browser, action string) {
	b.Shows(".heading", action)
	b.TabTo(action)
	b.Press("Enter")
	b.Shows("dialog[open]", action)
}

func confirm(b *browser.Browser, action, outcome string) {
	choose(b, action)
	b.TabTo(action)
	b.Press("Enter")
	b.Shows("#toast", outcome)
}

func TestDashboardShowsAndChangesACluster(t *testing.T) {
	l := lab.New(t)
	server := l.Servers("s1")[0]
	desktop, b := newDesktop(l)
	ui, link, page := startUI(desktop)
	b.Open(link)
	b.Shows("main", "No services or jobs yet", "No nodes yet", "s1 leads")
	b.Await("location.hash + '.'", "#/.")

	// All that follows appears without a reload.
	l.Agent("n1", "--label", "rack="+markup)
	n2 := l.Agent("n2")
	l.Apply(fmt.Sprintf(shop, markup, 1))
	b.Shows("main", "2 ready", "2 running", "render failed", "large waiting", "3 GiB", "of 2 GiB")

	b.Press("g", "s")
	b.Shows("main", "render job failed", "web service running 2/2")
	b.Press("/")
	b.Type("rend")
	b.Await("document.querySelectorAll('tbody tr').length", "1")
	b.Press("Escape", "j", "Enter")
	b.Shows("main", "0 of 1 succeeded", "1 failed", markup+`\u202e`)
	b.Await("document.querySelector('.track .bad').title", "failed")
	if got := b.Eval("document.querySelector('.heading').innerText"); strings.Contains(got, "Scale") {
		t.Errorf("a job with items cannot be scaled, and its heading is %q", got)
	}

	b.Open(page + "#/services/default/large/why")
	b.Shows("main", "never fits", "What would help", "n1, n2 does not fit")
	b.Open(page + "#/services/default/web/logs")
	b.Shows(".logs", markup+` \x1b[2J v1`)
	l.Write("more", "")
	b.Shows(".logs", "0 later", "1 later")

	choose(b, "Scale")
	b.Type("3")
	b.Press("Enter")
	b.Shows("main", "3 of 3 healthy")
	b.Await(browser.Focused, "Scale")
	l.Apply(strings.Replace(fmt.Sprintf(shop, markup, 2), "replicas: 2", "replicas: 1", 1))
	l.Run(0, "wait", "web")
	b.Shows(".logs", "v2")
	confirm(b, "Roll back", "web: rolled back")
	l.Run(0, "wait", "web")
	l.Run(0, "revisions", "web").Prints("dashboard")

	// A dialog leaves the document a frame after it is closed, and keys work meanwhile.
	b.Press("?")
	b.Shows("dialog[open]", "Keys")
	b.Eval(`document.querySelector('dialog[open]').close() ??
		['g', 'p'].forEach(key => document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true})))`)
	b.Shows("main", "seats A count 9 1 8")

	const db = "{troupe: 1, services: {db: {command: '%s exec sleep 600', update: {on_failure: pause}}}}"
	l.Apply(fmt.Sprintf(db, ""), "--wait")
	l.Apply(fmt.Sprintf(db, "[ -e $LAB/mended ] || exit 7;"))
	b.Open(page + "#/services/default/db")
	b.Shows(".standing", "paused", "exit code 7")
	l.Write("mended", "")
	confirm(b, "Resume", "db: started")
	l.Run(0, "wait", "db")

	b.Press("g", "n")
	b.Shows(".map", "n1", "n2")
	b.TabTo("n1: ready")
	b.Press("ArrowRight")
	b.Await(browser.Focused, "n2: ready")
	b.Press("Home", "Enter")
	b.Shows("main", "rack="+markup)
	confirm(b, "Drain", "n1: draining")
	l.AwaitNodes("draining", "n1")
	confirm(b, "Resume", "n1: resumed")

	b.Press("g", "a")
	b.Shows(".tree", "registrar", "planner-0", "web")
	b.TabTo("server: ")
	b.Press("ArrowLeft")
	b.Await("`(${document.querySelectorAll('[role=treeitem]').length})`", "(1)")
	b.Press("ArrowRight", "ArrowDown")
	b.Await("document.activeElement.ariaLevel", "2")
	b.Open(page + "#/actors?node=n2")
	b.Shows("main", "the agent on n2", "tasks")

	b.Open(page + "#/services/default/web")
	confirm(b, "Stop", "web: stopped")
	b.Shows("h1", "stopped")
	b.Press("g", "e")
	b.Shows("main", "service.scaled", "task.failed", "service.stopped")

	b.Resize(380)
	for _, view := range []string{
		"", "services", "services/default/render", "services/default/web/logs", "nodes", "nodes/n1", "pools",
		"events", "actors",
	} {
		b.Open(page + "#/" + view)
		b.Await("`${location.hash} ${document.querySelector('main').ariaBusy}`", "#/"+view+" false")
		got := b.Eval(
			"[document.documentElement.scrollWidth <= innerWidth, document.querySelectorAll('main img, main " +
				"[role=alert]').length]")
		if got != "true,0" {
			t.Errorf("%q: whether it fits a narrow window, and its images and errors: %s", view, got)
		}
	}
	const ground = "getComputedStyle(document.body).backgroundColor"
	b.Prefer("light")
	light := b.Eval(ground)
	b.Prefer("dark")
	if b.Eval(ground) == light {
		t.Error("the page does not follow the system into the dark")
	}
	b.TabTo("Light or dark")
	b.Press("Enter")
	b.Await(ground, light)

	b.Open(page + "#/services/default/nothing")
	b.Shows("main", "Not found", "nothing")
	b.Open(page + "#/services?page=nonsense")
	b.Shows("main", "Not available", "page token", "Go back")
	b.Open(page + "#/actors?node=n2")
	b.Shows("main", "the agent on n2")
	n2.Kill()
	b.Shows("main", "Not available", "n2")
	b.Shows(".pulse", "Live")
	b.Open(page + "#/pools")
	b.Shows("main", "seats")
	server.Kill()
	b.Shows("main", "This may be out of date", "No server answered", "seats")
	server.Restart()
	b.Shows(".pulse", "Live")
	ui.Signal(syscall.SIGINT).Exits(0)
	b.Shows("main", "does not answer")
}

func TestDashboardAdmitsOnlyItsUser(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	l.Apply("{troupe: 1, services: {web: {command: sleep 600}}}")
	viewer := strings.TrimSpace(l.Run(0, "token", "create", "--role", "viewer").Stdout.String())
	l.Write("opener.sh", `echo "$@" >$LAB/opened`)
	desktop, b := newDesktop(l)
	ui, link, page := startUI(desktop, "TROUPE_TOKEN="+viewer, "BROWSER=sh "+l.Path("opener.sh"))
	b.Open(page)
	b.Shows("main", "not signed in")

	// The browser's command line names only a file, which nobody else can read, and which goes once it is used.
	l.Await("the browser to be started", func() bool { return len(l.Lines("opened")) == 1 })
	file := strings.TrimPrefix(l.Lines("opened")[0], "file://")
	if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 {
		t.Fatalf("%s: %v, %v", file, info, err)
	}
	b.Open("file://" + file)
	b.Shows(".pulse", "viewer")
	l.Await("the file to go", func() bool {
		_, err := os.Stat(file)
		return os.IsNotExist(err)
	})

	b.Open(page + "#/services/default/web")
	b.Shows("main", "0 of 1 healthy")
	b.Await("`(${document.querySelectorAll('.heading button').length})`", "(0)")
	const stop = `import('./api.js').then(api => api.call('Act', {actions: [{name: 'web', verb: ` +
		`'VERB_STOP'}]})).catch(error => error.code)`
	b.Await(stop, "permission_denied")
	b.Await(`Promise.resolve().then(() => { document.body.innerHTML = '<b>'; }).catch(String)`, "TrustedHTML")
	b.Await("`(${document.cookie})`", "()")

	// A page on another port of this host can neither frame it, nor read from it, nor see its token.
	other := serveOn(desktop, http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(writer,
			`<!doctype html><iframe onload="document.title='loaded'" src="`+page+`"></iframe>`)
	}))
	defer other.Close()
	b.Open(other.URL)
	b.Await("[document.title, localStorage.length]", "loaded,0")
	if frames := b.Frames(); len(frames) != 1 || frames[0] != "chrome-error://chromewebdata/" {
		t.Errorf("the frames hold %q", frames)
	}
	b.Await(fmt.Sprintf("fetch(%q, {method: 'POST'}).catch(String)", page+"troupe.v1.TroupeService/ListServices"),
		"Failed to fetch")

	// As localhost it is another origin, and so as good as another browser.
	elsewhere := strings.Replace(link, "127.0.0.1", "localhost", 1)
	b.Open(elsewhere)
	b.Shows(".pulse", "viewer")
	ui.Says("That link has been used")
	b.Eval("localStorage.clear()")
	b.Open(other.URL)
	b.Open(elsewhere)
	b.Shows("main", "not signed in")
	b.Open(strings.Replace(strings.Fields(ui.Stdout.String())[1], "127.0.0.1", "localhost", 1))
	b.Shows(".pulse", "viewer")

	l.Run(0, "token", "revoke", viewer)
	b.Shows("main", "Sign in", "revoked")
	ui.Signal(syscall.SIGINT).Exits(0)
}

func TestDashboardMountsUnderAHostsPath(t *testing.T) {
	l := lab.New(t)
	server, err := supervisor.StartServer(actor.NewActorSystem(), supervisor.ServerConfig{})
	l.Must(err)
	defer func() { l.Must(server.Stop(t.Context())) }()
	l.Must(server.Ready(t.Context()))
	created, err := server.Call(t.Context(), &messages.CreateTokenRequest{Role: messages.Role_ROLE_ADMIN})
	l.Must(err)
	routes := http.NewServeMux()
	routes.Handle("/ops/", http.StripPrefix("/ops", dashboard.NewHandler(api.NewHandler(server, nil))))
	desktop, b := newDesktop(l)
	host := serveOn(desktop, routes)
	defer host.Close()

	b.Open(host.URL + "/ops")
	b.Await("document.activeElement.name", "token")
	b.Type("wrong")
	b.Press("Enter")
	b.Shows("[role=alert]", "token")
	b.Eval("document.activeElement.select()")
	b.Type(created.(*messages.CreateTokenResponse).Token)
	b.Press("Enter")
	b.Shows("main", "No services or jobs yet")
	b.Press("g", "a")
	b.Shows(".tree", "gateway")
	b.TabTo("Sign out")
	b.Press("Enter")
	b.Shows("main", "Sign in")
	b.Await("`(${sessionStorage.length + localStorage.length})`", "(0)")
}

func TestDashboardShowsADeadServer(t *testing.T) {
	l := lab.New(t)
	servers := l.Servers("s1", "s2", "s3")
	desktop, b := newDesktop(l)
	_, link, _ := startUI(desktop)
	b.Open(link)
	b.Shows("main", "s3", "Nothing has failed")
	servers[2].Kill()
	b.Shows("main", "1 server is down", "s3 is down")
	servers[2].Restart()
	b.Shows("main", "Nothing has failed")
}

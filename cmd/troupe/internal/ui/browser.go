package ui

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// openingTime is how long a browser has to use the link that it was started with.
const openingTime = 5 * time.Minute

// openBrowser has a browser open a link. Command lines are public, so the link goes in a file that only
// the user can read, which is removed when the context ends.
func openBrowser(ctx context.Context, link string) error {
	opener := findOpener()
	if len(opener) == 0 {
		return errors.New("there is no display")
	}
	dir, err := os.MkdirTemp("", "troupe-ui-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file, err := filepath.Abs(filepath.Join(dir, "open.html"))
	if err != nil {
		return err
	}
	page := fmt.Sprintf(`<!doctype html><meta http-equiv="refresh" content="0;url=%s"><title>Troupe</title>`+
		`<a href="%[1]s">Open the dashboard</a>`, link)
	if err := os.WriteFile(file, []byte(page), 0o600); err != nil {
		return err
	}

	command := exec.Command(opener[0], append(opener[1:], (&url.URL{Scheme: "file", Path: file}).String())...)
	// The command may be the browser itself, which Ctrl-C is not meant for.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := command.Start(); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() {
		if err := command.Wait(); err != nil {
			failed <- fmt.Errorf("%s: %w", opener[0], err)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

func findOpener() []string {
	switch chosen := strings.Fields(os.Getenv("BROWSER")); {
	case len(chosen) > 0:
		return chosen
	case runtime.GOOS == "darwin":
		return []string{"open"}
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		return []string{"xdg-open"}
	}
	return nil
}

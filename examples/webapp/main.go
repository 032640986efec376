// Webapp is a small web application for troupe.yaml beside it to run. Its commands are serve, migrate and report.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	commands := map[string]func() error{"serve": serve, "migrate": migrate, "report": report}
	if len(os.Args) != 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: webapp serve|migrate|report")
	}
	if err := commands[os.Args[1]](); err != nil {
		log.Fatal(err)
	}
}

// serve answers each request by saying which task it is. The version "broken" starts, but never becomes healthy.
func serve() error {
	version, routes := os.Getenv("VERSION"), http.NewServeMux()
	routes.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		if version == "broken" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "version %s on %s\n", version, os.Getenv("TROUPE_NODE"))
	})
	server := &http.Server{
		Addr: ":" + os.Getenv("TROUPE_PORT_HTTP"), Handler: routes, ReadHeaderTimeout: 10 * time.Second,
	}

	// Troupe stops sending new connections before it signals. The server must still finish those that clients have kept
	// open.
	signalled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-signalled.Done():
		return server.Shutdown(context.Background())
	}
}

// migrate stands for whatever must be done before a version may serve.
func migrate() error {
	_, err := fmt.Println("the schema is ready for version", os.Getenv("VERSION"))
	return err
}

// report calls the application through its published port.
func report() error {
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get(os.Getenv("WEB"))
	if err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return errors.Join(err, response.Body.Close())
}

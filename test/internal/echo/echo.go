// Package echo is a service for tests of networking, and a client of it. A test binary becomes either
// by calling Main first.
package echo

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Main acts on the arguments "echo serve" and "echo ask NETWORK ADDRESS", and returns on any others.
//
// The service answers HTTP and any datagram on $TROUPE_PORT_ECHO with "NODE TASK". On SIGTERM it dies at
// once, unless $ECHO_LINGER is set: then it makes the file TASK in that directory, and waits to be killed.
func Main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "echo" && args[1] == "serve":
		err = serve()
	case len(args) == 4 && args[0] == "echo" && args[1] == "ask":
		var answer string
		answer, err = Ask(args[2], args[3], 5*time.Second)
		fmt.Println(answer)
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Command is the service, as a job file has it.
func Command() string {
	self, _ := os.Executable()
	return fmt.Sprintf("[%q, echo, serve]", self)
}

func serve() error {
	address, task := "127.0.0.1:"+os.Getenv("TROUPE_PORT_ECHO"), os.Getenv("TROUPE_TASK")
	who := os.Getenv("TROUPE_NODE") + " " + task
	if dir := os.Getenv("ECHO_LINGER"); dir != "" {
		signalled := make(chan os.Signal, 1)
		signal.Notify(signalled, syscall.SIGTERM)
		go func() {
			<-signalled
			_ = os.WriteFile(dir+"/"+task, fmt.Appendln(nil, os.Getpid()), 0o600)
		}()
	}
	datagrams, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	go func() {
		for buffer := make([]byte, 64); ; {
			if _, from, err := datagrams.ReadFrom(buffer); err == nil {
				_, _ = datagrams.WriteTo([]byte(who), from)
			}
		}
	}()
	return http.ListenAndServe(address, http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		// Answering takes a moment, so that under load some request is always under way.
		time.Sleep(5 * time.Millisecond)
		_, _ = io.WriteString(writer, who)
	}))
}

// Ask asks once, on a connection of its own, over "tcp" or "udp".
func Ask(network, address string, limit time.Duration) (string, error) {
	if network == "tcp" {
		client := http.Client{Timeout: limit, Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Get("http://" + address)
		if err != nil {
			return "", err
		}
		answer, err := io.ReadAll(response.Body)
		return string(answer), errors.Join(err, response.Body.Close())
	}
	conn, err := net.Dial(network, address)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	answer := make([]byte, 256)
	if _, err := conn.Write([]byte("?")); err != nil {
		return "", err
	}
	_ = conn.SetReadDeadline(time.Now().Add(limit))
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}

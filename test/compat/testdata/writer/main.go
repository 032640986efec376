// This program is built with the released Go client. It restarts the service "counted" again and again until its
// input ends, and prints a line for each restart that was acknowledged.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/messages"
)

const mostWrites = 20_000

func main() {
	client, err := api.NewClient(api.ClientConfig{
		Token: os.Getenv("TROUPE_TOKEN"), Patience: 2 * time.Minute, LeaderPatience: 2 * time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}
	input, ended := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		ended()
	}()
	for written := 0; written < mostWrites && input.Err() == nil; written++ {
		restart := &messages.Action{Name: "counted", Verb: messages.Verb_VERB_RESTART}
		_, err := client.Act(context.Background(), &messages.ActRequest{Actions: []*messages.Action{restart}})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("restarted")
		time.Sleep(20 * time.Millisecond)
	}
}

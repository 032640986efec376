package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// line is a line of either file that `troupe simulate` reads.
type line struct {
	Name      string              `json:"name"`
	Resources resources           `json:"resources"`
	Labels    map[string]string   `json:"labels,omitempty"`
	Placement map[string][]string `json:"placement,omitempty"`
}

type resources struct {
	CPU     string             `json:"cpu"`
	Memory  string             `json:"memory"`
	Devices map[string]float64 `json:"devices,omitempty"`
}

func resourcesOf(cpu, memory, gpuMillis int) resources {
	r := resources{CPU: fmt.Sprint(cpu, "m"), Memory: fmt.Sprint(memory, "MiB")}
	if gpuMillis > 0 {
		r.Devices = map[string]float64{"gpu": float64(gpuMillis) / whole}
	}
	return r
}

func (n node) line() line {
	return line{
		Name: n.name, Resources: resourcesOf(n.cpu, n.memory, n.gpus*whole),
		Labels: map[string]string{"model": n.model},
	}
}

func (p pod) line() line {
	l := line{Name: p.name, Resources: resourcesOf(p.cpu, p.memory, p.millis())}
	if p.models != "" {
		l.Placement = map[string][]string{
			"constraints": {"labels.model in (" + strings.ReplaceAll(p.models, "|", ", ") + ")"},
		}
	}
	return l
}

func writeLines[T interface{ line() line }](path string, list []T) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	for _, element := range list {
		if err := encoder.Encode(element.line()); err != nil {
			return err
		}
	}
	return os.WriteFile(path, text.Bytes(), 0o600)
}

// troupe is the binary, and a folder for its input.
type troupe struct{ binary, dir string }

// timing is of a whole command. On a busy machine its CPU time says more than the clock.
type timing struct{ clock, cpu time.Duration }

func (t troupe) place(nodes []node, pods []pod) ([]placement, timing, error) {
	nodesPath, tasksPath := filepath.Join(t.dir, "nodes.jsonl"), filepath.Join(t.dir, "tasks.jsonl")
	if err := writeLines(nodesPath, nodes); err != nil {
		return nil, timing{}, err
	}
	if err := writeLines(tasksPath, pods); err != nil {
		return nil, timing{}, err
	}
	command := exec.Command(t.binary, "simulate", "--nodes", nodesPath, "--tasks", tasksPath, "-o", "json")
	command.Stderr = os.Stderr
	start := time.Now()
	output, err := command.Output()
	took := time.Since(start)
	if err != nil {
		return nil, timing{}, fmt.Errorf("troupe simulate: %w", err)
	}
	var placements []placement
	err = json.Unmarshal(output, &placements)
	return placements, timing{took, command.ProcessState.UserTime() + command.ProcessState.SystemTime()}, err
}

package main

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// whole is one GPU, in thousandths.
const whole = 1000

// node has CPU in thousandths and memory in MiB.
type node struct {
	name              string
	cpu, memory, gpus int
	model             string
}

// shape is a request for so many GPUs, and so many thousandths of each.
type shape struct {
	cpu, memory, gpus, each int
	// models lists the allowed GPU models, separated by "|". Empty allows any.
	models string
}

type pod struct {
	name string
	shape
}

func (s shape) millis() int { return s.gpus * s.each }

func (s shape) allows(model string) bool {
	return s.models == "" || slices.Contains(strings.Split(s.models, "|"), model)
}

type trace struct {
	nodes []node
	pods  []pod
}

func (t trace) capacity() (millis int) {
	for _, n := range t.nodes {
		millis += n.gpus * whole
	}
	return millis
}

func asked(pods []pod) (millis int) {
	for _, p := range pods {
		millis += p.millis()
	}
	return millis
}

func readTrace(dir string) (t trace, err error) {
	err = readTable(filepath.Join(dir, "openb_node_list_gpu_node.csv"), "sn", "model", []string{
		"cpu_milli", "memory_mib", "gpu",
	},
		func(name, model string, n []int) { t.nodes = append(t.nodes, node{name, n[0], n[1], n[2], model}) })
	if err != nil {
		return t, err
	}
	err = readTable(filepath.Join(dir, "openb_pod_list_default.csv"), "name", "gpu_spec", []string{
		"cpu_milli", "memory_mib", "num_gpu", "gpu_milli",
	},
		func(name, models string, n []int) {
			t.pods = append(t.pods, pod{name, shape{n[0], n[1], n[2], n[3], models}})
		})
	if err == nil && (t.capacity() == 0 || asked(t.pods) == 0) {
		err = fmt.Errorf("%s: the trace needs nodes with GPUs, and pods that ask for them", dir)
	}
	slices.SortFunc(t.pods, func(a, b pod) int { return strings.Compare(a.name, b.name) })
	return t, err
}

// readTable passes on two columns of text and some of numbers, for each row of a CSV file.
func readTable(path, name, model string, numbers []string, add func(name, model string, numbers []int)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var columns []int
	for _, title := range append([]string{name, model}, numbers...) {
		if len(rows) == 0 || !slices.Contains(rows[0], title) {
			return fmt.Errorf("%s has no column %s", path, title)
		}
		columns = append(columns, slices.Index(rows[0], title))
	}
	for i, row := range rows[1:] {
		values := make([]int, len(numbers))
		for j, column := range columns[2:] {
			if values[j], err = strconv.Atoi(row[column]); err != nil {
				return fmt.Errorf("%s:%d: %s: %w", path, i+2, numbers[j], err)
			}
		}
		add(row[columns[0]], row[columns[1]], values)
	}
	return nil
}

//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/troupe/troupe/bench/internal/lab"
)

func writeJSON(to io.Writer, rows []lab.Row) error {
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", "  ")
	return encoder.Encode(rows)
}

func writeTable(to io.Writer, rows []lab.Row) error {
	if len(rows) == 0 {
		return nil
	}
	table := tabwriter.NewWriter(to, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "NAME\tUNIT\tTROUPE")
	compared := slices.ContainsFunc(rows, func(row lab.Row) bool { return row.Peer != nil })
	if compared {
		fmt.Fprint(table, "\tPEER\tRATIO")
	}
	for _, row := range rows {
		fmt.Fprintf(table, "\n%s\t%s\t%s", row.Name, row.Unit, figure(row.Troupe))
		if row.Peer != nil {
			fmt.Fprintf(table, "\t%s\t%s", figure(*row.Peer), ratio(row.Troupe, *row.Peer))
		} else if compared {
			fmt.Fprint(table, "\t-\t-")
		}
	}
	fmt.Fprintln(table)
	return table.Flush()
}

// figure keeps three significant digits, and all of those before the point.
func figure(value float64) string {
	if value == math.Trunc(value) {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'f', max(2-int(math.Floor(math.Log10(math.Abs(value)))), 0), 64)
}

// ratio formats Troupe's figure as a multiple or a fraction of the peer's.
func ratio(troupe, peer float64) string {
	switch {
	case troupe <= 0 || peer <= 0:
		return "-"
	case troupe >= peer:
		return "× " + figure(troupe/peer)
	}
	return "÷ " + figure(peer/troupe)
}

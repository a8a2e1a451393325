package main

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"
)

func report(what string, value float64, unit string) {
	fmt.Printf("%-72s %9.2f %s\n", what, value, unit)
}

func target(what string, value float64, unit string, limit float64) {
	verdict := "met"
	if value > limit {
		verdict = "MISSED"
	}
	report(what, value, fmt.Sprintf("%-4s at most %g: %s", unit, limit, verdict))
}

type samples []time.Duration

func (s samples) mean() float64 {
	var sum time.Duration
	for _, d := range s {
		sum += d
	}
	return sum.Seconds() / float64(len(s))
}

func (s samples) standardError() float64 {
	var squares float64
	for _, d := range s {
		squares += math.Pow(d.Seconds()-s.mean(), 2)
	}
	return math.Sqrt(squares / float64(len(s)-1) / float64(len(s)))
}

func (s samples) percentile(p float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(p/100*float64(len(s))))-1].Seconds()
}

// procField reads a number from a status file under /proc.
func procField(path, field string) float64 {
	match := regexp.MustCompile(`(?m)^` + field + `:\s+(\d+)`).FindSubmatch(must(os.ReadFile(path)))
	return must(strconv.ParseFloat(string(match[1]), 64))
}

func mebibytes(pid int, field string) float64 {
	return procField(fmt.Sprintf("/proc/%d/status", pid), field) / 1024
}

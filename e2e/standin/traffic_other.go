//go:build !linux

package main

import "log"

func carryTraffic(flavour, bool) { log.Fatal("only Linux can redirect traffic") }

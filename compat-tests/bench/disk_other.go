//go:build !linux

package main

import "os"

// directSynced only lets the package compile here: the program stops before it measures anything.
const directSynced = os.O_SYNC

package admin

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker, in `make dist`.
var release string

// Version names this build: its release, or else what the Go toolchain recorded in it.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return strings.Trim(info.Main.Version, "()")
	}
	return "devel"
}
